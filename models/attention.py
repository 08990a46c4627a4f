"""Blended Cross-Attention: style and content query the target's own history.

Shapes: B pairs, G samples of each pair, L tokens, width C, H heads of D numbers.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylevar.models.streams import Streams


class KVCache(NamedTuple):
    """One layer's keys and values, each (B * G, H, length, D). The sampler owns it."""

    keys: Tensor
    values: Tensor


class Linear(nn.Linear):
    """A linear layer that computes in its weights' precision, whatever that of its input."""

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input.to(self.weight.dtype), self.weight, self.bias)


class BlendedAttention(nn.Module):
    """proj(a A(style) + (1 - a) A(content)), where A(z) = softmax(t unit(Q(z)) unit(K)^T) V.

    Only the rows of the released QKV matrices that affect the output exist here.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = Linear(width, width)
        self.key_value = Linear(width, 2 * width, bias=False)
        self.value_bias = nn.Parameter(torch.zeros(width))
        self.log_temperature = nn.Parameter(torch.full((heads, 1), math.log(4)))
        self.proj = Linear(width, width)

    def queries(self, streams: Streams, rows: Tensor) -> Tensor:
        """t unit(Q), (B, H, 2 L, D), given the streams' rows after each pair's adaptive norm.

        A token's two queries lie side by side, so one attention call serves both.
        """
        queries = streams.blend(self.query(rows)).unflatten(-1, (self.heads, -1))
        temperature = self.log_temperature.clamp_max(math.log(100)).exp()
        return _rescale(queries, temperature).transpose(1, 2)

    def forward(
        self, x: Tensor, queries: Tensor, blend: Tensor, spans: list[slice], cache: KVCache | None
    ) -> Tensor:
        """Attend for x, (B, G, L, C), which holds the scales `spans`. `blend` is (L, 1).

        With a cache, earlier scales are read from it and these are written to it, once.
        """
        keys, values = self.key_value(x).flatten(0, 1).chunk(2, -1)
        values = values + self.value_bias.to(values.dtype)
        keys = _rescale(keys.unflatten(-1, (self.heads, -1)), 1.0).transpose(1, 2)
        values = values.unflatten(-1, (self.heads, -1)).transpose(1, 2)
        start, stop = spans[0].start, spans[-1].stop
        if cache is not None:
            cache.keys[:, :, start:stop], cache.values[:, :, start:stop] = keys, values
            keys, values = cache
        queries = queries[:, None, :, 2 * start : 2 * stop].expand(-1, x.shape[1], -1, -1, -1)
        by_scale = queries.flatten(0, 1).split([2 * (s.stop - s.start) for s in spans], 2)
        # Going scale by scale needs no mask, so the fused kernels apply in training too.
        attended = [
            _attend(scale_queries, keys[:, :, : span.stop], values[:, :, : span.stop]).transpose(
                1, 2
            )
            for scale_queries, span in zip(by_scale, spans, strict=True)
        ]
        content, style = torch.cat(attended, 1).view(*x.shape[:3], 2, -1).unbind(-2)
        return self.proj(torch.lerp(content, style, blend.to(style.dtype)))


def _attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    if queries.device.type == "cpu" and queries.dtype == torch.bfloat16:
        # The fused CPU kernel runs bfloat16 at float32's rate; plain products take half the time.
        return (queries @ keys.mT).softmax(-1) @ values
    return F.scaled_dot_product_attention(queries, keys, values, scale=1.0)


def _rescale(vectors: Tensor, length: Tensor | float) -> Tensor:
    """Give each vector the `length`. The factor is float32, so the result is rounded only once."""
    norm = torch.linalg.vector_norm(vectors, dim=-1, keepdim=True, dtype=torch.float32)
    return (vectors * (length / norm.clamp_min(1e-12))).to(vectors.dtype)
