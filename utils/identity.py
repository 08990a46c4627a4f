"""The one way to know a file: by all its bytes, wherever it is kept and whatever its name."""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from PIL.PngImagePlugin import PngInfo

DIGITS = 16

_ORIGIN_KEY = "stylevar-origin"  # the PNG text in which a derived image names its source
_END = 4096
_COMPRESSED = (b"\x89PNG", b"\xff\xd8\xff", b"RIFF")


class Identity(NamedTuple):
    """Digests of a file, and of the image that it was derived from, or else its own again.

    Checkpoints of 0.2.0 know a large compressed image by its two ends. The last two fields hold
    those digests, and serve only to read such records.
    """

    own: str = ""
    origin: str = ""
    ends: str = ""
    origin_ends: str = ""

    def as_origin(self) -> PngInfo:
        """The text that marks a PNG as derived from this image."""
        text = PngInfo()
        text.add_text(_ORIGIN_KEY, self.origin_ends + self.origin)
        return text


def identify_bytes(data: bytes) -> Identity:
    own = ends = _digest(len(data), data)
    if data.startswith(_COMPRESSED) and len(data) > 8 * _END:
        ends = _digest(len(data), data[:_END] + data[-_END:])
    named = _named_origin(data[:_END]) or ends + own
    return Identity(own, named[-DIGITS:], ends, named[:DIGITS])


def glance(path: Path) -> str:
    """A digest that is quick to take. Images of one origin share it, and so may a few others."""
    try:
        with path.open("rb", buffering=0) as file:
            head, size = file.read(_END), file.seek(0, os.SEEK_END)
    except OSError:
        return str(path)
    return _named_origin(head)[:DIGITS] or _digest(size, head)


def identify(path: Path) -> Identity:
    """A file that cannot be read has an empty identity. Loading it is what reports that."""
    try:
        return identify_bytes(path.read_bytes())
    except OSError:
        return Identity()


def file_digest(path: Path) -> str:
    """SHA-256, for a file that is no image and may be larger than the memory."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(texts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="surrogateescape")).hexdigest()[:DIGITS]


def _named_origin(head: bytes) -> str:
    mark = re.search(_ORIGIN_KEY.encode() + rb"\0((?:[0-9a-f]{%d}){1,2})" % DIGITS, head)
    return mark[1].decode() if mark else ""


def _digest(size: int, data: bytes) -> str:
    found = hashlib.sha256(b"%d " % size)
    found.update(data)
    return found.hexdigest()[:DIGITS]
