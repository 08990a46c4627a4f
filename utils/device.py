"""Choosing where to compute and at what precision."""

import ctypes
import platform

import torch

from stylevar.utils.errors import InputError, require


def pick_device(name: str = "auto") -> torch.device:
    """Resolve `auto` to CUDA, then MPS, then the CPU; check that any other name exists."""
    counts = {
        "cuda": torch.cuda.device_count() if torch.cuda.is_available() else 0,
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }
    if name == "auto":
        name = next(kind for kind, count in counts.items() if count)
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(f"device must be auto, cpu, mps, cuda or cuda:N, not {name!r}") from error
    present = (device.index or 0) < counts.get(device.type, 0)
    require(present, f"device {name!r} is not available on this machine")
    return device


def pick_dtype(name: str, device: torch.device) -> torch.dtype:
    """Resolve `auto` to bfloat16 where the hardware computes in it, and float32 elsewhere."""
    if name == "auto":
        return torch.bfloat16 if _has_bfloat16(device) else torch.float32
    dtypes = {"float32": torch.float32, "bfloat16": torch.bfloat16}
    require(name in dtypes, f"dtype must be auto, float32 or bfloat16, not {name!r}")
    return dtypes[name]


def device_name(device: torch.device) -> str:
    """The hardware, to go with a timing."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{torch.get_num_threads()} CPU threads" if device.type == "cpu" else device.type


def mixed_precision(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """A context that runs float32 layers in `dtype`. With float32 it turns autocast off."""
    return torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)


def keep_freed_memory(all_of_it: bool = False) -> None:
    """Have glibc keep up to 512 MB of freed memory for reuse, or all of it, as suits training.

    Otherwise every large activation on the CPU is mapped and zeroed afresh, which takes a
    sizeable share of the time.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, -1 if all_of_it else 2**29)
        libc.mallopt(mmap_threshold, 2**27)


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    # PyTorch also accepts bfloat16 on older processors, but emulates it slower than float32.
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
