"""The content and style streams, kept as the few rows that they are blends of.

A stream's token is LN(position + features E). Both streams have the same positions and the same E,
and an affine map commutes with a blend whose weights sum to one. So a block computes its queries
for L + latent_channels + 1 rows and blends them, instead of for 2 L tokens.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_EPSILON = 1e-6


def layer_norm(x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], eps=_EPSILON)


class Streams(NamedTuple):
    """The two normalised streams of B pairs, content then style."""

    rows: Tensor  # LN of each position, of each row of E, and of zero: (L + R, C)
    own: Tensor  # a token's weight on its own position's row, (B, L, 2, 1)
    shared: Tensor  # its weights on the last R rows, (B, 2 L, R)

    @classmethod
    def embed(cls, features: Tensor, embedding: nn.Linear, positions: Tensor) -> "Streams":
        """From features, (B, L, 2, latent_channels), and positions, (L, C)."""
        placed, basis = positions + embedding.bias, embedding.weight.T
        whole = _spread(features @ basis + placed[:, None])
        own, mixed = _spread(placed)[:, None] / whole, features * _spread(basis).T / whole
        shared = torch.cat([mixed, 1 - own - mixed.sum(-1, keepdim=True)], -1).flatten(1, 2)
        return cls(layer_norm(F.pad(torch.cat([placed, basis]), (0, 0, 0, 1))), own, shared)

    def blend(self, mapped: Tensor) -> Tensor:
        """An affine map's values at `rows`, (B, L + R, C), to those at the tokens, (B, 2 L, C)."""
        placed, basis = mapped.split([self.own.shape[1], self.shared.shape[2]], 1)
        blended = (self.shared.to(mapped.dtype) @ basis).unflatten(1, (-1, 2))
        return blended.addcmul_(self.own.to(mapped.dtype), placed[:, :, None]).flatten(1, 2)


def _spread(x: Tensor) -> Tensor:
    """What `layer_norm` divides by."""
    centred = x - x.mean(-1, keepdim=True)
    return (centred.square().mean(-1, keepdim=True) + _EPSILON).sqrt()
