"""The transformer block, whose norms and gates the style vector drives."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylevar.models.attention import BlendedAttention, KVCache, Linear, Queries
from stylevar.models.style_attention import StyleAttention

_EPSILON = 1e-6


class AdaptiveNorm(NamedTuple):
    """LN(x) * gain + shift. Both are (B, 1, 1, C), and gain is 1 + VAR's scale."""

    gain: Tensor
    shift: Tensor


def adaptive_norm(x: Tensor, norm: AdaptiveNorm) -> Tensor:
    """A function, because PyTorch 2.6 cannot compile a named tuple's methods."""
    gain, shift = norm
    if len(gain) == 1:  # one kernel in place of two
        return F.layer_norm(x, x.shape[-1:], gain[0, 0, 0], shift[0, 0, 0], _EPSILON)
    return torch.addcmul(shift, F.layer_norm(x, x.shape[-1:], eps=_EPSILON), gain)


class Modulation(NamedTuple):
    """What the style vector sets in one block."""

    attention_norm: AdaptiveNorm
    attention_gate: Tensor
    mlp_norm: AdaptiveNorm
    mlp_gate: Tensor


class Prepared(NamedTuple):
    """All that depends on the B pairs alone in one block. The lists go by scale."""

    modulation: Modulation
    queries: list[Queries]
    style_memory: list[KVCache]  # empty in the paper's design


class Block(nn.Module):
    def __init__(self, width: int, heads: int, style_attention: bool = False) -> None:
        super().__init__()
        self.modulation = Linear(width, 6 * width)
        self.attn = BlendedAttention(width, heads)
        self.fc1 = Linear(width, 4 * width)
        self.activation: nn.Module = nn.GELU(approximate="tanh")
        self.fc2 = Linear(4 * width, width)
        self.style_attention = StyleAttention(width, heads) if style_attention else None

    def prepare(
        self, streams: Tensor, style: Tensor, counts: list[int], keep: Tensor | None = None
    ) -> Prepared:
        """`streams` is (B, 2, length, C), and `style` is SiLU of the style vector, (B, 1, 1, C).

        `counts` has each scale's tokens. `keep`, (B, 2), scales the two branches for drop path.
        """
        gates, scales, shifts = self.modulation(style).float().chunk(3, -1)
        gate1, gate2 = gates.chunk(2, -1)
        if keep is not None:
            first, second = keep[:, None, None].chunk(2, -1)
            gate1, gate2 = gate1 * first, gate2 * second
        norm1, norm2 = map(AdaptiveNorm, (1 + scales).chunk(2, -1), shifts.chunk(2, -1))
        streams = adaptive_norm(streams, norm1)
        memory = self.style_attention.memory(streams[:, 1], counts) if self.style_attention else []
        modulation = Modulation(norm1, gate1, norm2, gate2)
        return Prepared(modulation, self.attn.queries(streams, counts), memory)

    def forward(
        self, x: Tensor, prepared: Prepared, blend: Tensor, cache: KVCache | None = None
    ) -> Tensor:
        """Update the target stream x, (B, G, tokens, C), which stays in float32."""
        attention_norm, attention_gate, mlp_norm, mlp_gate = prepared.modulation
        target = adaptive_norm(x, attention_norm)
        attended = self.attn(target, prepared.queries, blend, cache)
        if self.style_attention is not None:
            attended = attended + self.style_attention(target, prepared.style_memory)
        x = torch.addcmul(x, attention_gate, attended)
        hidden = self.activation(self.fc1(adaptive_norm(x, mlp_norm)))
        return torch.addcmul(x, mlp_gate, self.fc2(hidden))
