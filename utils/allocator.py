"""Tuning how memory is managed. It affects the whole process, so only commands do it."""

import atexit
import ctypes
import gc
import platform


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


def collect_garbage_seldom() -> None:
    """PyTorch's import makes a million objects, which Python would search again and again.

    It would do so once more on exit, when there is nothing left to gain.
    """
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
