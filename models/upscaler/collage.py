"""The collage: patches of the style image, laid where they resemble the picture that is wanted.

A small network cannot invent hatching or swirls, but it can keep and trim real ones. Patches are
32 px wide and their places lie 16 px apart, so four cover each pixel: one for each parity of row
and column. Colours are compared at stride 4, in units of the style's own spread.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from stylevar.utils.images import roughness
from stylevar.utils.seeds import generator
from stylevar.utils.sorting import argmin

SPACING = 16
_CELL = 8  # patches are compared on, and cut from, a grid of this stride
_COMPONENTS = 20
_VARIETY = 0.75  # how far a patch that suits no place is favoured, so that all the style is used
_CALM = 0.2  # how far a flat place prefers the style's calmer patches
_EDGE_SHARPNESS = 4.0


def make_collage(wanted: Sequence[Tensor], style: Sequence[Tensor]) -> list[Tensor]:
    """Lay the style's pixels and its maps alike. Each list is pixels, then maps, finest first."""
    spread = (_variance(style[0]).mean(1, keepdim=True) + 1e-4).sqrt()
    own, colours = (F.avg_pool2d(x[0], 4) / spread for x in (wanted, style))
    energy = (_variance(style[-1][:, :_COMPONENTS].float()).sum(1, keepdim=True) + 0.1).sqrt()
    described = (
        torch.cat([F.pixel_unshuffle(pixels, 2) / 12**0.5, maps[:, :_COMPONENTS] / energy], 1)
        for pixels, maps in ((own, wanted[-1]), (colours, style[-1]))
    )
    means, squares = (F.avg_pool2d(F.pad(x, [4] * 4, "replicate"), 8, 4) for x in (own, own * own))
    flatness = (-(squares - means * means).mean(1, keepdim=True) / 0.03).exp()
    busyness = F.avg_pool2d(F.avg_pool2d(roughness(style[0]), _CELL), 2 * SPACING // _CELL, 1)
    corners = _choose_patches(next(described), next(described), flatness, busyness)
    weights = _blend_weights(corners, own, colours)
    laid = []
    for maps in style:
        stride = style[0].shape[-1] // maps.shape[-1]
        laid.append(_blend(maps, _sources(corners, maps, stride), weights))
    shifts = spread * _evening_out(corners, means, colours, flatness)
    places = torch.arange(shifts[:, 0].numel(), device=shifts.device).view_as(shifts[:, 0])
    shifted = _blend(shifts, _at_positions(places, 4).flatten(3), weights)
    laid[0] += F.interpolate(shifted, scale_factor=4, mode="bilinear")
    return laid


def _variance(maps: Tensor) -> Tensor:
    return (maps - maps.mean((2, 3), keepdim=True)).square().mean((2, 3), keepdim=True)


def _choose_patches(wanted: Tensor, style: Tensor, flatness: Tensor, busyness: Tensor) -> Tensor:
    """The top left pixel, in the style, of the patch for each place: (B, 2, rows, columns)."""
    side, step = 2 * SPACING // _CELL, SPACING // _CELL
    mean = style.mean((2, 3), keepdim=True)
    places = F.unfold(F.pad(wanted - mean, [step] * 4, "replicate") / side, side, stride=step)
    patches = F.unfold((style - mean) / side, side)
    distances = torch.baddbmm(patches.square().sum(1, keepdim=True), places.mT, patches, alpha=-2)
    distances += places.square().sum(1)[..., None]
    distances -= _VARIETY * distances.amin(1, keepdim=True)
    busyness = busyness / (busyness.mean((2, 3), keepdim=True) + 1e-3)
    distances.addcmul_(flatness.flatten(2).mT, busyness.flatten(2), value=_CALM)
    # Fixed noise keeps a flat area from repeating one patch.
    draws = generator("collage")
    by_place, by_patch = (torch.randn(n, 16, generator=draws).to(mean) for n in distances.shape[1:])
    jitter = (0.02 + 0.06 * flatness.flatten(1)[..., None]) * by_place
    distances.baddbmm_(jitter, F.normalize(by_patch).T.expand(len(jitter), -1, -1))
    chosen = argmin(distances).view_as(flatness)
    columns = style.shape[3] - side + 1
    corners = _CELL * torch.cat([chosen // columns, chosen % columns], 1)
    # A flat area uses few patches, and if all lay on the grid, their marks would line up in rows.
    nudges = _CELL * (torch.rand(corners.shape[1:], generator=draws).to(flatness) - 0.5)
    last = corners.new_tensor([_CELL * (count - side) for count in style.shape[2:]])
    return (corners + (flatness * nudges).long()).abs().minimum(last[:, None, None])


def _evening_out(corners: Tensor, wanted: Tensor, style: Tensor, flatness: Tensor) -> Tensor:
    """The colour to add to each patch, so that those in a flat area do not show as blotches."""
    means = F.avg_pool2d(style, 8, 2)
    chosen = (corners[:, :1] // _CELL * means.shape[3] + corners[:, 1:] // _CELL).flatten(2)
    errors = means.flatten(2).gather(2, chosen.expand(-1, 3, -1)).view_as(wanted) - wanted
    totals, counts = (F.avg_pool2d(x, 7, 1, 3) for x in (flatness * errors, flatness))
    return flatness * (totals / (counts + 1e-6) - errors)


def _covering(count: int, stride: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Along one axis, the even and the odd place over each position, and its offset in them."""
    starts = stride * torch.arange(count, device=device)[:, None]
    parity = torch.arange(2, device=device)
    place = (starts + SPACING * (1 - parity)) // (2 * SPACING) * 2 + parity
    return place, starts - SPACING * (place - 1)


def _at_positions(values: Tensor, stride: int) -> Tensor:
    """Each place's value, (B, rows, columns), at the positions that it covers: (B, H, W, 2, 2)."""
    rows, columns = (
        _covering((count - 1) * SPACING // stride, stride, values.device)[0]
        for count in values.shape[1:]
    )
    return values[:, :, columns][:, rows].transpose(2, 3)


def _sources(corners: Tensor, maps: Tensor, stride: int) -> Tensor:
    """For each position, the four `_rows` of the style's `maps` that cover it: (B, H, W, 4)."""
    height, width = maps.shape[2:]
    images = torch.arange(len(maps), device=maps.device)[:, None, None]
    first = (images * height + corners[:, 0] // stride) * width + corners[:, 1] // stride
    starts = _at_positions(first, stride)
    down, across = (_covering(n, stride, maps.device)[1] // stride for n in starts.shape[1:3])
    return (starts + (down * width)[:, None, :, None]).add_(across[:, None]).flatten(3)


def _rows(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).flatten(0, 2)


def _blend(maps: Tensor, sources: Tensor, weights: Tensor) -> Tensor:
    shares = F.interpolate(weights, sources.shape[1:3], mode="bilinear").permute(0, 2, 3, 1)
    sums = F.embedding_bag(
        sources.reshape(-1, 4),
        _rows(maps).float().contiguous(),
        mode="sum",
        per_sample_weights=shares.reshape(-1, 4),
    )
    return sums.view(*sources.shape[:3], -1).permute(0, 3, 1, 2).to(maps.dtype)


def _blend_weights(corners: Tensor, wanted: Tensor, style: Tensor) -> Tensor:
    """Each patch's share at stride 4, (B, 4, H, W): more near its centre and where its colours fit.

    The seams then follow the picture's own edges, and not a grid.
    """
    offered = _rows(style)[_sources(corners, style, 4)]
    misfit = (offered - wanted.permute(0, 2, 3, 1)[..., None, :]).square().mean(-1)
    misfit = F.avg_pool2d(misfit.permute(0, 3, 1, 2).contiguous(), 3, 1, 1, count_include_pad=False)
    down, across = (
        (1 - (_covering(count, 4, wanted.device)[1] + 2 - SPACING).abs() / SPACING).log().T
        for count in wanted.shape[2:]
    )
    closeness = (down[:, None, :, None] + across[None, :, None]).flatten(0, 1)
    shares = (3 * closeness - _EDGE_SHARPNESS * misfit.sqrt()).softmax(1)
    return shares.contiguous(memory_format=torch.channels_last)
