"""Blended Cross-Attention: the style and the content each query the target's own history.

    h = proj( a_k Attention(Q(s_k), K(h_<=k), V(h_<=k)) + (1 - a_k) Attention(Q(c_k), K, V) )

Here s_k and c_k are the style's and the content's tokens at scale k, h_<=k is the target up to that
scale, and a_k is the scale's blend weight. As in VAR, queries and keys have unit length and each
head has a learned temperature. Shapes: B pairs, G samples of each, width C, H heads of D numbers.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Queries(NamedTuple):
    """Q(c_k) and Q(s_k) of one scale, each (B, H, tokens, D)."""

    content: Tensor
    style: Tensor


class KVCache(NamedTuple):
    """One layer's keys and values, each (B * G, H, length, D). The sampler owns it."""

    keys: Tensor
    values: Tensor

    def up_to(self, length: int) -> "KVCache":
        return KVCache(self.keys[:, :, :length], self.values[:, :, :length])


class Linear(nn.Linear):
    """A linear layer that computes in its weights' precision, whatever that of its input."""

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input.to(self.weight.dtype), self.weight, self.bias)


class BlendedAttention(nn.Module):
    """Only those rows of the released QKV matrices that affect the output exist here."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = Linear(width, width)
        self.key_value = Linear(width, 2 * width, bias=False)
        self.value_bias = nn.Parameter(torch.zeros(width))
        self.log_temperature = nn.Parameter(torch.full((heads, 1), math.log(4)))
        self.proj = Linear(width, width)

    def queries(self, streams: Tensor, counts: list[int]) -> list[Queries]:
        """Each scale's queries, from the content's and the style's stream, (B, 2, length, C).

        No sampled token affects them, so they are computed once for all scales and samples.
        """
        queries = by_head(self.query(streams), self.heads)
        content, style = unit(queries, self.log_temperature).to(queries.dtype).unbind(1)
        return list(map(Queries, content.split(counts, 2), style.split(counts, 2)))

    def forward(
        self, target: Tensor, queries: Sequence[Queries], blend: Tensor, cache: KVCache | None
    ) -> Tensor:
        """The equation above for `target`, (B, G, tokens, C), which holds one or more scales.

        Each of those scales has its `queries` and a weight in `blend`. `cache` holds earlier ones.
        """
        keys, values = self._keys_and_values(target.flatten(0, 1), cache)
        visible, attended = keys.shape[2] - target.shape[2], []
        # Going scale by scale needs no mask, so the fused kernels apply in training too.
        for (content, style), weight in zip(queries, blend.to(values.dtype), strict=True):
            visible += content.shape[2]
            both = torch.cat([content, style], 2)[:, None].expand(-1, target.shape[1], -1, -1, -1)
            results = attend(both.flatten(0, 1), keys[:, :, :visible], values[:, :, :visible])
            by_content, by_style = results.transpose(1, 2).unflatten(1, (2, -1)).unbind(1)
            attended.append(torch.lerp(by_content, by_style, weight))
        joined = torch.cat(attended, 1) if attended[1:] else attended[0]
        return self.proj(joined.reshape(target.shape))

    def _keys_and_values(self, target: Tensor, cache: KVCache | None) -> tuple[Tensor, Tensor]:
        """K and V. With a cache, the new ones are written to its end and all of it is returned."""
        keys, values = self.key_value(target).chunk(2, -1)
        if self.key_value.bias is None:
            values = values + self.value_bias.to(values.dtype)
        keys, values = unit(by_head(keys, self.heads)), by_head(values, self.heads)
        if cache is None:
            return keys.to(values.dtype), values
        start = cache.keys.shape[2] - keys.shape[2]
        cache.keys[:, :, start:], cache.values[:, :, start:] = keys, values
        return cache

    def fold_value_bias(self) -> None:
        """For inference: let the product add the values' bias, which saves a kernel a call."""
        both = F.pad(self.value_bias, (len(self.value_bias), 0)).to(self.key_value.weight.dtype)
        self.key_value.bias = nn.Parameter(both, requires_grad=False)


def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """softmax(Q K^T) V."""
    if queries.device.type == "cpu" and queries.dtype == torch.bfloat16:
        # The fused CPU kernel runs bfloat16 at float32's rate; plain products take half the time.
        return (queries @ keys.mT).softmax(-1) @ values
    return F.scaled_dot_product_attention(queries, keys, values, scale=1.0)


def by_head(tokens: Tensor, heads: int) -> Tensor:
    """(..., tokens, C) to (..., H, tokens, D)."""
    return tokens.unflatten(-1, (heads, -1)).transpose(-3, -2)


def unit(vectors: Tensor, log_temperature: Tensor | None = None) -> Tensor:
    """At length 1, or at each head's temperature. In float32, so that they are rounded once."""
    length = torch.linalg.vector_norm(vectors, dim=-1, keepdim=True, dtype=torch.float32)
    if log_temperature is None:
        return vectors / length.clamp_min(1e-12)
    temperature = log_temperature.clamp_max(math.log(100)).exp()[..., None]
    return vectors * (temperature / length.clamp_min(1e-12))
