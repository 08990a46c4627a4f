"""The transformer block, whose norms and gates the style vector drives."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from stylevar.models.attention import BlendedAttention, KVCache, Linear
from stylevar.models.streams import Streams, layer_norm


class Modulation(NamedTuple):
    """An adaptive norm, LN(z) * gain + shift. Both are (B, 1, 1, C), and gain is 1 + scale."""

    gain: Tensor
    shift: Tensor

    def __call__(self, normalised: Tensor) -> Tensor:
        return torch.addcmul(self.shift, normalised, self.gain)


class BlockCondition(NamedTuple):
    """All that a block needs of a pair. No sampled token affects it, so it is computed once."""

    queries: Tensor
    attention_norm: Modulation
    attention_gate: Tensor
    mlp_norm: Modulation
    mlp_gate: Tensor


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.modulation = Linear(width, 6 * width)
        self.attn = BlendedAttention(width, heads)
        self.fc1 = Linear(width, 4 * width)
        self.activation: nn.Module = nn.GELU(approximate="tanh")
        self.fc2 = Linear(4 * width, width)

    def condition(self, streams: Streams, style: Tensor, keep: Tensor | None) -> BlockCondition:
        """Prepare for B pairs.

        `style` is SiLU of the style vector, (B, 1, 1, C). `keep`, (B, 2), scales the two branches
        for drop path.
        """
        gate1, gate2, scale1, scale2, shift1, shift2 = self.modulation(style).float().chunk(6, -1)
        if keep is not None:
            gate1, gate2 = (
                gate1 * keep[:, 0, None, None, None],
                gate2 * keep[:, 1, None, None, None],
            )
        norm1, norm2 = Modulation(1 + scale1, shift1), Modulation(1 + scale2, shift2)
        queries = self.attn.queries(streams, norm1(streams.rows).squeeze(1))
        return BlockCondition(queries, norm1, gate1, norm2, gate2)

    def forward(
        self,
        x: Tensor,
        condition: BlockCondition,
        blend: Tensor,
        spans: list[slice],
        cache: KVCache | None = None,
    ) -> Tensor:
        """Update the target stream x, (B, G, L, C), which stays in float32."""
        queries, attention_norm, attention_gate, mlp_norm, mlp_gate = condition
        attended = self.attn(attention_norm(layer_norm(x)), queries, blend, spans, cache)
        x = torch.addcmul(x, attention_gate, attended)
        hidden = self.activation(self.fc1(mlp_norm(layer_norm(x))))
        return torch.addcmul(x, mlp_gate, self.fc2(hidden))
