"""The training curves of docs/results.md, from the runs of the recipe and the experiments."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from stylevar.utils.config import parse_config
from stylevar.utils.errors import run_command
from stylevar.utils.files import atomic_write
from stylevar.utils.run_log import read_rows

_VARIANTS = {"PANW, fixed": "grpo", "No PANW": "no_panw", "Merging": "merging"}
_GRPO = {label: f"experiments/{name}-?" for label, name in _VARIANTS.items()}
_SCRATCH = {"The paper's": "experiments/paper-?", "Content skip": "experiments/skip-?"}
# title, metric, and each line's runs
_PANELS = [
    ("Sharpening: texture loss", "texture", {"": "mini/sharpen"}),
    ("SFT: cross-entropy", "loss", {"Colour": "mini/colour", "Texture": "mini/sft"}),
    ("Polishing: minus the reward", "loss", {"": "mini/polish"}),
    ("From scratch: cross-entropy", "loss", _SCRATCH),
    ("GRPO: reward", "reward", _GRPO),
    ("GRPO: KL to the reference", "kl", _GRPO),
]


@dataclass
class PlotConfig:
    """Plot training metrics, averaged over seeds and over twenty spans of steps."""

    runs: str = "runs"
    """The folder that holds mini/ and experiments/."""
    out: str = "runs/experiments/curves.png"
    """The picture to write."""


def main(argv: list[str]) -> None:
    config = parse_config(PlotConfig, argv, "plot_curves.py")
    figure = Figure(figsize=(12, 6), layout="constrained")
    for axes, (title, metric, lines) in zip(figure.subplots(2, 3).flat, _PANELS, strict=True):
        axes.set(title=title, xlabel="step")
        for label, pattern in lines.items():
            runs = [read_rows(folder) for folder in Path(config.runs).glob(pattern)]
            points = [(row["step"], row[metric]) for rows in runs for row in rows]
            if points:
                spans = np.array_split(np.array(sorted(points), float), min(20, len(points)))
                axes.plot(*np.array([span.mean(0) for span in spans]).T, label=label)
        if len(axes.lines) > 1:
            axes.legend()
    with atomic_write(Path(config.out)) as file:
        figure.savefig(file, format="png", dpi=90)
    print(f"Wrote {config.out}")


if __name__ == "__main__":
    run_command(main)
