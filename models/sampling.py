"""The one decoding loop, for single images, batches and GRPO's groups."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from stylevar.models.options import check_sampling
from stylevar.models.stylevar import Conditions, StyleVAR
from stylevar.models.tokenizer.quantizer import Pyramid, Quantizer
from stylevar.utils.seeds import generator

Picker = Callable[[Tensor], Tensor]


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


def candidates(logits: Tensor, sampling: Sampling) -> tuple[Tensor, Tensor]:
    """The top k logits, with those beyond the top p at minus infinity, and their codes."""
    vocab_size = logits.shape[-1]
    values, codes = logits.topk(min(sampling.top_k or vocab_size, vocab_size))
    values = (values - values[..., :1]) / max(sampling.temperature, 1e-20)
    if sampling.top_p < 1:
        probabilities = values.softmax(-1)
        before = probabilities.cumsum(-1) - probabilities
        values = values.masked_fill(before >= sampling.top_p, -math.inf)
    return values, codes


def random_picker(seeds: Sequence[int], sampling: Sampling, device: torch.device) -> Picker:
    """Draws tokens from logits, (B, ..., vocab), with one generator for each of the B pairs.

    It adds Gumbel noise that belongs to each code and takes the largest sum. Rounding, as from
    another batch size, then changes a draw only at a near tie between the two largest.
    """
    generators = [generator(seed, "tokens", device=device) for seed in seeds]

    def pick(logits: Tensor) -> Tensor:
        if sampling.temperature == 0:
            return logits.argmax(-1)
        values, codes = candidates(logits, sampling)
        uniform = torch.empty_like(logits)
        for row, source in zip(uniform, generators, strict=True):
            row.uniform_(generator=source)
        noisy = values - uniform.gather(-1, codes).log_().neg_().log_()
        return codes.gather(-1, noisy.argmax(-1, keepdim=True)).squeeze(-1)

    return pick


@torch.no_grad()
def decode(
    model: StyleVAR,
    quantizer: Quantizer,
    conditions: Conditions,
    blend: Tensor,
    pick: Picker,
    group_size: int = 1,
) -> Pyramid:
    """Generate `group_size` pyramids for each pair, scale by scale: tokens are (B, G, length)."""
    layers = model.start_decoding(conditions, group_size)

    def choose(scale: int, total: Tensor) -> Tensor:
        target_input = quantizer.shrink(total, scale)
        return pick(model.decode_scale(conditions, layers, scale, target_input, blend))

    return quantizer.build(choose, (len(conditions.base), group_size))
