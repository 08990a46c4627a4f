"""Beyond the paper: the target also attends to the style's tokens, as keys and values.

In the paper's attention the style is only a query, so none of its features can be copied.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from stylevar.models.attention import KVCache, Linear, attend, by_head, unit


class StyleAttention(nn.Module):
    """A token attends to the style's tokens of its own scale, which sum all the scales up to it."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = Linear(width, width)
        self.key_value = Linear(width, 2 * width, bias=False)
        self.log_temperature = nn.Parameter(torch.full((heads, 1), math.log(4)))
        self.proj = Linear(width, width, bias=False)

    def memory(self, style: Tensor, counts: list[int]) -> list[KVCache]:
        """Each scale's keys and values, from the style's stream, (B, length, C)."""
        keys, values = (by_head(x, self.heads) for x in self.key_value(style).chunk(2, -1))
        keys = unit(keys, self.log_temperature).to(values.dtype)
        return list(map(KVCache, keys.split(counts, 2), values.split(counts, 2)))

    def forward(self, target: Tensor, memory: Sequence[KVCache]) -> Tensor:
        """`target`, (B, G, tokens, C), holds the scales of `memory`."""
        queries = unit(by_head(self.query(target), self.heads)).transpose(1, 2)
        by_scale = queries.split([keys.shape[2] for keys, _ in memory], 3)
        attended = [
            attend(own.flatten(2, 3).to(keys.dtype), keys, values).view(own.shape)
            for own, (keys, values) in zip(by_scale, memory, strict=True)
        ]
        return self.proj(torch.cat(attended, 3).permute(0, 2, 3, 1, 4).flatten(3))
