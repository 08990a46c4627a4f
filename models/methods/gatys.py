"""Gatys, Ecker and Bethge: optimise the pixels to match content maps and Gram matrices."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from stylevar.models.methods.base import Method, Pair, weighted_sum
from stylevar.models.options import Controls, GatysOptions
from stylevar.models.perceptual.backbone import gram, load_backbone, relative_error
from stylevar.utils.checkpoint import fingerprint
from stylevar.utils.errors import require
from stylevar.utils.seeds import generator

Objective = Callable[[Tensor], Tensor]
Grams = list[Tensor]


class Gatys(Method[Tensor, tuple[Grams, Grams]]):
    """Each loss is relative to its target's energy, so one set of weights serves any backbone.

    The paper's way runs in float32 whatever is asked, as its line search fails on rounded losses.
    """

    def __init__(
        self,
        options: GatysOptions,
        size: int,
        device: torch.device,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.options, self.size, self.device = options, size, device
        self.dtype = dtype if options.coarse_to_fine else torch.float32
        self.backbone = load_backbone(options.backbone, average_pooling=True)
        self.weights = fingerprint(self.backbone.state_dict())
        self.backbone.to(device, self.dtype)
        self.layer_weights = options.layer_weights or self.backbone.layers.style_weights
        known, asked = dict(self.backbone.stack.named_children()), options.content_layer
        require(asked in (None, *known), f"content_layer must be one of {', '.join(known)}")
        self.label = f"Gatys ({self.backbone.kind})"

    def identity(self) -> dict[str, Any]:
        details = {"backbone": self.weights, "size": self.size, "dtype": str(self.dtype)}
        return dataclasses.asdict(self.options) | details

    def uses_seed(self, controls: Controls) -> bool:
        return self.options.start == "noise"

    def encode_content(self, image: Tensor) -> Tensor:
        return image

    def encode_style(self, image: Tensor) -> tuple[Grams, Grams]:
        """The Gram matrices at full size and at half size."""
        layers = self.backbone.layers.style
        full, half = self.backbone(image, layers), self.backbone(_halved(image), layers[:-1])
        return list(map(gram, full)), list(map(gram, half))

    def paint(self, pairs: Sequence[Pair], controls: Controls) -> list[Tensor]:
        beta = self.options.beta * 10 ** (1.5 * controls.strength)
        return [self._optimise(pair, beta)[0].clamp(0, 1) for pair in pairs]

    def _optimise(self, pair: Pair, beta: float) -> Tensor:
        options, content = self.options, pair.content
        steps = options.steps or (150 if options.coarse_to_fine else 300)
        noise = 0.5 + 0.1 * torch.randn(content.shape, generator=generator(pair.seed, "gatys"))
        image = content if options.start == "content" else noise.to(content)
        with tqdm(total=steps, desc="Gatys", leave=False, delay=1) as bar:

            def count() -> None:
                bar.update()
                if pair.progress:
                    pair.progress(int(bar.n), steps)

            objective = self._objective(pair, beta, count, coarse=False)
            if not options.coarse_to_fine:
                return _line_searching_lbfgs(objective, image, steps)
            early = steps // 3 if min(content.shape[2:]) >= 128 else 0
            if early:
                small, coarse = _halved(image), self._objective(pair, beta, count, coarse=True)
                change = _pyramid_lbfgs(coarse, small, early) - small
                image = image + F.interpolate(change, image.shape[2:], mode="bicubic")
            return _pyramid_lbfgs(objective, image, steps - early)

    def _objective(
        self, pair: Pair, beta: float, count: Callable[[], None], coarse: bool
    ) -> Objective:
        """alpha x content loss + beta x style loss, with two terms that keep the pixels sane.

        At half size each layer stands in for the next deeper one, which sees as much at full size.
        """
        options, layers = self.options, self.backbone.layers
        by_layer = zip(*(style[coarse] for style in pair.styles), strict=True)
        grams = [weighted_sum(own, pair.weights) for own in by_layer]
        terms = zip(layers.style, self.layer_weights[coarse:], grams, strict=False)
        style = {
            name: (weight / sum(self.layer_weights), g)
            for name, weight, g in terms
            if weight * beta
        }
        layer = options.content_layer or (layers.coarse_content if coarse else layers.content)
        wanted = self.backbone(_halved(pair.content) if coarse else pair.content, [layer])[0]

        def objective(image: Tensor) -> Tensor:
            count()
            own, *maps = self.backbone(image, [layer, *style])
            loss = options.alpha * relative_error(own, wanted)
            for found, (weight, target) in zip(maps, style.values(), strict=True):
                loss = loss + beta * weight * relative_error(gram(found), target)
            roughness = image.diff(dim=2).square().mean() + image.diff(dim=3).square().mean()
            overflow = (image - image.clamp(0, 1)).square().mean()
            # Summed over pixels, so that L-BFGS's absolute tolerances do not stop it early.
            return (loss.sum() + options.smoothness * roughness + 100 * overflow) * image.numel()

        return objective


def _halved(image: Tensor) -> Tensor:
    return F.interpolate(image, scale_factor=0.5, mode="bicubic", antialias=True)


def _line_searching_lbfgs(objective: Objective, start: Tensor, steps: int) -> Tensor:
    image = start.clone(memory_format=torch.contiguous_format).requires_grad_()
    lbfgs = torch.optim.LBFGS(
        [image], 1, steps, steps, history_size=20, line_search_fn="strong_wolfe"
    )

    def evaluate() -> Tensor:
        lbfgs.zero_grad()
        (loss := objective(image)).backward()
        return loss.detach()

    lbfgs.step(evaluate)
    return image.detach()


class _Halt(Exception):
    """Ends L-BFGS from inside one of its evaluations."""


def _pyramid_lbfgs(objective: Objective, start: Tensor, steps: int) -> Tensor:
    """L-BFGS on a pyramid of corrections, which lets broad changes of colour come early.

    Without a line search it gets further for its steps, and bears bfloat16. If it overshoots or
    stalls, it starts again from its best picture, with one.
    """
    best, lowest, left, search = start, math.inf, steps, None

    def evaluate() -> Tensor:
        nonlocal best, lowest, left
        left -= 1
        lbfgs.zero_grad()
        change = levels[-1]
        for level in levels[-2::-1]:
            change = level + 0.7 * F.interpolate(change, level.shape[2:], mode="bilinear")
        loss = objective(image := origin + change)
        if (value := loss.item()) < lowest:
            best, lowest = image.detach(), value
        if not left or not (search or value <= 10 * lowest):
            raise _Halt
        loss.backward()
        return loss.detach()

    while left > 0:
        origin, sizes = best, [[side >> k for side in start.shape[2:]] for k in range(5)]
        levels = [start.new_zeros(1, 3, *size).requires_grad_() for size in sizes]
        # The first step is so short that bfloat16 may show no change, which must not end the run.
        tolerance = 1e-9 if search else 0
        lbfgs = torch.optim.LBFGS(levels, 1, left, left, 1e-7, tolerance, 30, search)
        with suppress(_Halt):
            lbfgs.step(evaluate)
        search = "strong_wolfe"
    return best
