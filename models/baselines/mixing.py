"""MixStyle and EFDMix: layers that mix each map's style with another's of the same batch."""

from abc import ABC, abstractmethod
from typing import Literal

import torch
from torch import Tensor, nn

from stylevar.models.baselines.matching import match_sorted, moments

Partners = Literal["random", "crossdomain"]


class Mixing(nn.Module, ABC):
    """Acts in training only, on a whole batch, (B, C, H, W), with this `probability` per call.

    Each sample keeps a share of its own style drawn from Beta(alpha, alpha). With `crossdomain`
    the batch's halves are two domains, and each sample's partner comes from the other one.
    """

    def __init__(
        self, partners: Partners = "random", probability: float = 0.5, alpha: float = 0.1
    ) -> None:
        super().__init__()
        self.partners, self.probability, self.alpha = partners, probability, alpha

    def forward(self, maps: Tensor) -> Tensor:
        if not self.training or torch.rand(()) >= self.probability:
            return maps
        own = torch.distributions.Beta(self.alpha, self.alpha).sample([len(maps), 1, 1, 1])
        exact = maps.to(torch.promote_types(maps.dtype, torch.float32))
        mixed = self.mix(exact, exact[self.draw_partners(len(maps))], own.to(exact))
        return torch.empty_like(maps).copy_(mixed)  # at the precision and layout that came in

    def draw_partners(self, count: int) -> Tensor:
        """The index of each sample's partner."""
        if self.partners == "random":
            return torch.randperm(count)
        half = count // 2
        return torch.cat([half + torch.randperm(count - half), torch.randperm(half)])

    @staticmethod
    @abstractmethod
    def mix(maps: Tensor, partner: Tensor, own: Tensor) -> Tensor:
        """Give `maps` the share `own`, (B, 1, 1, 1), of their style and the rest of `partner`'s."""


class MixStyle(Mixing):
    """Mixes each channel's mean and standard deviation. No gradient passes through them."""

    @staticmethod
    def mix(maps: Tensor, partner: Tensor, own: Tensor) -> Tensor:
        (mean, std), (other_mean, other_std) = (moments(x.detach(), 1e-6) for x in (maps, partner))
        return (maps - mean) * (other_std.lerp(std, own) / std) + other_mean.lerp(mean, own)


class EFDMix(Mixing):
    """Mixes each channel's sorted values. The gradient reaches the partner too."""

    @staticmethod
    def mix(maps: Tensor, partner: Tensor, own: Tensor) -> Tensor:
        return match_sorted(maps, partner).lerp(maps, own)
