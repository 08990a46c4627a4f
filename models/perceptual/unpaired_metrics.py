"""Metrics for pairs that have no target, which doing nothing does not win."""

import torch
from torch import Tensor

from stylevar.models.baselines.matching import match_histogram
from stylevar.models.perceptual.backbone import gram
from stylevar.models.perceptual.content_style import layouts, log_score, palettes
from stylevar.models.perceptual.embeddings import smoothly_resize
from stylevar.models.perceptual.judges import Judges
from stylevar.models.perceptual.measure import Measure, remembered
from stylevar.utils.data.datasets import Batch


def dino_patch(judges: Judges) -> Measure:
    """The mean cosine between the picture's and the content's tokens, patch by patch."""
    tokens = judges.dino()

    def compare(*both: Tensor) -> Tensor:
        ours, theirs = (tokens(smoothly_resize(images))[:, 1:] for images in both)
        return torch.cosine_similarity(ours, theirs, 2).mean(1)

    return Measure("Content", compare, higher_is_better=True, against="content")


def gram_ratio(judges: Judges) -> Measure:
    """The Gram error over that of histogram matching, as a geometric mean of four layers."""
    backbone = judges.gram()
    layers = backbone.layers.style[:4]
    probe = backbone(torch.zeros(1, 3, 32, 32, device=judges.device), layers)
    sizes = [maps.shape[1] ** 2 for maps in probe]

    def grams(images: Tensor) -> Tensor:
        return torch.cat([gram(maps).flatten(1) for maps in backbone(images, layers)], 1)

    def log_error(images: Tensor, styles: Tensor) -> Tensor:
        by_layer = (grams(images) - of_styles(styles)).square().split(sizes, 1)
        return torch.stack([part.mean(1).clamp_min(1e-30).log() for part in by_layer]).mean(0)

    def compare(images: Tensor, batch: Batch) -> Tensor:
        baseline = of_matching(torch.cat([batch.content, batch.style], 1))
        return (log_error(images, batch.style) - baseline).exp()

    of_styles = remembered(grams)
    of_matching = remembered(
        lambda both: log_error(match_histogram(*both.chunk(2, 1)), both[:, 3:])
    )
    return Measure("Gram ratio", compare, against="batch", is_ratio=True)


def transfer(judges: Judges) -> Measure:
    """Content x (1 - Gram ratio). Neither copying an input nor recolouring earns much."""
    content, ratio = dino_patch(judges), gram_ratio(judges)

    def compare(images: Tensor, batch: Batch) -> Tensor:
        return content(images, batch).relu() * (1 - ratio(images, batch)).relu()

    return Measure("Transfer", compare, higher_is_better=True, against="batch")


def palette(judges: Judges) -> Measure:
    def compare(images: Tensor, styles: Tensor) -> Tensor:
        step = max(images.shape[-1] // 128, 1)  # sorting every pixel would outlast the networks
        ours, theirs = (palettes(x[..., ::step, ::step]) for x in (images, styles))
        return (ours - theirs).abs().mean(1)

    return Measure("Palette distance", compare, against="style")


def correlation(judges: Judges) -> Measure:
    def compare(images: Tensor, contents: Tensor) -> Tensor:
        return (layouts(images) * layouts(contents)).sum(1)

    return Measure("Luminance correlation", compare, higher_is_better=True, against="content")


def content_style(judges: Judges) -> Measure:
    """The reward of that name, with a content weight of 0.5."""
    backbone = judges.vgg()

    def compare(images: Tensor, batch: Batch) -> Tensor:
        return log_score(backbone, images[:, None], batch.content, batch.style, 0.5)[:, 0]

    return Measure("Reward", compare, higher_is_better=True, against="batch")
