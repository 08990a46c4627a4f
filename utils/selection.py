"""Searching the rows of a tensor. On the CPU, NumPy does it with vector instructions."""

import torch
from torch import Tensor


def argmin(rows: Tensor) -> Tensor:
    """The place of each float32 row's first least value."""
    if rows.device.type != "cpu":
        return rows.argmin(-1)
    return torch.from_numpy(rows.numpy().argmin(-1))
