"""A model's history: what each stage of its training saw. A checkpoint holds it as `splits`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from stylevar.utils.data.index import THUMBNAIL_SIDE, Entry, read_entry
from stylevar.utils.identity import DIGITS, digest

Stage = dict[str, Any]

HISTORY_KEY = "splits"
UNKNOWN_STAGE = {"by": "unknown", "fraction": 0.0}  # training by other code, on unknown items

_PICTURE_DIGITS = DIGITS + 2 * THUMBNAIL_SIDE**2
_SAME_PICTURE = 4  # the most grey levels by which saving or resizing moves a thumbnail


def record_stage(by: str, fraction: float, images: Mapping[Path, Entry]) -> Stage:
    """A stage that trained on `images`. It held out `fraction` by content, item or image."""
    pictures = {
        entry.identity.origin: digest([path.stem]) + entry.thumbnail
        for path, entry in images.items()
        if entry.thumbnail
    }
    return {
        "by": by,
        "fraction": fraction,
        "files": "".join(sorted({entry.identity.origin for entry in images.values()})),
        "pictures": "".join(sorted(set(pictures.values()))),
    }


def image_count(stage: Stage) -> int:
    return len(stage.get("files", "")) // DIGITS


def merged(*histories: Iterable[Stage]) -> list[Stage]:
    """The stages of several histories, each once."""
    stages = list(chain(*histories))
    return [stage for place, stage in enumerate(stages) if stage not in stages[:place]]


def tokenizer_stages(history: Iterable[Stage]) -> list[Stage]:
    return [stage for stage in history if stage.get("trainer") == "TokenizerTrainer"]


class Seen:
    """The images on which any of these stages trained."""

    def __init__(self, history: Sequence[Stage] = ()) -> None:
        self.files = _unpack(history, "files", DIGITS)
        self.names = _unpack(history, "names", DIGITS)  # what 0.2.0 kept in place of pictures
        self.pictures: dict[str, bytearray] = defaultdict(bytearray)
        for picture in _unpack(history, "pictures", _PICTURE_DIGITS):
            self.pictures[picture[:DIGITS]] += bytes.fromhex(picture[DIGITS:])

    def image(self, path: Path) -> bool:
        """Whether it has a training image's bytes or origin, or both its name and its picture."""
        if not self.files:
            return False
        identity, thumbnail = read_entry(path)
        if {identity.origin, identity.origin_ends} & self.files:
            return True
        namesakes = self.pictures.get(digest([path.stem]))
        if not (namesakes and thumbnail):
            return False
        own = np.array(list(bytes.fromhex(thumbnail)))
        gaps = abs(np.frombuffer(namesakes, np.uint8).reshape(-1, len(own)) - own)
        return bool(gaps.max(1).min() <= _SAME_PICTURE)

    def name(self, name: str) -> bool:
        """Whether a stage that recorded no pictures trained on an item of this name."""
        return digest([name]) in self.names


def _unpack(history: Sequence[Stage], key: str, digits: int) -> set[str]:
    packed = "".join(stage.get(key, "") for stage in history)
    return {packed[start : start + digits] for start in range(0, len(packed), digits)}
