"""Knowing images and data sets by their bytes, wherever they are kept and whatever their names."""

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

ORIGIN_KEY = "stylevar-origin"  # the PNG text in which `prepare` names a resized image's source
_END = 4096
_COMPRESSED = (b"\x89PNG", b"\xff\xd8\xff", b"RIFF")
_DIGITS = 16


class Identity(NamedTuple):
    own: str
    origin: str  # that of the image that this one is a prepared copy of, or else its own


def identify_stream(file: BinaryIO) -> Identity:
    """Any edit to a compressed image changes its size or its ends, so only those are read."""
    size, _, head = file.seek(0, os.SEEK_END), file.seek(0), file.read(_END)
    if head.startswith(_COMPRESSED) and size > 8 * _END:
        file.seek(-_END, os.SEEK_END)
    own = hashlib.sha256(b"%d " % size + head + file.read()).hexdigest()[:_DIGITS]
    named = re.search(ORIGIN_KEY.encode() + rb"\0([0-9a-f]{%d})" % _DIGITS, head)
    return Identity(own, named[1].decode() if named else own)


def identify(path: Path) -> Identity:
    """A file that cannot be read has an empty identity. Loading it is what reports that."""
    try:
        with path.open("rb", buffering=0) as file:
            return identify_stream(file)
    except OSError:
        return Identity("", "")


def identify_all(paths: Iterable[Path]) -> dict[Path, Identity]:
    """In threads, because a network drive answers each file slowly."""
    unique = list(dict.fromkeys(paths))
    chunks = (unique[start : start + 1024] for start in range(0, len(unique), 1024))
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda chunk: list(map(identify, chunk)), chunks)
        return dict(zip(unique, chain.from_iterable(found), strict=True))


def digest(texts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="surrogateescape")).hexdigest()[:_DIGITS]


def pack(digests: Iterable[str]) -> str:
    """A set of digests as one string, which a checkpoint stores compactly."""
    return "".join(sorted(set(digests)))


def unpack(splits: Sequence[dict[str, Any]], key: str) -> set[str]:
    """All the digests that the stages of a model's training recorded under `key`."""
    packed = "".join(split.get(key, "") for split in splits)
    return {packed[start : start + _DIGITS] for start in range(0, len(packed), _DIGITS)}


def merged(*histories: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """The stages of several training histories, each once."""
    stages = list(chain(*histories))
    return [stage for place, stage in enumerate(stages) if stage not in stages[:place]]
