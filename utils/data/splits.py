"""The one rule that divides items between training and validation or evaluation."""

import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Generic, Literal, NamedTuple, TypeVar

from stylevar.utils.data.index import find_copies
from stylevar.utils.data.layouts import Triplet
from stylevar.utils.errors import notice, require
from stylevar.utils.listing import find_images
from stylevar.utils.seeds import derive_seed

Item = TypeVar("Item")
SplitBy = Literal["item", "content"]

LIST_FILES = ("train_files.txt", "val_files.txt")
USUAL_FRACTION = 0.05


class Split(NamedTuple, Generic[Item]):
    train: list[Item]
    held_out: list[Item]


def is_held_out(name: str, fraction: float) -> bool:
    """Whether the item called `name` is among the `fraction` that is never trained on.

    The answer does not depend on the other items, and what is held out at one fraction is also
    held out at every larger one. Names are normalised because macOS decomposes accents.
    """
    return derive_seed("split", unicodedata.normalize("NFC", name)) < fraction * 2**63


def held_out_images(
    names: Mapping[Path, str], fraction: float, names_only: bool = False
) -> set[Path]:
    """Those that their names hold out. Copies of one image all go by the first of their names.

    `names_only` looks for no copies, which is how the runs of 0.2.0 divided their data.
    """
    names = dict(names)
    for copies in find_copies(names) if 0 < fraction < 1 and not names_only else ():
        names |= dict.fromkeys(copies, min(names[path] for path in copies))
    return {path for path, name in names.items() if is_held_out(name, fraction)}


def split_images(folder: Path, fraction: float, names_only: bool = False) -> Split[Path]:
    """Divide a plain folder of images by their files' stems."""
    paths = find_images(folder)
    require(paths, f"{folder}: holds no images")
    held_out = held_out_images({path: path.stem for path in paths}, fraction, names_only)
    return Split([p for p in paths if p not in held_out], [p for p in paths if p in held_out])


def split_triplets(
    root: Path,
    triplets: list[Triplet],
    fraction: float,
    by: SplitBy | None,
    names_only: bool = False,
) -> Split[Triplet]:
    """Divide the triplets found under `root` by their own names or by their content images.

    By item, the authors' two lists decide where they exist, and unlisted items are left out.
    With no choice, such lists decide too, and otherwise the content images do.
    """
    split: Split[Triplet] = Split([], [])
    if lists := None if by == "content" else _read_lists(root):
        if by is None:
            notice(f"{root}: {' and '.join(LIST_FILES)} decide the split; see --split_by")
        for triplet in triplets:
            names = {triplet.name, triplet.target.name}
            if (held := bool(names & lists.held_out_names)) or names & lists.train_names:
                split[held].append(triplet)
        require(any(split), f"{root}: {' and '.join(LIST_FILES)} name none of its items")
    elif by == "item":
        for triplet in triplets:
            split[is_held_out(triplet.name, fraction)].append(triplet)
    else:
        # In a folder per item every content image has the same name, so the item's is used.
        keys = {
            t.content: t.name if t.content.stem == "content" else t.content.stem for t in triplets
        }
        held_out = held_out_images(keys, fraction, names_only)
        for triplet in triplets:
            split[triplet.content in held_out].append(triplet)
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
