"""The one decoding loop, for single images, batches and GRPO's groups."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from stylevar.models.options import Progress, check_sampling
from stylevar.models.stylevar import Conditions, StyleVAR
from stylevar.models.tokenizer.quantizer import Pyramid, Quantizer
from stylevar.utils.seeds import generator
from stylevar.utils.sorting import argmin, largest


@dataclass
class Sampling:
    """How tokens are drawn. The defaults are the paper's."""

    top_k: int = 900
    """Draw from the k likeliest codes; 0 allows all."""
    top_p: float = 0.96
    """Of those, draw from the fewest that hold this much probability."""
    temperature: float = 1.0
    """Divides the logits; 0 always takes the likeliest code."""
    fade: bool = False
    """Beyond the paper: strength also mixes the style with the content's own."""

    def __post_init__(self) -> None:
        check_sampling(self)

    def override(self, **settings: Any) -> "Sampling":
        """A copy with those of `settings` that are not None."""
        return replace(self, **{name: v for name, v in settings.items() if v is not None})


def candidates(logits: Tensor, sampling: Sampling) -> Tensor:
    """The logits at the temperature, with those beyond the top k or the top p at minus infinity."""
    vocab_size, temperature = logits.shape[-1], max(sampling.temperature, 1e-20)
    top = largest(logits, min(sampling.top_k or vocab_size, vocab_size))
    highest, lowest = top[..., :1], top[..., -1:]
    if sampling.top_p < 1:
        held = ((top - highest) / temperature).softmax(-1).cumsum(-1)
        lowest = top.gather(-1, (held[..., :-1] < sampling.top_p).sum(-1, keepdim=True))
    return (logits - highest).div_(temperature).masked_fill_(logits < lowest, -math.inf)


def draw_noise(model: StyleVAR, seeds: Sequence[int], group_size: int) -> list[Tensor]:
    """For each scale, uniform noise for every code of every token: (B, G, n, vocab).

    Each pair has a generator of its own. Drawing beforehand lets a CUDA graph hold the whole loop.
    """
    device, noise = model.levels.device, []
    generators = [generator(seed, "tokens", device=device) for seed in seeds]
    for count in model.scales.counts:
        shape = (len(seeds), group_size, count, model.config.vocab_size)
        noise.append(torch.empty(shape, device=device))
        for row, source in zip(noise[-1], generators, strict=True):
            row.uniform_(generator=source)
    return noise


def pick(logits: Tensor, noise: Tensor, sampling: Sampling) -> Tensor:
    """Draw tokens by adding each code's Gumbel noise to its logit and taking the largest sum.

    Rounding, as from another batch size, then changes a draw only at a near tie of the two largest.
    """
    if sampling.temperature == 0:
        return logits.argmax(-1)
    return argmin(noise.log().neg_().log_().sub_(candidates(logits, sampling)))


@torch.no_grad()
def decode(
    model: StyleVAR,
    quantizer: Quantizer,
    conditions: Conditions,
    blend: Tensor,
    noise: list[Tensor],
    sampling: Sampling,
    progress: Progress | None = None,
) -> Pyramid:
    """Draw G pyramids for each pair, each scale given those before: tokens are (B, G, length)."""
    pairs, group_size = noise[0].shape[:2]
    layers = model.start_decoding(conditions, group_size)
    total, tokens, sums = quantizer.empty_sum(pairs, group_size), [], []
    for scale in range(len(model.scales)):
        target_input = quantizer.shrink(total, scale)
        logits = model.decode_scale(conditions, layers, scale, target_input, blend)
        tokens.append(pick(logits, noise[scale], sampling))
        sums.append(total := quantizer.add(total, tokens[-1], scale))
        if progress:
            progress(scale + 1, len(model.scales))
    return Pyramid(torch.cat(tokens, -1), sums)
