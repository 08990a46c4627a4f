"""Using each batch several times, where preparing one costs about as much as a step."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, TypeVar

from stylevar.train.trainer import RunConfig
from stylevar.utils.data.datasets import Example
from stylevar.utils.data.loader import Loader

Prepared = TypeVar("Prepared")

_SPAN = 32


class Echoes(Generic[Prepared]):
    """Repeats each span of batches `count` times, and calls `prepare` only the first time."""

    def __init__(self, count: int, prepare: Callable[[Sequence[Example]], Prepared]) -> None:
        self.count, self.prepare = count, prepare
        self.kept: dict[tuple[int, ...], Prepared] = {}

    def batches(
        self, loader: Loader[Example], config: RunConfig, first_step: int
    ) -> Iterator[list[Example]]:
        span = _SPAN if self.count > 1 else 1
        spans, skipped = divmod(first_step, span * self.count)
        fresh = loader.shuffled(config.batch_size, config.seed, spans * span)
        while True:
            self.kept.clear()
            yield from (list(itertools.islice(fresh, span)) * self.count)[skipped:]
            skipped = 0

    def prepared(self, examples: Sequence[Example]) -> Prepared:
        seeds = tuple(example.seed for example in examples)
        if seeds not in self.kept:
            self.kept[seeds] = self.prepare(examples)
        return self.kept[seeds]

    def round(self, step: int) -> int:
        """How often the batch of `step`, counted from 1, has come before."""
        return (step - 1) // _SPAN % self.count
