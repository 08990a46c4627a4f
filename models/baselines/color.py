"""Giving one image the colours of another. Images are (B, 3, H, W)."""

import torch
from torch import Tensor

from stylevar.models.baselines.matching import match_sorted


def transfer_palette(content: Tensor, style: Tensor) -> Tensor:
    """Match the colours' mean and covariance, then go half way to each channel's histogram.

    The whole way would turn a flat area's faint noise into bands.
    """
    own_mean, mean = (x.mean((2, 3), keepdim=True) for x in (content, style))
    mixed = match_covariance(content - own_mean, style - mean, ridge=1e-4) + mean
    return torch.lerp(mixed, match_sorted(mixed, style), 0.5).clamp(0, 1)


def match_covariance(content: Tensor, style: Tensor, ridge: float) -> Tensor:
    """Map the colours of `content` linearly to the covariance of `style`. Both have no mean.

    `ridge` limits how far the noise of a nearly grey photograph is amplified. The gradient treats
    the map as a constant.
    """
    own, wanted = (x @ x.mT / x.shape[-1] for x in (content.flatten(2), style.flatten(2)))
    mapping = _power(wanted.detach(), 0.5, 0) @ _power(own.detach(), -0.5, ridge)
    return (mapping @ content.flatten(2)).view(content.shape)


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
