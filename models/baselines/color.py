"""Giving one image the colours of another. Images are (B, 3, H, W)."""

import torch
from torch import Tensor

from stylevar.models.baselines.matching import match_sorted


def transfer_palette(content: Tensor, style: Tensor) -> Tensor:
    """Match the colours' mean and covariance, then go half way to each channel's histogram.

    The whole way would turn a flat area's faint noise into bands.
    """
    mean = style.flatten(2).mean(-1, keepdim=True)
    source, target = (x.flatten(2) - x.flatten(2).mean(-1, keepdim=True) for x in (content, style))
    own, wanted = (x @ x.mT / x.shape[-1] for x in (source, target))
    # The ridge limits how far a nearly grey photograph's noise is amplified.
    mixed = (_power(wanted, 0.5, 0) @ _power(own, -0.5, 1e-4) @ source + mean).view(content.shape)
    return torch.lerp(mixed, match_sorted(mixed, style), 0.5).clamp(0, 1)


def coral(image: Tensor, reference: Tensor) -> Tensor:
    """CORAL as AdaIN's colour preservation applies it, but safe for a flat channel. Unclamped."""
    pixels = [x.flatten(2) for x in (image, reference)]
    means = [x.mean(-1, keepdim=True) for x in pixels]
    stds = [x.std(-1, keepdim=True).clamp_min(1e-6) for x in pixels]
    source, target = ((x - mean) / std for x, mean, std in zip(pixels, means, stds, strict=True))
    mixed = _power(target @ target.mT, 0.5, 1) @ _power(source @ source.mT, -0.5, 1) @ source
    return (mixed * stds[1] + means[1]).view(image.shape)


def _power(matrix: Tensor, power: float, ridge: float) -> Tensor:
    """(matrix + ridge I) to the `power`, for symmetric matrices."""
    values, vectors = torch.linalg.eigh(matrix.cpu().double())  # MPS has no eigh
    return ((vectors * (values[:, None].clamp_min(0) + ridge) ** power) @ vectors.mT).to(matrix)
