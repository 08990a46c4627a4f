"""The one rule that divides items between training and validation or evaluation."""

import unicodedata
from pathlib import Path
from typing import Generic, Literal, NamedTuple, TypeVar

from stylevar.utils.data.layouts import Triplet
from stylevar.utils.errors import notice, require
from stylevar.utils.listing import find_images
from stylevar.utils.seeds import derive_seed

Item = TypeVar("Item")
SplitBy = Literal["item", "content"]

LIST_FILES = ("train_files.txt", "val_files.txt")


class Split(NamedTuple, Generic[Item]):
    train: list[Item]
    held_out: list[Item]


def is_held_out(name: str, fraction: float) -> bool:
    """Whether the item called `name` is among the `fraction` that is never trained on.

    The answer does not depend on the other items, and what is held out at one fraction is also
    held out at every larger one. Names are normalised because macOS decomposes accents.
    """
    return derive_seed("split", unicodedata.normalize("NFC", name)) < fraction * 2**63


def split_images(folder: Path, fraction: float) -> Split[Path]:
    """Divide a plain folder of images by their files' stems."""
    split: Split[Path] = Split([], [])
    for path in find_images(folder):
        split[is_held_out(path.stem, fraction)].append(path)
    require(any(split), f"{folder}: holds no images")
    return split


def split_triplets(
    root: Path, triplets: list[Triplet], fraction: float, by: SplitBy | None
) -> Split[Triplet]:
    """Divide the triplets found under `root` by their own names or their content images'.

    By item, the authors' two lists decide where they exist, and unlisted items are left out.
    With no choice, such lists decide too, and otherwise the content images do.
    """
    lists = None if by == "content" else _read_lists(root)
    if lists and by is None:
        notice(f"{root}: {' and '.join(LIST_FILES)} decide the split; see --split_by")
    split: Split[Triplet] = Split([], [])
    for triplet in triplets:
        if lists:
            names = {triplet.name, triplet.target.name}
            if names & lists.held_out_names:
                split.held_out.append(triplet)
            elif names & lists.train_names:
                split.train.append(triplet)
        else:
            # In a folder per item every content image has the same name and belongs to one item.
            shared = by != "item" and triplet.content.stem != "content"
            key = triplet.content.stem if shared else triplet.name
            split[is_held_out(key, fraction)].append(triplet)
    require(any(split), f"{root}: {' and '.join(LIST_FILES)} name none of its items")
    return split


class _Lists(NamedTuple):
    train_names: set[str]
    held_out_names: set[str]


def _read_lists(root: Path) -> _Lists | None:
    # The authors' ImagePulse script writes its items and their lists into `processed/`.
    for folder in (root, root / "processed"):
        paths = [folder / name for name in LIST_FILES]
        if any(path.exists() for path in paths):
            require(
                all(map(Path.exists, paths)), f"{folder}: needs both {' and '.join(LIST_FILES)}"
            )
            texts = (path.read_text("utf-8-sig", "surrogateescape") for path in paths)
            return _Lists(*({line.strip() for line in text.splitlines()} for text in texts))
    return None
