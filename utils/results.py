"""The mark in a stylized picture's metadata, which says what it was made from."""

import re
from pathlib import Path
from typing import NamedTuple

from PIL import Image


class Mark(NamedTuple):
    """Digests, which tell nothing about the images to someone who does not have them."""

    content: str  # the photograph's origin
    styles: str  # a digest of the styles' origins
    recipe: str  # of everything that decides the picture

    def __str__(self) -> str:
        return " ".join(["stylevar", *self])


def read_mark(path: Path) -> Mark | None:
    try:
        with Image.open(path) as image:
            comment = image.info.get("comment", "")
    except (OSError, ValueError, Image.DecompressionBombError):
        return None
    text = comment.decode("latin-1") if isinstance(comment, bytes) else comment
    found = re.fullmatch(r"stylevar (\w+) (\w+) (\w+)", text)
    return Mark(*found.groups()) if found else None
