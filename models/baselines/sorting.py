"""Sorting along the last axis. On the CPU, NumPy's vector sort is much faster than PyTorch's."""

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


def _suits_numpy(values: Tensor) -> bool:
    return values.device.type == "cpu" and values.dtype == torch.float32
