"""Rewards: functions of a group's images and the pair that they were made for."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor

from stylevar.models.options import Networks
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
    """`content_style` is -(log style loss + content_weight x log content loss)."""
    networks: Networks = field(default_factory=Networks)

    def __post_init__(self) -> None:
        require_between(self, 0, math.inf, "content_weight")
        require(self.scale and math.isfinite(self.scale), f"reward.scale cannot be {self.scale}")

    @property
    def needs_target(self) -> bool:
        return self.name != "content_style"


def load_reward(config: RewardConfig, device: torch.device) -> Reward:
    """Each reference image goes through the network once for its whole group."""
    measures = Measures(config.networks, device)
    if config.name == "content_style":
        style_loss, content_loss = measures.load("style_loss"), measures.load("content_loss")

        def score(group: Tensor, batch: Batch, pair: slice) -> Tensor:
            # Logarithms make the balance independent of the network's scale and of the pair.
            style = style_loss(group, batch.style[pair]).clamp_min(1e-20).log()
            content = content_loss(group, batch.content[pair]).clamp_min(1e-20).log()
            return -(style + config.content_weight * content)
    else:
        measure = measures.load(config.name)

        def score(group: Tensor, batch: Batch, pair: slice) -> Tensor:
            assert batch.target is not None
            return measure(group, batch.target[pair]) * (1 if measure.higher_is_better else -1)

    return lambda outputs, batch: (
        config.scale
        * torch.stack(
            [score(group, batch, slice(pair, pair + 1)) for pair, group in enumerate(outputs)]
        )
    )
