"""Rewards: functions of a group's images and the pair that they were made for."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor

from stylevar.models.options import Networks
from stylevar.models.perceptual.backbone import load_backbone
from stylevar.models.perceptual.content_style import describe, layouts, log_score, losses, palettes
from stylevar.models.perceptual.measures import Measures
from stylevar.utils.data.datasets import Batch
from stylevar.utils.device import mixed_precision
from stylevar.utils.errors import require, require_between

# Outputs, (B, G, 3, H, W), and their B pairs, to rewards, (B, G).
Reward = Callable[[Tensor, Batch], Tensor]


@dataclass
class RewardConfig:
    """What GRPO maximises."""

    name: Literal["dreamsim", "lpips", "clip", "dino", "l1", "content_style"] = "dreamsim"
    """A comparison with the target, or `content_style`, which needs none."""
    scale: float = 5.0
    """Multiplies the reward. The merge settings and `std_floor` are in these units."""
    content_weight: float = 1.0
    """`content_style` is -(mean log Gram loss + content_weight x log content loss)."""
    palette_weight: float = 0.0
    """`content_style` also loses this times the log of the colours' distance from the style's."""
    layout_weight: float = 0.0
    """And this times log(1 - the correlation of the luminance with the content's)."""
    networks: Networks = field(default_factory=Networks)

    def __post_init__(self) -> None:
        require_between(self, 0, math.inf, "content_weight", "palette_weight", "layout_weight")
        require(self.scale and math.isfinite(self.scale), f"reward.scale cannot be {self.scale}")

    @property
    def needs_target(self) -> bool:
        return self.name != "content_style"


def load_reward(config: RewardConfig, device: torch.device, dtype: torch.dtype) -> Reward:
    """Each reference image goes through the network once for its whole group.

    `content_style` runs in `dtype`. The others are the metrics of those names, in float32.
    """
    if config.name == "content_style":
        backbone = load_backbone(config.networks.vgg).to(device, dtype)

        def score(outputs: Tensor, batch: Batch) -> Tensor:
            content = backbone(batch.content, [backbone.layers.content])[0]
            wanted = [content, *describe(backbone, batch.style)[1:]]
            wanted = [part.repeat_interleave(outputs.shape[1], 0) for part in wanted]
            errors = losses(describe(backbone, outputs.flatten(0, 1)), wanted)
            rewards = log_score(errors, config.content_weight).view(outputs.shape[:2])
            return rewards - _pixel_penalty(config, outputs, batch)
    else:
        measure = Measures(config.networks, device).load(config.name)

        def score(outputs: Tensor, batch: Batch) -> Tensor:
            assert batch.target is not None
            values = torch.stack(list(map(measure, outputs, batch.target[:, None])))
            return values if measure.higher_is_better else -values

    return lambda outputs, batch: config.scale * score(outputs, batch)


def _pixel_penalty(config: RewardConfig, outputs: Tensor, batch: Batch) -> Tensor:
    """What a network's deep features hardly see: exact colours, and where light and dark lie."""
    with mixed_precision(outputs.device, torch.float32):
        ours, theirs = (palettes(x[..., 1::3, 1::3]) for x in (outputs, batch.style[:, None]))
        correlation = (layouts(outputs) * layouts(batch.content[:, None])).sum(-1)
    palette, layout = (
        x.clamp_min(1e-4).log() for x in ((ours - theirs).abs().mean(-1), 1 - correlation)
    )
    return config.palette_weight * palette + config.layout_weight * layout
