"""Rules that give one map the per-channel statistics of another. Maps are (B, C, H, W)."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from stylevar.models.options import Rule
from stylevar.utils.sorting import sort_order, sorted_values


def moments(maps: Tensor, epsilon: float = 1e-5) -> tuple[Tensor, Tensor]:
    """Each channel's mean and sqrt(unbiased variance + epsilon), both (B, C, 1, 1)."""
    mean = maps.mean((2, 3), keepdim=True)
    count = maps.shape[2] * maps.shape[3]
    return mean, ((maps - mean).square().sum((2, 3), keepdim=True) / (count - 1) + epsilon).sqrt()


def match_moments(content: Tensor, style: Tensor) -> Tensor:
    """AdaIN."""
    (own_mean, own_std), (mean, std) = moments(content), moments(style)
    return (content - own_mean) * (std / own_std) + mean


def match_mean(content: Tensor, style: Tensor) -> Tensor:
    return content - moments(content)[0] + moments(style)[0]


def match_std(content: Tensor, style: Tensor) -> Tensor:
    """Scales without centring, as the EFDM paper's variant does."""
    return content * (moments(style)[1] / moments(content)[1])


def match_sorted(content: Tensor, style: Tensor) -> Tensor:
    """EFDM: a channel's k-th smallest value becomes the style's k-th smallest.

    The gradient is the identity. Ties keep their order of position, and a style of another size
    is read at the same quantiles.
    """
    values, ranked = _rows(content.detach()), sorted_values(_rows(style))
    count, available = values.shape[-1], ranked.shape[-1]
    if count != available:
        ranks = (2 * torch.arange(count, device=ranked.device) + 1) * available // (2 * count)
        ranked = ranked[..., ranks]
    return _replace(content, sort_order(values), ranked)


def match_histogram(content: Tensor, style: Tensor) -> Tensor:
    """Histogram matching as scikit-image does it, but for all channels at once. Ties stay tied.

    A value becomes the one below which the same share of the style lies, interpolated between the
    style's distinct values. The gradient is the identity.
    """
    values, ranked = _rows(content.detach()), sorted_values(_rows(style.detach()))
    order = sort_order(values)
    place = _ties(values.gather(-1, order))[1] * (ranked.shape[-1] / values.shape[-1])
    index = (place.ceil().long() - 1).clamp(0, ranked.shape[-1] - 1)
    start, end = (bound.gather(-1, index) for bound in _ties(ranked))
    below = ranked.gather(-1, (start.long() - 1).clamp_min(0))
    share = ((place - start) / (end - start)).clamp(0, 1).to(ranked)
    return _replace(content, order, below.lerp(ranked.gather(-1, index), share))


def _rows(maps: Tensor) -> Tensor:
    return maps.flatten(2).contiguous()


def _ties(ranked: Tensor) -> tuple[Tensor, Tensor]:
    """For each of a row's sorted values, how many are smaller, and how many are no larger."""
    count = ranked.shape[-1]
    starts = (ranked.diff() != 0) * torch.arange(1.0, count, device=ranked.device)
    ends = starts.masked_fill(starts == 0, count)
    return (
        F.pad(starts, (1, 0)).cummax(-1).values,
        F.pad(ends, (0, 1), value=count).flip(-1).cummin(-1).values.flip(-1),
    )


def _replace(content: Tensor, order: Tensor, ranked: Tensor) -> Tensor:
    """Put `ranked` at the positions `order`, and pass the gradient on to `content` unchanged."""
    matched = torch.empty_like(ranked).scatter_(-1, order, ranked).view(content.shape)
    return matched + (content - content.detach()) if content.requires_grad else matched


RULES: dict[Rule, Callable[[Tensor, Tensor], Tensor]] = {
    "adain": match_moments,
    "adamean": match_mean,
    "adastd": match_std,
    "efdm": match_sorted,
    "hm": match_histogram,
}


def rule_loss(rule: Rule, maps: Tensor, style: Tensor) -> Tensor:
    """The style loss with which that rule's decoder is trained, at one layer: (B,)."""
    if rule in ("efdm", "hm"):
        return (maps - RULES[rule](maps.detach(), style)).square().mean((1, 2, 3))
    means, stds = (
        (a - b).square().mean((1, 2, 3)) for a, b in zip(moments(maps), moments(style), strict=True)
    )
    return means * (rule != "adastd") + stds * (rule != "adamean")
