"""The guide: the photograph at full size, in the colours that StyleVAR gave each part of it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from stylevar.models.baselines.color import match_covariance

_GRID = 32
_REACH = 2.0  # the deviation of a fit's window, in cells of that grid
_RIDGE = 2e-3
_PALETTE_SHARE = 0.7


def make_guide(painting: Tensor, content: Tensor, style: Tensor) -> Tensor:
    """Fit the painting, of any size, as a slowly varying affine map of the content's colours.

    That keeps the painting's palette, light and shade, and drops the marks that it invents where
    the photograph is flat. Most of the error in its overall palette is corrected first.
    """
    wanted, own = (F.adaptive_avg_pool2d(x, _GRID) for x in (painting, content))
    wanted = _evened(_toward_palette(wanted, F.adaptive_avg_pool2d(style, _GRID)), own)
    mean, own_mean = _window(wanted), _window(own)
    variance = _window(_outer(own, own)) - _outer(own_mean, own_mean)
    covariance = _window(_outer(own, wanted)) - _outer(own_mean, mean)
    # The ridge pulls each map to the identity, so a flat area keeps the photograph's faint detail.
    ridge = _RIDGE * torch.eye(3).to(own)
    gain = torch.linalg.solve(
        *(x.permute(0, 3, 4, 1, 2) + ridge for x in (variance, covariance))
    ).permute(0, 3, 4, 1, 2)
    offset = mean - (gain * own_mean[:, :, None]).sum(1)
    maps = _window(torch.cat([offset, *gain.unbind(1)], 1))
    guide, *gains = F.interpolate(maps, content.shape[2:], mode="bilinear").split(3, 1)
    for channel, colour in zip(content.split(1, 1), gains, strict=True):
        guide = guide.addcmul(channel, colour)
    return guide.clamp(0, 1)


def _toward_palette(images: Tensor, style: Tensor) -> Tensor:
    own_mean, mean = (x.mean((2, 3), keepdim=True) for x in (images, style))
    matched = match_covariance(images - own_mean, style - mean, ridge=1e-4) + mean
    return images.lerp(matched, _PALETTE_SHARE)


def _evened(wanted: Tensor, own: Tensor) -> Tensor:
    """Give a flat cell the mean colour of all cells that look the same in the photograph."""
    cells = own.flatten(2).mT
    likeness = (-(torch.cdist(cells, cells) / 0.04).square().clamp_max(60) / 2).softmax(2)
    around = F.avg_pool2d(torch.cat([own, own * own], 1), 3, 1, 1, count_include_pad=False)
    variance = (around[:, 3:] - around[:, :3].square()).mean(1, keepdim=True)
    return wanted.lerp((wanted.flatten(2) @ likeness.mT).view_as(wanted), 1 / (1 + variance / 5e-3))


def _outer(first: Tensor, second: Tensor) -> Tensor:
    return first[:, :, None] * second[:, None]


def _window(maps: Tensor) -> Tensor:
    """The Gaussian mean around each cell."""
    places = torch.arange(_GRID).to(maps)
    weights = (-((places[:, None] - places) / _REACH).square().clamp_max(60) / 2).softmax(1)
    return weights @ maps @ weights.T
