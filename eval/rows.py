"""The rows of a table: methods, other systems' images, and the unchanged content."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Protocol

import torch.nn.functional as F
from torch import Tensor

from stylevar.eval.benchmarks import Item
from stylevar.models.methods.base import Method
from stylevar.models.methods.stylevar import StyleVARMethod
from stylevar.models.options import Controls
from stylevar.utils.errors import require
from stylevar.utils.files import file_stamp
from stylevar.utils.images import find_images, load_square
from stylevar.utils.seeds import derive_seed

CONTROL = "Unchanged content"


class Row(Protocol):
    label: str
    identity: dict[str, Any]

    def stamp(self, item: Item) -> object:
        """Whatever, beside the item's own files and `identity`, decides its output."""

    def output(self, item: Item, images: dict[str, Tensor]) -> tuple[Tensor, float | None]:
        """The picture for an item, the size of its images, and the seconds that it took."""


class MethodRow:
    """A method. It paints items one at a time, so that no score depends on its batch."""

    def __init__(
        self, method: Method[Any, Any], controls: Controls, seed: int, bilinear: bool
    ) -> None:
        self.method, self.controls, self.seed, self.bilinear = method, controls, seed, bilinear
        self.label, self.identity, self.warm = method.label, method.identity(), False

    def stamp(self, item: Item) -> object:
        return self.controls, self.seed

    def output(self, item: Item, images: dict[str, Tensor]) -> tuple[Tensor, float | None]:
        method, size = self.method, images["content"].shape[-1]
        if isinstance(method, StyleVARMethod) and method.size != size:
            images = item.load(method.size, self.bilinear)
        content, style = (images[role][None].to(method.device) for role in ("content", "style"))
        seed = derive_seed(self.seed, item.name)
        if not self.warm:
            method.transfer(content, style, seed, self.controls).cpu()
            self.warm = True
        start = time.perf_counter()
        picture = method.transfer(content, style, seed, self.controls).cpu()  # waits for the device
        seconds = time.perf_counter() - start
        if picture.shape[-1] != size:
            picture = F.interpolate(picture[None], size, mode="bicubic", antialias=True)[0]
        return picture, seconds


class FolderRow:
    """Another system's outputs, at any depth, each named `<item>.<suffix>`."""

    def __init__(self, folder: Path, items: Iterable[Item]) -> None:
        self.label, self.identity = folder.resolve().name, {"folder": str(folder)}
        self.paths: dict[str, Path] = {}
        wanted = {Path(item.name).name for item in items}
        for path in find_images(folder):
            if path.stem in wanted:
                twin = self.paths.setdefault(path.stem, path)
                require(twin == path, f"{path}: is for the same item as {twin}")
        missing = sorted(wanted - self.paths.keys())
        require(
            not missing,
            f"{folder}: lacks {len(missing)} images, such as {''.join(missing[:1])}.png; "
            "items.csv lists them all",
        )

    def stamp(self, item: Item) -> object:
        return file_stamp(self.paths[Path(item.name).name])

    def output(self, item: Item, images: dict[str, Tensor]) -> tuple[Tensor, float | None]:
        return load_square(self.paths[Path(item.name).name], images["content"].shape[-1]), None


class Unchanged:
    """The control, which shows what each metric gives for doing nothing."""

    def __init__(self) -> None:
        self.label, self.identity = CONTROL, {"control": True}

    def stamp(self, item: Item) -> object:
        return None

    def output(self, item: Item, images: dict[str, Tensor]) -> tuple[Tensor, float | None]:
        return images["content"], None
