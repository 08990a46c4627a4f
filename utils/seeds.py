"""Random draws that depend on a name or a counter, never on what was drawn before."""

import hashlib
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

_GLOBAL_GENERATORS = threading.RLock()


def derive_seed(*parts: object) -> int:
    """A 63-bit number that depends only on `parts`, on every machine and in every version."""
    text = "\0".join(map(str, parts)).encode(errors="surrogateescape")
    return int.from_bytes(hashlib.sha256(text).digest()[:8], "big") >> 1


def generator(*parts: object, device: torch.device | str = "cpu") -> torch.Generator:
    """A generator seeded by `parts`."""
    return torch.Generator(device).manual_seed(derive_seed(*parts))


@contextmanager
def seeded_globally(seed: int, device: torch.device) -> Iterator[None]:
    """For a user's code: seed PyTorch's, NumPy's and Python's generators, and put them back after.

    All threads share those, so only one thread at a time may be inside.
    """
    with _GLOBAL_GENERATORS, torch.random.fork_rng([device] if device.type == "cuda" else []):
        pythons, numpys = random.getstate(), np.random.get_state()
        torch.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)
        try:
            yield
        finally:
            random.setstate(pythons)
            np.random.set_state(numpys)
