"""The transformer block, whose norms and gates the style vector drives."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylevar.models.attention import BlendedAttention, KVCache, Linear

_EPSILON = 1e-6


class AdaptiveNorm(NamedTuple):
    """LN(x) * gain + shift. Both are (B, 1, 1, C), and gain is 1 + VAR's scale."""

    gain: Tensor
    shift: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        if len(self.gain) == 1:  # one kernel in place of two
            return F.layer_norm(x, x.shape[-1:], self.gain[0, 0, 0], self.shift[0, 0, 0], _EPSILON)
        return torch.addcmul(self.shift, F.layer_norm(x, x.shape[-1:], eps=_EPSILON), self.gain)


class Modulation(NamedTuple):
    """What the style vector sets in one block."""

    attention_norm: AdaptiveNorm
    attention_gate: Tensor
    mlp_norm: AdaptiveNorm
    mlp_gate: Tensor


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.modulation = Linear(width, 6 * width)
        self.attn = BlendedAttention(width, heads)
        self.fc1 = Linear(width, 4 * width)
        self.activation: nn.Module = nn.GELU(approximate="tanh")
        self.fc2 = Linear(4 * width, width)

    def prepare(
        self, streams: Tensor, style: Tensor, keep: Tensor | None = None
    ) -> tuple[Tensor, Modulation]:
        """The queries and the modulation: all that depends on the B pairs alone.

        `streams` is (B, 1, tokens, C), and `style` is SiLU of the style vector, (B, 1, 1, C).
        `keep`, (B, 2), scales the two branches for drop path.
        """
        gates, scales, shifts = self.modulation(style).float().chunk(3, -1)
        gate1, gate2 = gates.chunk(2, -1)
        if keep is not None:
            first, second = keep[:, None, None].chunk(2, -1)
            gate1, gate2 = gate1 * first, gate2 * second
        norm1, norm2 = map(AdaptiveNorm, (1 + scales).chunk(2, -1), shifts.chunk(2, -1))
        return self.attn.queries(norm1(streams)[:, 0]), Modulation(norm1, gate1, norm2, gate2)

    def forward(
        self,
        x: Tensor,
        queries: Sequence[Tensor],
        modulation: Modulation,
        blend: Tensor,
        cache: KVCache | None = None,
    ) -> Tensor:
        """Update the target stream x, (B, G, tokens, C), which stays in float32."""
        attention_norm, attention_gate, mlp_norm, mlp_gate = modulation
        x = torch.addcmul(x, attention_gate, self.attn(attention_norm(x), queries, blend, cache))
        return torch.addcmul(x, mlp_gate, self.fc2(self.activation(self.fc1(mlp_norm(x)))))
