"""Rules that give one map the per-channel statistics of another. Maps are (B, C, H, W)."""

from collections.abc import Callable

import torch
from torch import Tensor

from stylevar.models.options import Rule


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
    values = content.detach().flatten(2).contiguous()
    ranked = style.flatten(2).contiguous().sort().values
    count, available = values.shape[-1], ranked.shape[-1]
    if count != available:
        ranks = (2 * torch.arange(count, device=ranked.device) + 1) * available // (2 * count)
        ranked = ranked[..., ranks]
    matched = torch.empty_like(values).scatter(-1, values.argsort(stable=True), ranked)
    return matched.view(content.shape) + (content - content.detach())


def match_histogram(content: Tensor, style: Tensor) -> Tensor:
    """scikit-image's histogram matching, in which ties stay tied. The gradient is the identity."""
    from skimage.exposure import match_histograms

    pairs = zip(content.detach().cpu().numpy(), style.detach().cpu().numpy(), strict=True)
    matched = [torch.from_numpy(match_histograms(a.T, b.T, channel_axis=-1).T) for a, b in pairs]
    return torch.stack(matched).to(content) + (content - content.detach())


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
