"""A run's files on disk: which checkpoint to resume from, saving and pruning."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from stylevar.train.trainer import RunConfig
from stylevar.utils.checkpoint import read_file, write_checkpoint
from stylevar.utils.errors import require
from stylevar.utils.files import PARTIAL_FILES, write_text

# These may differ when a run is resumed. What the paths lead to is compared in their place.
_FREE_SETTINGS = {
    *("data", "out_dir", "max_steps", "micro_batch_size", "activation_checkpointing", "compile"),
    *("val_every", "save_every", "keep", "max_unreadable", "workers", "device", "dtype"),
    *("rollout_batch_size", "loss_dtype", "optim.warmup_steps", "sizes given"),
}
_WRITTEN = ("best.pth", "metrics.jsonl", "curves.png", "samples/step-*.jpg")


class RunFolder:
    """`latest.pth`, the few `step-N.pth` before it, and `best.pth`."""

    def __init__(self, path: Path, keep: int) -> None:
        self.path, self.keep = path, keep
        self.latest = path / "latest.pth"
        self.best = path / "best.pth"
        self.unsaved = path / ".unsaved"  # marks a run that has not reached its first save

    def stored_settings(self, resume: str | None) -> dict[str, Any] | None:
        """Those of the run that this one continues, if there is one."""
        path = self._newest() or (Path(resume) if resume else None)
        return training_state(path)["settings"] if path else None

    def resume_point(self, settings: dict[str, Any]) -> Path | None:
        """The checkpoint that a run with these settings continues from, if any."""
        asked, own = Path(settings["resume"]) if settings["resume"] else None, self._newest()
        if own is None:
            kept = [path.name for pattern in _WRITTEN for path in self.path.glob(pattern)][:3]
            require(
                not kept or self.unsaved.exists(),
                f"{self.path}: holds another run's {' and '.join(kept)}; choose another --out_dir",
            )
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

    def open(self, resolved: dict[str, Any]) -> None:
        """Delete what a killed run left half written, and record the settings."""
        for partial in self.path.rglob(PARTIAL_FILES):
            partial.unlink()
        if self._newest() is None:
            self.unsaved.touch()
        path = self.path / "config.yaml"
        if path.exists() and not _is_resolved_config(path):
            path = path.with_suffix(".resolved.yaml")
        write_text(path, _dump(resolved))

    def save(self, sections: dict[str, Any], previous_step: int) -> None:
        """Replace `latest.pth`, which holds `previous_step`. A failure keeps every old file."""
        incoming = self.path / "latest.pth.new"
        write_checkpoint(sections, incoming)
        if self.latest.exists():
            self.latest.replace(self.path / f"step-{previous_step:07d}.pth")
        incoming.replace(self.latest)
        self.unsaved.unlink(missing_ok=True)
        for old in self._older()[::-1][self.keep - 1 :]:
            old.unlink()

    def _newest(self) -> Path | None:
        # Between the two renames in `save` there is no `latest.pth`.
        return self.latest if self.latest.exists() else next(reversed(self._older()), None)

    def _older(self) -> list[Path]:
        return sorted(self.path.glob(f"step-{'[0-9]' * 7}.pth"))


def training_state(path: Path) -> dict[str, Any]:
    """The section of a checkpoint that only resuming needs."""
    contents = read_file(path)
    require("training" in contents, f"{path}: holds no training state to resume from")
    return contents["training"]


def _dump(settings: object) -> str:
    return yaml.safe_dump(settings, sort_keys=False)


def _is_resolved_config(path: Path) -> bool:
    """Whether a run wrote this file. A person's has comments, another layout or fewer keys."""
    with suppress(yaml.YAMLError, UnicodeError):
        settings = yaml.safe_load(text := path.read_text("utf-8"))
        keys = {field.name for field in dataclasses.fields(RunConfig)} - {"split_by"}
        return isinstance(settings, dict) and keys <= settings.keys() and text == _dump(settings)
    return False


def _flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
