"""Giving one image the grain of another, with no network. Images are square, (B, 3, H, H)."""

import torch
from torch import Tensor

from stylevar.models.baselines.color import match_covariance, transfer_palette

_BLURS = (0.7, 1.4, 2.8, 5.6)  # in pixels; each is applied to the last one's result


def transfer_texture(content: Tensor, style: Tensor) -> Tensor:
    """Match the colours' covariance in each band of size and direction, and then the palette.

    A soft style smooths the content, a busy one sharpens it, and horizontal strokes bring out its
    horizontal edges. Unlike a network's output this is a smooth function of the content, so a
    small model can learn it.
    """
    (*own, rest), (*wanted, _) = _bands(transfer_palette(content, style)), _bands(style)
    for band, target in zip(own, wanted, strict=True):
        rest = rest + match_covariance(band, target, ridge=1e-6)
    return transfer_palette(rest, style)


def _bands(images: Tensor) -> list[Tensor]:
    """Two directions for each size of detail, then what is left. They add up to the images."""
    places = torch.arange(images.shape[-1]).to(images)
    bands = []
    for sigma in _BLURS:
        blur = (-((places[:, None] - places) / sigma).square() / 2).softmax(1)
        blur = blur.where(blur > 1e-9, 0)  # subnormal numbers slow a CPU down many times
        down, across = blur @ images, images @ blur.T
        smooth = down @ blur.T
        bands += [(images - smooth + sign * (down - across)) / 2 for sign in (1, -1)]
        images = smooth
    return [*bands, images]
