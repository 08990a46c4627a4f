"""A fixed sample of a run's training images, on which a network's filters are balanced."""

from collections.abc import Sequence

import torch
from torch import Tensor

from stylevar.train.trainer import RunConfig
from stylevar.utils.data.datasets import Batch, Example, PairSet
from stylevar.utils.data.loader import Loader, Unreadable
from stylevar.utils.distributed import World

_PAIRS = 48


def calibration_images(pairs: PairSet, config: RunConfig, device: torch.device) -> list[Tensor]:
    """Batches of contents and styles. Every process gets the same."""
    unreadable = Unreadable(len(pairs.names), config.max_unreadable)
    loader = Loader(pairs, World(device), config.workers, unreadable)
    return [both_images(examples, device) for examples in loader.fixed(4, _PAIRS) if examples]


def both_images(examples: Sequence[Example], device: torch.device) -> Tensor:
    batch = Batch.stack(examples, device)
    return torch.cat([batch.content, batch.style])
