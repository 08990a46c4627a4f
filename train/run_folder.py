"""A run's checkpoints on disk: which one to resume from, saving and pruning."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from stylevar.utils.checkpoint import read_file, write_checkpoint
from stylevar.utils.errors import require
from stylevar.utils.files import PARTIAL_FILES

# These may differ when a run is resumed. The items' names are compared in place of `data`.
_FREE_SETTINGS = {
    *("data", "out_dir", "max_steps", "micro_batch_size", "activation_checkpointing", "compile"),
    *("val_every", "save_every", "keep", "max_unreadable", "workers", "device", "dtype"),
    "rollout_batch_size",
}


class RunFolder:
    """`latest.pth`, the few `step-N.pth` before it, and `best.pth`."""

    def __init__(self, path: Path, keep: int) -> None:
        self.path, self.keep = path, keep
        self.latest = path / "latest.pth"
        self.best = path / "best.pth"

    def resume_point(self, settings: dict[str, Any]) -> Path | None:
        """The checkpoint that a run with these settings continues from, if any."""
        asked = Path(settings["resume"]) if settings["resume"] else None
        # Between the two renames in `save` there is no `latest.pth`.
        own = self.latest if self.latest.exists() else next(reversed(self._older()), None)
        if own is None:
            return asked
        saved = dict(_flatten(training_state(own)["settings"]))
        changed = [
            f"{name} was {saved[name]!r} and is now {value!r}"
            for name, value in _flatten(settings)
            if name not in _FREE_SETTINGS and saved.get(name, value) != value
            if name != "resume" or asked
        ]
        if asked and asked.exists() and asked.samefile(own):
            return own
        require(not asked or asked.exists() or not changed, f"{asked}: no such file")
        require(
            not changed,
            f"{self.path}: holds a run with other settings ({'; '.join(changed[:3])}); choose "
            f"another --out_dir, or continue it with these settings by adding --resume {own}",
        )
        return own

    def save(self, sections: dict[str, Any], previous_step: int) -> None:
        """Replace `latest.pth`, which holds `previous_step`. A failure keeps every old file."""
        incoming = self.path / "latest.pth.new"
        write_checkpoint(sections, incoming)
        if self.latest.exists():
            self.latest.replace(self.path / f"step-{previous_step:07d}.pth")
        incoming.replace(self.latest)
        for old in self._older()[::-1][self.keep - 1 :]:
            old.unlink()

    def remove_partial_files(self) -> None:
        """Delete what a run that was killed while saving left behind."""
        for path in self.path.rglob(PARTIAL_FILES):
            path.unlink()

    def _older(self) -> list[Path]:
        return sorted(self.path.glob(f"step-{'[0-9]' * 7}.pth"))


def training_state(path: Path) -> dict[str, Any]:
    """The section of a checkpoint that only resuming needs."""
    contents = read_file(path)
    require("training" in contents, f"{path}: holds no training state to resume from")
    return contents["training"]


def _flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
