"""Structural similarity (Wang et al., 2004), as scikit-image computes it, with a gradient."""

import torch
from torch import Tensor

_SIGMA, _SIDE = 1.5, 11


def structural_similarity(first: Tensor, second: Tensor) -> Tensor:
    """For images in [0, 1], (B, 3, H, W): (B,). Only windows that lie wholly inside count."""
    first, second = torch.broadcast_tensors(first, second)
    terms = torch.stack([first, second, first * first + second * second, first * second])
    down, across = (_windows(side, first) for side in first.shape[2:])
    a, b, squares, product = down @ terms @ across.T
    means = a * a + b * b
    brightness = (2 * a * b + 0.01**2) / (means + 0.01**2)
    structure = (2 * (product - a * b) + 0.03**2) / (squares - means + 0.03**2)
    return (brightness * structure).mean((1, 2, 3))


def _windows(side: int, like: Tensor) -> Tensor:
    """A row of Gaussian weights for each place of the window."""
    places = torch.arange(side).to(like)
    gaps = places[_SIDE // 2 : -(_SIDE // 2), None] - places
    return (-(gaps / _SIGMA).square() / 2).where(gaps.abs() <= _SIDE // 2, -torch.inf).softmax(1)
