"""One item of a benchmark, and its files as they were read."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from PIL import Image
from torch import Tensor

from stylevar.utils.decoding import open_image
from stylevar.utils.errors import InputError
from stylevar.utils.identity import Identity, identify_bytes
from stylevar.utils.images import flatten, to_tensor


class Read(NamedTuple):
    """An image, and the identity of the very bytes that it was decoded from."""

    image: Image.Image
    identity: Identity

    @classmethod
    def of(cls, path: Path) -> "Read":
        try:
            data = path.read_bytes()
        except OSError as error:
            raise InputError(f"{path}: cannot be read: {error.strerror}") from error
        return cls(open_image(io.BytesIO(data), path), identify_bytes(data))


@dataclass(frozen=True)
class Item:
    name: str
    content: Path
    style: Path
    target: Path | None = None
    folder: tuple[str, ...] = ()  # where the item lies within a data set of nested folders

    def read(self, bilinear: bool) -> "Files":
        paths = {"content": self.content, "style": self.style, "target": self.target}
        return Files(self, {role: Read.of(path) for role, path in paths.items() if path}, bilinear)


class Files(NamedTuple):
    item: Item
    by_role: dict[str, Read]
    bilinear: bool  # resize as the paper's evaluation does, and not as training does

    def at(self, size: int) -> dict[str, Tensor]:
        """Each role's image, (3, size, size). The content stands in for a missing target."""
        resampling = Image.Resampling.BILINEAR if self.bilinear else Image.Resampling.LANCZOS
        images = {
            role: to_tensor(flatten(image).resize((size, size), resampling))
            for role, (image, _) in self.by_role.items()
        }
        return {"target": images["content"]} | images

    def origin(self, role: str) -> str:
        return self.by_role[role].identity.origin
