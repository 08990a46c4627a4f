"""The processes of one `torchrun` job. A plain run is a world of one."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
import torch.distributed as dist
from tqdm import tqdm

from stylevar.utils.device import pick_device

T = TypeVar("T")


@dataclass(frozen=True)
class World:
    """This process's place among those that train together."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Whether this is the process that writes files and reports progress."""
        return self.rank == 0

    def say(self, message: str) -> None:
        """Print once for all processes, above any progress bar."""
        if self.is_main:
            tqdm.write(message)

    def gather(self, value: T) -> list[T]:
        """Every process's `value`, in order of rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def whole_batch(self, share: list[T]) -> list[T]:
        """Every process's share of a batch, in the order that a single process would have it."""
        by_place = itertools.zip_longest(*self.gather(share))
        return [item for items in by_place for item in items if item is not None]


@contextmanager
def join_world(device_name: str) -> Iterator[World]:
    """Pick this process's device and, under `torchrun`, connect to the others."""
    device = pick_device(device_name)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield World(device)
        return
    if device.type == "cuda":
        device = pick_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield World(device, dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()
