"""Sorting and searching along the last axis. On the CPU, NumPy's vector code is much faster."""

import numpy as np
import torch
from torch import Tensor


def sort_order(values: Tensor) -> Tensor:
    """The positions in rising order of value. Ties keep their order of position."""
    if not _suits_numpy(values):
        return values.argsort(stable=True)
    # Only NumPy's unstable sort is fast, so each key holds a value's bits and then its position.
    bits = (values.detach() + 0.0).contiguous().numpy().view(np.int32)  # adding 0 turns -0 into 0
    bits ^= (bits >> 31) & 0x7FFFFFFF  # negative floats now order as their integers do
    keys = bits.astype(np.int64)
    keys <<= 32
    keys |= np.arange(keys.shape[-1])
    keys.sort()
    keys &= 0xFFFFFFFF
    return torch.from_numpy(keys)


def sorted_values(values: Tensor) -> Tensor:
    if values.requires_grad or not _suits_numpy(values):
        return values.gather(-1, sort_order(values))
    return torch.from_numpy(np.sort(values.contiguous().numpy()))


def largest(values: Tensor, count: int) -> Tensor:
    """The `count` largest values, in falling order."""
    if not _suits_numpy(values):
        return values.topk(count).values
    return sorted_values(values)[..., -count:].flip(-1)


def argmin(values: Tensor) -> Tensor:
    """The position of the first least value."""
    if not _suits_numpy(values):
        return values.argmin(-1)
    return torch.from_numpy(values.detach().numpy().argmin(-1))


def _suits_numpy(values: Tensor) -> bool:
    return values.device.type == "cpu" and values.dtype == torch.float32
