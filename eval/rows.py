"""The rows of a table: methods, other systems' images, and controls that do next to nothing."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from stylevar.eval.benchmarks import Item
from stylevar.models.baselines.matching import match_histogram
from stylevar.models.methods.base import Method
from stylevar.models.options import Controls
from stylevar.models.upscaler.finishing import Finisher, photograph_share
from stylevar.utils.checkpoint import fingerprint
from stylevar.utils.decoding import open_image
from stylevar.utils.errors import require
from stylevar.utils.files import file_stamp
from stylevar.utils.images import load_square, to_image
from stylevar.utils.listing import IMAGE_SUFFIXES, RESULT_NAME, find_files, pair_name
from stylevar.utils.seeds import derive_seed

UNCHANGED, HISTOGRAM = "Unchanged content", "Histogram matching"
CONTROLS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    HISTOGRAM: match_histogram,
    "Pixel blend": lambda content, style: content.lerp(style, 0.4),
    UNCHANGED: lambda content, _: content,
}


class Row(Protocol):
    label: str
    identity: dict[str, Any]

    def stamp(self, item: Item) -> object:
        """Whatever, beside the item's own files and `identity`, decides its output."""

    def output(self, item: Item, images: dict[str, Tensor]) -> tuple[Tensor, float | None]:
        """The picture for an item, the size of its images, and the seconds that it took."""


class MethodRow:
    """It paints items one at a time, so that no score depends on its batch."""

    def __init__(
        self,
        method: Method[Any, Any],
        controls: Controls,
        seed: int,
        bilinear: bool,
        finisher: Finisher | None = None,
    ) -> None:
        self.method, self.controls, self.seed, self.bilinear = method, controls, seed, bilinear
        self.label, self.identity, self.warm = method.label, method.identity(), False
        self.finisher = finisher
        if finisher:
            self.identity |= {"upscaler": fingerprint(finisher.network.state_dict())}

    def stamp(self, item: Item) -> object:
        return self.controls, self.seed

    def output(self, item: Item, images: dict[str, Tensor]) -> tuple[Tensor, float | None]:
        method, size = self.method, images["content"].shape[-1]
        own = item.load(method.size, self.bilinear) if method.fixed_size else images
        inputs = [own[role][None].to(method.device) for role in ("content", "style")]
        if self.finisher:  # the style keeps its shape, as it does in `stylevar stylize`
            inputs.append(self.finisher.content_pixels(to_image(images["content"])))
            inputs.append(self.finisher.style_pixels(open_image(item.style)))
        seed = derive_seed(self.seed, item.name)
        if not self.warm:
            self._paint(inputs, seed)
            self.warm = True
        start = time.perf_counter()
        picture = self._paint(inputs, seed)
        seconds = time.perf_counter() - start
        if picture.shape[1:] != (size, size):
            picture = F.interpolate(picture[None], size, mode="bicubic", antialias=True)[0]
        return picture, seconds

    def _paint(self, inputs: list[Tensor], seed: int) -> Tensor:
        picture = self.method.transfer(inputs[0], inputs[1], seed, self.controls)
        if finisher := self.finisher:
            content, style = map(finisher.describe, inputs[2:])
            picture = finisher.redraw(picture, content, [style], [1.0], self.controls.strength)
            picture = picture.lerp(content[0][0], photograph_share(self.controls.strength))
        return picture.cpu()  # which waits for the device


class FolderRow:
    """Another system's outputs, at any depth, named for the items or for their two images."""

    def __init__(self, folder: Path, items: Iterable[Item]) -> None:
        self.label, self.identity = folder.resolve().name, {"folder": str(folder)}
        by_name = defaultdict(list)
        for path in find_files(folder, IMAGE_SUFFIXES):
            stylized = RESULT_NAME.fullmatch(path.name)
            by_name[stylized["pair"] if stylized else path.stem].append(path)
        found = {
            item: next((by_name[name] for name in _names(item) if name in by_name), [])
            for item in items
        }
        missing = sorted(Path(item.name).name for item, paths in found.items() if not paths)
        require(
            not missing,
            f"{folder}: lacks {len(missing)} images, such as {''.join(missing[:1])}.png; "
            "items.csv lists them all",
        )
        owners: dict[Path, Item] = {}
        for item, (path, *twins) in found.items():
            require(not twins, f"{path}: is for the same item as {''.join(map(str, twins[:1]))}")
            other = owners.setdefault(path, item)
            require(other == item, f"{path}: could be for {other.name} or for {item.name}")
        self.paths = {item: path for path, item in owners.items()}

    def stamp(self, item: Item) -> object:
        return file_stamp(self.paths[item])

    def output(self, item: Item, images: dict[str, Tensor]) -> tuple[Tensor, float | None]:
        return load_square(self.paths[item], images["content"].shape[-1]), None


def _names(item: Item) -> list[str]:
    joined = [f"{item.content.stem}{joint}{item.style.stem}" for joint in ("_stylized_", "_", "-")]
    return [Path(item.name).name, pair_name(item.content, item.style), *joined]


class ControlRow:
    """Shows what each metric gives for doing nothing, or for copying the style's pixels."""

    def __init__(self, label: str) -> None:
        self.label, self.identity = label, {"control": label}

    def stamp(self, item: Item) -> object:
        return None

    @torch.no_grad()
    def output(self, item: Item, images: dict[str, Tensor]) -> tuple[Tensor, float | None]:
        return CONTROLS[self.label](images["content"][None], images["style"][None])[0], None
