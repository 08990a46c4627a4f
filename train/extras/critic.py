"""The tokenizer's adversary: small heads that judge a frozen network's feature maps."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

_WIDTH = 64


class Critic(nn.Module):
    """Pretrained features already tell blur from texture, so it learns in a few hundred steps."""

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        self.heads = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(count, _WIDTH, 2, stride=2),
                nn.LeakyReLU(0.2),
                nn.Conv2d(_WIDTH, _WIDTH, 3),
                nn.LeakyReLU(0.2),
                nn.Conv2d(_WIDTH, 1, 1),
            )
            for count in channels
        )

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """Each head's logits that a patch is real, (B, patches)."""
        pairs = zip(self.heads, maps, strict=True)
        return [head(layer).flatten(1).float() for head, layer in pairs]

    def losses(self, drawn: Sequence[Tensor], real: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """The drawer's loss and the critic's own, each (B,).

        Each reaches only its own side's weights, so one backward pass serves their sum.
        """
        fixed = {name: weight.detach() for name, weight in self.named_parameters()}
        fooled = _surprise(functional_call(self, fixed, (drawn,)), real=True)
        caught = _surprise(self([layer.detach() for layer in drawn]), real=False)
        return fooled, (caught + _surprise(self(real), real=True)) / 2


def _surprise(logits: Sequence[Tensor], real: bool) -> Tensor:
    return torch.stack([F.softplus(-x if real else x).mean(1) for x in logits]).mean(0)
