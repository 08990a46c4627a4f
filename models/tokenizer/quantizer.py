"""The multi-scale residual quantiser.

Maps are sequences here, (..., side * side, channels), and everything runs in float32.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylevar.models.scales import Scales
from stylevar.models.tokenizer.autoencoder import TokenizerConfig, conv3x3
from stylevar.utils.device import mixed_precision
from stylevar.utils.sorting import argmin


class Pyramid(NamedTuple):
    """An image's tokens, (..., length), and the running sum F after each scale."""

    tokens: Tensor
    sums: list[Tensor]


class Quantizer(nn.Module):
    shrink_matrix: Tensor
    enlarge_matrix: Tensor

    def __init__(self, config: TokenizerConfig) -> None:
        super().__init__()
        self.scales, self.scale_convs = Scales(config.scales), config.scale_convs
        channels = config.latent_channels
        self.codebook = nn.Parameter(torch.zeros(config.vocab_size, channels))
        count = max(config.scale_convs) + 1
        self.convs = nn.ModuleList(conv3x3(channels, channels) for _ in range(count))
        # Resampling is linear. As a product it is faster than `interpolate`, deterministic on
        # CUDA, and works on MPS, whose area mode refuses sides that do not divide.
        full = config.scales[-1]
        shrink = torch.cat([_resampling(full, side, "area") for side in config.scales])
        enlarge = torch.cat([_resampling(side, full, "bicubic") for side in config.scales], 1)
        self.register_buffer("shrink_matrix", shrink, persistent=False)
        self.register_buffer("enlarge_matrix", enlarge, persistent=False)

    def empty_sum(self, *shape: int) -> Tensor:
        """The running sum F before the first scale, (*shape, side * side, channels)."""
        return self.codebook.new_zeros(*shape, self.scales.counts[-1], self.codebook.shape[1])

    def add(self, total: Tensor, tokens: Tensor, scale: int) -> Tensor:
        """The running sum after this scale's tokens, (..., n)."""
        return total + self._contribution(F.embedding(tokens, self.codebook), scale)

    def encode(self, latent: Tensor, noise: Tensor | None = None) -> Pyramid:
        """Quantise `latent`, (B, side * side, channels).

        `noise`, (B, length, channels), disturbs each choice, in units of that scale's residual.
        """
        total, tokens, sums = self.empty_sum(*latent.shape[:-2]), [], []
        for scale, span in enumerate(self.scales.spans):
            residual = self.shrink((latent - total).detach(), scale)
            if noise is not None:
                size = residual.square().mean((-2, -1), keepdim=True).sqrt()
                residual = residual + size * noise[:, span]
            tokens.append(self.nearest(residual))
            sums.append(total := self.add(total, tokens[-1], scale))
        return Pyramid(torch.cat(tokens, -1), sums)

    def replay(self, tokens: Tensor) -> Pyramid:
        """Rebuild the running sums of `tokens`, (..., length)."""
        sums = [self.empty_sum(*tokens.shape[:-1])]
        for scale, span in enumerate(self.scales.spans):
            sums.append(self.add(sums[-1], tokens[..., span], scale))
        return Pyramid(tokens, sums[1:])

    def compose(self, vectors: Tensor) -> Tensor:
        """The last running sum, given any vector in place of each token's code."""
        spans = enumerate(self.scales.spans)
        return torch.stack([self._contribution(vectors[..., s, :], k) for k, s in spans]).sum(0)

    def condition_features(self, pyramid: Pyramid) -> Tensor:
        """At each scale, F including that scale: (..., length, channels)."""
        return torch.cat([self.shrink(total, k) for k, total in enumerate(pyramid.sums)], -2)

    def target_input(self, pyramid: Pyramid) -> Tensor:
        """At each scale but the first, F before that scale: (..., length - 1, channels)."""
        before = enumerate(pyramid.sums[:-1], 1)
        return torch.cat([self.shrink(total, k) for k, total in before], -2)

    def residuals(self, latent: Tensor, pyramid: Pyramid) -> Tensor:
        """What `latent` still lacked when each token was chosen: (B, length, channels)."""
        lacking = [latent, *(latent - total for total in pyramid.sums[:-1])]
        return torch.cat([self.shrink(rest, k) for k, rest in enumerate(lacking)], -2)

    def shrink(self, full_map: Tensor, scale: int) -> Tensor:
        """Resample a map of the last scale's side to that of `scale`, in area mode."""
        with mixed_precision(full_map.device, torch.float32):
            return self.shrink_matrix[self.scales.spans[scale]] @ full_map

    @torch.no_grad()
    def nearest(self, vectors: Tensor) -> Tensor:
        """The index of the code nearest to each of `vectors`, (..., channels)."""
        with mixed_precision(vectors.device, torch.float32):
            lengths = self.codebook.square().sum(1)
            distances = torch.addmm(lengths, vectors.flatten(0, -2), self.codebook.T, alpha=-2)
        return argmin(distances).view(vectors.shape[:-1])

    def _contribution(self, codes: Tensor, scale: int) -> Tensor:
        """0.5 h + 0.5 conv(h), where h is the code vectors enlarged to the full side."""
        with mixed_precision(codes.device, torch.float32):
            enlarged = self.enlarge_matrix[:, self.scales.spans[scale]] @ codes
            smoothed = self.convs[self.scale_convs[scale]](self.to_maps(enlarged))
            return enlarged.lerp(smoothed.flatten(2).mT.reshape(enlarged.shape), 0.5)

    def to_maps(self, sequences: Tensor) -> Tensor:
        """(..., side * side, channels) as channels-last maps, (N, channels, side, side)."""
        side = self.scales.sides[-1]
        return sequences.reshape(-1, side, side, sequences.shape[-1]).permute(0, 3, 1, 2)


def _resampling(side_in: int, side_out: int, mode: str) -> Tensor:
    """`interpolate` as a matrix, (side_out^2, side_in^2)."""
    impulses = torch.eye(side_in**2, device="cpu").view(1, -1, side_in, side_in)
    return F.interpolate(impulses, size=side_out, mode=mode)[0].flatten(1).T
