"""The pyramid of square token maps, laid end to end in one sequence."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from stylevar.utils.errors import require

PAPER_SCALES = (1, 2, 3, 4, 5, 6, 8, 10, 13, 16)
PAPER_BLEND_WEIGHTS = (0.2, 0.3, 0.4, 0.4, 0.5, 0.5, 0.6, 0.6, 0.7, 0.8)


class Scales:
    """Where each map lies in the sequence. `spans[k]` slices out the tokens of scale k."""

    def __init__(self, sides: Sequence[int]) -> None:
        rising = len(sides) > 1 and sides[0] == 1 and list(sides) == sorted(sides)
        require(rising, f"scales must start at 1 and rise, not {list(sides)}")
        self.sides = tuple(sides)
        self.counts = [side * side for side in sides]
        ends = accumulate(self.counts)
        self.spans = [slice(end - n, end) for end, n in zip(ends, self.counts, strict=True)]
        self.length = sum(self.counts)

    def __len__(self) -> int:
        return len(self.sides)

    def levels(self) -> Tensor:
        """The scale of each token, (length,). Made on the CPU even under a meta device."""
        return torch.tensor([k for k, n in enumerate(self.counts) for _ in range(n)], device="cpu")
