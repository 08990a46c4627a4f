"""Rewards: functions of a group's images and the pair that they were made for."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor

from stylevar.models.options import Networks
from stylevar.models.perceptual.backbone import load_backbone
from stylevar.models.perceptual.content_style import describe, log_score, losses
from stylevar.models.perceptual.measures import Measures
from stylevar.utils.datasets import Batch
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
    networks: Networks = field(default_factory=Networks)

    def __post_init__(self) -> None:
        require_between(self, 0, math.inf, "content_weight")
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
            return log_score(errors, config.content_weight).view(outputs.shape[:2])
    else:
        measure = Measures(config.networks, device).load(config.name)

        def score(outputs: Tensor, batch: Batch) -> Tensor:
            assert batch.target is not None
            values = torch.stack(list(map(measure, outputs, batch.target[:, None])))
            return values if measure.higher_is_better else -values

    return lambda outputs, batch: config.scale * score(outputs, batch)
