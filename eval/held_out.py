"""Whether a method was trained on the images that it is about to be scored on."""

from collections.abc import Sequence
from pathlib import Path

from stylevar.utils.data.history import UNKNOWN_STAGE, Seen, Stage
from stylevar.utils.data.splits import SplitBy
from stylevar.utils.errors import require


class SeenBy(Seen):
    """What any of several methods, given by their labels, was trained on."""

    def __init__(self, histories: Sequence[tuple[str, Sequence[Stage]]] = ()) -> None:
        super().__init__([stage for _, history in histories for stage in history])
        self.histories = histories

    def advice(self, images: Sequence[Path]) -> str:
        """For when it leaves no item: which method saw these images, and what may be done."""
        label, history = next(
            (label, own) for label, own in self.histories if Seen(own).image(images[0])
        )
        last = next(stage for stage in reversed(history) if "files" in stage)
        flags = "--split_by item " * (last["by"] == "item") + f"--val_fraction {last['fraction']}"
        remedy = (
            f"give {flags}, as in its training, or" if last["fraction"] else "it held out none, so"
        )
        return (
            f"{label} was trained on the images of every held-out item, such as {images[0]}; "
            f"{remedy} score it on other images"
        )


def check_unrecorded(
    label: str, history: Sequence[Stage], by: SplitBy | None, fraction: float, pairs: bool
) -> list[str]:
    """For stages that recorded no images, require their own split. Returns any caveats.

    `by` is None if no triplets are scored, and `pairs` says whether plain folders are.
    """
    caveats = []
    for stage in history:
        if stage == UNKNOWN_STAGE:
            caveats.append(
                f"{label} was trained on another split, as the released checkpoints were, "
                "so these items are not held out from it."
            )
        elif "files" not in stage and (pairs or stage["by"] != "image"):
            plain = stage["by"] == "image"
            flags = ("" if plain else f"--split_by {stage['by']} ") + "--val_fraction"
            require(
                (plain or by in (None, stage["by"])) and stage["fraction"] >= fraction,
                f"{label}: may have been trained on some of these items, as it does not list its "
                f"images; it held out only those of {flags} {stage['fraction']}",
            )
    return caveats
