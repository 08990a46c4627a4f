"""Choosing where to compute and at what precision."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from stylevar.utils.config import Hardware
from stylevar.utils.errors import InputError, notice, require


def pick_device(name: str = "auto") -> torch.device:
    """Resolve `auto` to CUDA, then MPS, then the CPU; check that any other name exists."""
    counts = {
        "cuda": torch.cuda.device_count() if torch.cuda.is_available() else 0,
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }
    if name == "auto":
        name = next(kind for kind, count in counts.items() if count)
        if problem := unusable_card():
            notice(problem)
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(f"device must be auto, cpu, mps, cuda or cuda:N, not {name!r}") from error
    present = (device.index or 0) < counts.get(device.type, 0)
    if not present:
        problem = unusable_card() if device.type == "cuda" else ""
        raise InputError(f"device {name!r} is not available: {problem or 'this machine has none'}")
    return device


def pick_dtype(name: str, device: torch.device) -> torch.dtype:
    """Resolve `auto` to bfloat16 where the hardware computes in it, and float32 elsewhere."""
    if name == "auto":
        return torch.bfloat16 if _has_bfloat16(device) else torch.float32
    dtypes = {"float32": torch.float32, "bfloat16": torch.bfloat16}
    require(name in dtypes, f"dtype must be auto, float32 or bfloat16, not {name!r}")
    return dtypes[name]


def resolve(hardware: Hardware) -> tuple[torch.device, torch.dtype]:
    device = pick_device(hardware.device)
    return device, pick_dtype(hardware.dtype, device)


def describe(device: torch.device, dtype: torch.dtype) -> str:
    """Such as `NVIDIA GeForce RTX 4090 in bfloat16`."""
    return f"{device_name(device)} in {str(dtype).removeprefix('torch.')}"


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    threads = torch.get_num_threads()
    return f"{threads} CPU thread{'s' * (threads > 1)}" if device.type == "cpu" else device.type


def mixed_precision(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """A context that runs float32 layers in `dtype`. With float32 it turns autocast off."""
    return torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)


@contextmanager
def true_float32() -> Iterator[None]:
    """Keep cuDNN from TF32, its default for convolutions, which would change some tokens."""
    before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before


def unusable_card() -> str:
    """Why PyTorch cannot use this machine's NVIDIA card and what to do, if there is such a card."""
    tool = shutil.which("nvidia-smi")
    if (
        torch.cuda.is_available()
        or not tool
        or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    ):
        return ""
    query = [tool, "--query-gpu=name,driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, errors="replace")
    if answer.returncode:
        return "NVIDIA's driver is installed but does not answer; run nvidia-smi to see why"
    card, _, driver = answer.stdout.partition("\n")[0].rpartition(", ")
    where = "from https://pytorch.org/get-started/locally/"
    if torch.version.cuda is None:
        return f"this PyTorch has no CUDA, so the {card} is idle; install a CUDA build {where}"
    return (
        f"this PyTorch, for CUDA {torch.version.cuda}, cannot use the {card} with driver {driver}; "
        f"update the driver, or install a build for an older CUDA {where}"
    )


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    # PyTorch also accepts bfloat16 on older processors, but emulates it slower than float32.
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
