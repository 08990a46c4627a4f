"""A run's record of its metrics: JSON lines, TensorBoard and a plot."""

import json
import math
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from torch.utils.tensorboard import SummaryWriter

from stylevar.utils.files import atomic_write, write_text


def read_rows(folder: Path) -> list[dict[str, Any]]:
    """A run's metrics, without a last row that was cut short."""
    path = folder / "metrics.jsonl"
    lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith(b"\n")]


class RunLog:
    """Keeps one row per step. Opening it at `step` drops rows that a killed run wrote later."""

    def __init__(self, folder: Path, step: int) -> None:
        self.folder = folder
        path = folder / "metrics.jsonl"
        self.rows = [row for row in read_rows(folder) if row["step"] <= step]
        write_text(path, "".join(json.dumps(row) + "\n" for row in self.rows))
        self.file = path.open("a", buffering=1, encoding="utf-8")
        self.board = SummaryWriter(folder / "tensorboard", purge_step=step + 1)

    def add(self, step: int, metrics: dict[str, float]) -> None:
        """Record a step. JSON has no NaN or infinity, so those are written as null."""
        row = {name: value if math.isfinite(value) else None for name, value in metrics.items()}
        self.rows.append({"step": step, **row})
        self.file.write(json.dumps(self.rows[-1]) + "\n")
        for name, value in metrics.items():
            self.board.add_scalar(name, value, step)

    def plot(self) -> None:
        """Draw `curves.png`: a panel per metric, validation over training, scales left out."""
        names = dict.fromkeys(name for row in self.rows for name in row)
        shown = [name for name in names if name != "step" and "/" not in name]
        panels = list(dict.fromkeys(name.removeprefix("val_") for name in shown))
        height = math.ceil(len(panels) / 4)
        figure = Figure(figsize=(14, 2.6 * height), layout="constrained")
        for place, panel in enumerate(panels, 1):
            axes = figure.add_subplot(height, 4, place, title=panel, xlabel="step")
            for name, style in ((panel, "C0-"), (f"val_{panel}", "C1.-")):
                if points := [(row["step"], row[name]) for row in self.rows if name in row]:
                    axes.plot(*zip(*points, strict=True), style, linewidth=0.8, label=name)
            if f"val_{panel}" in names:
                axes.legend()
        with atomic_write(self.folder / "curves.png") as file:
            figure.savefig(file, format="png", dpi=80)

    def close(self) -> None:
        self.file.close()
        self.board.close()
