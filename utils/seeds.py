"""Random draws that depend on a name or a counter, never on what was drawn before."""

import hashlib

import torch


def derive_seed(*parts: object) -> int:
    """A 63-bit number that depends only on `parts`, on every machine and in every version."""
    text = "\0".join(map(str, parts)).encode(errors="surrogateescape")
    return int.from_bytes(hashlib.sha256(text).digest()[:8], "big") >> 1


def generator(*parts: object, device: torch.device | str = "cpu") -> torch.Generator:
    """A generator seeded by `parts`."""
    return torch.Generator(device).manual_seed(derive_seed(*parts))
