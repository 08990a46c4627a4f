"""Repaint an evaluation's items with one thing changed at a time, to see what a model follows."""

import csv
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from stylevar import Stylizer
from stylevar.models.baselines.color import transfer_palette
from stylevar.models.perceptual.content_style import layouts
from stylevar.utils.config import parse_config
from stylevar.utils.data.datasets import Batch
from stylevar.utils.errors import run_command
from stylevar.utils.images import load_square, save_image, to_image
from stylevar.utils.outputs import OutputFolder
from stylevar.utils.seeds import derive_seed


@dataclass
class ProbesConfig:
    """Write a folder of pictures for each probe, which `stylevar eval --images` can score."""

    ckpt: str = "replica-sft"
    """The model."""
    items: str = "runs/replica/probes_table/items.csv"
    """An evaluation's list of items."""
    out_dir: str = "runs/replica/probes"
    """Where the folders go."""


def style_echo(outputs: Tensor, batch: Batch) -> Tensor:
    """A metric: the correlation of a picture's luminance with the style's, which should be 0."""
    return (layouts(outputs) * layouts(batch.style)).sum(1)


style_echo.higher_is_better = False  # type: ignore[attr-defined]


def main(argv: list[str]) -> None:
    config = parse_config(ProbesConfig, argv, "probes.py")
    stylizer = Stylizer.from_pretrained(config.ckpt, upscaler="none")
    with Path(config.items).open(encoding="utf-8", newline="") as file:
        _, *rows = csv.reader(file)
    _, names, *files, _ = zip(*rows, strict=True)
    contents, styles = (
        torch.stack([load_square(path, stylizer.method.size) for path in paths]) for paths in files
    )
    others = transfer_palette(styles.roll(len(styles) // 2, 0), styles)
    probes: dict[str, tuple[Tensor, dict[str, Any]]] = {
        "other_texture": (others, {}),
        "lowest_blend": (styles, {"strength": -1}),
        "lower_blend": (styles, {"strength": -0.4}),
        "higher_blend": (styles, {"strength": 0.4}),
        "likeliest": (styles, {"temperature": 0}),
    }
    with OutputFolder(Path(config.out_dir), ["*/*.png"]).writing() as folder:
        for probe, (shown, settings) in probes.items():
            for name, content, style in zip(names, contents, shown, strict=True):
                seed = derive_seed(0, name)  # as in evaluation, so that only the probe differs
                picture = stylizer(content, style, seed, native=True, **settings)
                save_image(to_image(picture), folder / probe / f"{Path(name).name}.png")


if __name__ == "__main__":
    run_command(main)
