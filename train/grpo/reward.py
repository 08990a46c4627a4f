"""Rewards: functions of a group's images and the pair that they were made for."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from stylevar.models.checkpoints import catalog
from stylevar.models.options import Networks
from stylevar.models.perceptual.backbone import Backbone, load_backbone
from stylevar.models.perceptual.content_style import layouts, log_score, palettes
from stylevar.models.perceptual.measure import Measure
from stylevar.models.perceptual.measures import Measures
from stylevar.models.upscaler.network import UpscalerNetwork, load_network
from stylevar.utils.checkpoint import fingerprint
from stylevar.utils.data.datasets import Batch
from stylevar.utils.device import mixed_precision
from stylevar.utils.errors import notice, require, require_between
from stylevar.utils.plugins import Plugin, load_plugin
from stylevar.utils.seeds import derive_seed, seeded_globally

# Outputs, (B, G, 3, H, W), and their B pairs, to rewards, (B, G).
Reward = Callable[[Tensor, Batch], Tensor]

_AGAINST_TARGET = ("dreamsim", "lpips", "clip", "dino", "l1")


@dataclass
class RewardConfig:
    """What GRPO maximises."""

    name: str = "dreamsim"
    """dreamsim, lpips, clip, dino or l1, against the target; content_style; or your module:name."""
    scale: float = 5.0
    """Multiplies the reward. The merge settings and `std_floor` are in these units."""
    content_weight: float = 1.0
    """`content_style` is -(mean log Gram loss + content_weight x log content loss)."""
    palette_weight: float = 0.0
    """`content_style` also loses this times the log of the colours' distance from the style's."""
    layout_weight: float = 0.0
    """And this times log(1 - the correlation of the luminance with the content's)."""
    upscaler: str | None = None
    """Beyond the paper: reward the picture as this upscaler, mini or a path, finishes it."""
    networks: Networks = field(default_factory=Networks)

    def __post_init__(self) -> None:
        known = (*_AGAINST_TARGET, "content_style")
        named = self.name in known or ":" in self.name
        require(named, f"reward.name must be {', '.join(known)} or module:name, not {self.name!r}")
        require_between(self, 0, math.inf, "content_weight", "palette_weight", "layout_weight")
        require(self.scale and math.isfinite(self.scale), f"reward.scale cannot be {self.scale}")
        for name in ("content_weight", "palette_weight", "layout_weight"):
            if self.name != "content_style" and getattr(self, name) != getattr(RewardConfig, name):
                notice(f"reward.{name} has no effect on the reward {self.name}")

    @property
    def needs_target(self) -> bool:
        return self.name in _AGAINST_TARGET


def load_reward(
    config: RewardConfig,
    device: torch.device,
    dtype: torch.dtype,
    identity: dict[str, str] | None = None,
) -> Reward:
    """The reward that `config` names. Digests of its weights or code go into `identity`."""
    identity = {} if identity is None else identity
    if config.name == "content_style":
        backbone = load_backbone(config.networks.vgg)
        identity["reward network"] = fingerprint(backbone.state_dict())
        score = _content_style(config, backbone.to(device, dtype))
    elif config.needs_target:
        measure = Measures(config.networks, device).load(config.name)
        score, identity["reward network"] = _against_target(measure), measure.setup
    else:
        plugin = load_plugin(config.name)
        score, identity["reward code and its imports"] = _own(plugin), plugin.code
    if config.upscaler:
        upscaler = load_network(catalog.locate_upscaler(config.upscaler))[0]
        identity["reward upscaler"] = fingerprint(upscaler.state_dict())
        score = _after_upscaling(score, upscaler.to(device))
    return lambda outputs, batch: config.scale * score(outputs, batch)


def _against_target(measure: Measure) -> Reward:
    """A metric, in float32. Each target goes through its network once for the whole group."""

    def score(outputs: Tensor, batch: Batch) -> Tensor:
        groups = (measure(group, batch.select(slice(i, i + 1))) for i, group in enumerate(outputs))
        values = torch.stack(list(groups))
        return values if measure.higher_is_better else -values

    return score


def _own(plugin: Plugin) -> Reward:
    def score(outputs: Tensor, batch: Batch) -> Tensor:
        seed, device = derive_seed(*batch.seeds), outputs.device
        with mixed_precision(device, torch.float32), seeded_globally(seed, device):
            return plugin(tuple(outputs.shape[:2]), outputs, batch)

    return score


def _content_style(config: RewardConfig, backbone: Backbone) -> Reward:
    def score(outputs: Tensor, batch: Batch) -> Tensor:
        rewards = log_score(backbone, outputs, batch.content, batch.style, config.content_weight)
        return rewards - _pixel_penalty(config, outputs, batch)

    return score


def _after_upscaling(score: Reward, upscaler: UpscalerNetwork) -> Reward:
    def finished(outputs: Tensor, batch: Batch) -> Tensor:
        size = outputs.shape[-1]
        require(size >= 32 and size % 16 == 0, f"the upscaler cannot finish {size} px pictures")
        sources = (x.repeat_interleave(outputs.shape[1], 0) for x in (batch.content, batch.style))
        return score(upscaler(outputs.flatten(0, 1), *sources).view(outputs.shape), batch)

    return finished


def _pixel_penalty(config: RewardConfig, outputs: Tensor, batch: Batch) -> Tensor:
    """What a network's deep features hardly see: exact colours, and where light and dark lie."""
    with mixed_precision(outputs.device, torch.float32):
        ours, theirs = (palettes(x[..., 1::3, 1::3]) for x in (outputs, batch.style[:, None]))
        correlation = (layouts(outputs) * layouts(batch.content[:, None])).sum(-1)
    palette, layout = (
        x.clamp_min(1e-4).log() for x in ((ours - theirs).abs().mean(-1), 1 - correlation)
    )
    return config.palette_weight * palette + config.layout_weight * layout
