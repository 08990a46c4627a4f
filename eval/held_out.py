"""Whether a method was trained on the images that it is about to be scored on."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stylevar.models.checkpoints.format import UNKNOWN_SPLIT
from stylevar.utils.data.identity import digest, identify, unpack
from stylevar.utils.data.splits import SplitBy
from stylevar.utils.errors import require


class Seen:
    """The images on which any of the methods was trained, as their checkpoints record them."""

    def __init__(self, splits: Sequence[dict[str, Any]] = ()) -> None:
        self.files, self.names = unpack(splits, "files"), unpack(splits, "names")

    def image(self, path: Path) -> bool:
        return bool(self.files) and identify(path).origin in self.files

    def name(self, name: str) -> bool:
        return digest([name]) in self.names


def check_unrecorded(
    label: str, splits: Sequence[dict[str, Any]], by: SplitBy | None, fraction: float, pairs: bool
) -> list[str]:
    """For stages that recorded no images, require their own split. Returns any caveats.

    `by` is None if no triplets are scored, and `pairs` says whether plain folders are.
    """
    caveats = []
    for split in splits:
        if split == UNKNOWN_SPLIT:
            caveats.append(
                f"{label} was trained on another split, as the released checkpoints were, "
                "so these items are not held out from it."
            )
        elif "files" not in split and (pairs or split["by"] != "image"):
            plain = split["by"] == "image"
            flags = ("" if plain else f"--split_by {split['by']} ") + "--val_fraction"
            require(
                (plain or by in (None, split["by"])) and split["fraction"] >= fraction,
                f"{label}: may have been trained on some of these items, as it does not list its "
                f"images; it held out only those of {flags} {split['fraction']}",
            )
    return caveats
