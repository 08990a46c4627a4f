"""Batches whose items and random draws follow from the step number alone."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import torch

from stylevar.utils.distributed import World
from stylevar.utils.errors import InputError, require
from stylevar.utils.seeds import derive_seed, generator

Sample = TypeVar("Sample", covariant=True)


class Dataset(Protocol[Sample]):
    """Named items. Loading one depends only on its index and a seed."""

    @property
    def names(self) -> Sequence[str]: ...

    @property
    def files(self) -> Sequence[Path]: ...

    def load(self, index: int, seed: int) -> Sample:
        """Raise `InputError`, naming the file, if the item cannot be read."""


class SharedFileError(InputError):
    """A file cannot be read that any item may draw, so it costs `items` items in each pass."""

    def __init__(self, message: str, items: float) -> None:
        super().__init__(message)
        self.items = items


class Unreadable:
    """The failures among a run's `count` items. Each is reported once; too many stop the run."""

    def __init__(self, count: int, max_share: float) -> None:
        self.count, self.max_share = count, max_share
        self.problems: set[str] = set()
        self.lost: dict[str, float] = {}  # how many items each failure costs

    def add(self, problem: str, key: str, items: float, world: World) -> None:
        if problem not in self.problems:
            world.say(f"skipping {problem}")
        self.problems.add(problem)
        self.lost[key] = items
        total = sum(self.lost.values())
        require(
            total <= min(max(self.max_share * self.count, 1), self.count - 1),
            f"{total:.0f} of {self.count} items are unreadable, which is more than "
            f"max_unreadable ({self.max_share}) allows; the last was {problem}",
        )


class Loader(Generic[Sample]):
    """Loads this process's share of each batch, in threads: Pillow decodes without the GIL.

    An unreadable item is left out of its batch, and nothing takes its place.
    """

    def __init__(
        self,
        dataset: Dataset[Sample],
        world: World,
        workers: int,
        unreadable: Unreadable | None = None,
    ) -> None:
        self.dataset, self.world, self.workers = dataset, world, workers
        self.unreadable = unreadable or Unreadable(len(dataset.names), 0)

    def shuffled(self, batch_size: int, seed: int, first_step: int) -> Iterator[list[Sample]]:
        """Endless batches, in a new order each epoch, from the zero-based `first_step` on."""
        count = len(self.dataset.names)

        def draw(position: int) -> tuple[int, int]:
            epoch, place = divmod(position, count)
            return _order(count, seed, epoch)[place], derive_seed(seed, position)

        starts = itertools.count(first_step * batch_size, batch_size)
        return self.load([draw(start + i) for i in range(batch_size)] for start in starts)

    def fixed(self, batch_size: int, limit: int) -> Iterator[list[Sample]]:
        """One pass over at most `limit` items: the same ones, with the same seeds, every time."""
        names = self.dataset.names
        draws = sorted(enumerate(map(derive_seed, names)), key=lambda draw: draw[1])[:limit]
        size = batch_size * self.world.size
        return self.load(draws[start : start + size] for start in range(0, len(draws), size))

    def load(self, batches: Iterator[list[tuple[int, int]]]) -> Iterator[list[Sample]]:
        """Batches of the items with these indices and seeds."""
        with ThreadPoolExecutor(self.workers) as pool:
            shares = (draws[self.world.rank :: self.world.size] for draws in batches)
            started = (
                [(i, pool.submit(self.dataset.load, i, seed)) for i, seed in s] for s in shares
            )
            for current, _ahead in itertools.pairwise(itertools.chain(started, [[]])):
                yield self._collect(current)

    def _collect(self, futures: list[tuple[int, Future[Sample]]]) -> list[Sample]:
        samples, problems = [], []
        for index, future in futures:
            try:
                samples.append(future.result())
            except SharedFileError as error:
                problems.append((str(error), str(error), error.items))
            except InputError as error:
                problems.append((str(error), f"{self.dataset.names[index]}: {error}", 1))
        for problem in itertools.chain(*self.world.gather(problems)):
            self.unreadable.add(*problem, self.world)
        return samples


@functools.lru_cache(maxsize=2)
def _order(count: int, seed: int, epoch: int) -> list[int]:
    return torch.randperm(count, generator=generator(seed, "epoch", epoch)).tolist()
