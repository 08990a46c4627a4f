"""Labelled images in folders laid out as `domain/class/image`."""

import random
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from stylevar.utils.data.augment import Augment
from stylevar.utils.decoding import open_image
from stylevar.utils.errors import require
from stylevar.utils.listing import find_images


class Labelled(NamedTuple):
    name: str  # its path from the root, which decides whether it is held out
    path: Path
    domain: str
    label: int


@dataclass
class Domains:
    """Every domain has every class. Labels index `classes`."""

    classes: list[str]
    items: dict[str, list[Labelled]]


def find_domains(root: Path) -> Domains:
    found = {}
    for path in find_images(root):
        # macOS decomposes accents, which must not make two classes of one.
        name = unicodedata.normalize("NFC", path.relative_to(root).as_posix())
        require(name.count("/") > 1, f"{path}: is not laid out as domain/class/image under {root}")
        found[path] = name, *name.split("/")[:2]
    domains, classes = (sorted({parts[place] for parts in found.values()}) for place in (1, 2))
    require(
        min(len(domains), len(classes)) > 1,
        f"{root}: needs two domains and two classes, laid out as domain/class/image; it has the "
        f"domains {domains} and the classes {classes}",
    )
    items: dict[str, list[Labelled]] = {domain: [] for domain in domains}
    labels = {name: label for label, name in enumerate(classes)}
    for path, (name, domain, kind) in found.items():
        items[domain].append(Labelled(name, path, domain, labels[kind]))
    for domain, own in items.items():
        missing = sorted(set(classes) - {classes[item.label] for item in own})
        require(not missing, f"{root / domain}: has no images of {', '.join(missing)}")
    return Domains(classes, items)


@dataclass
class LabelledSet:
    """Images with their labels."""

    items: list[Labelled]
    size: int
    augment: Augment

    def __post_init__(self) -> None:
        self.names = [item.name for item in self.items]
        self.files = [item.path for item in self.items]

    def load(self, index: int, seed: int) -> tuple[Tensor, int]:
        item = self.items[index]
        return self.augment.apply(open_image(item.path), self.size, random.Random(seed)), item.label
