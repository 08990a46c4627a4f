"""Labelled grids of images."""

import textwrap
from collections.abc import Mapping, Sequence

from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor

from stylevar.utils.images import flatten, to_image

_GAP = 4


def labelled_grid(
    columns: Mapping[str, Sequence[Image.Image] | Tensor], cell: tuple[int, int] = (256, 256)
) -> Image.Image:
    """Draw a column of images under each label, each fitted into `cell` with its aspect kept."""
    step_x, step_y = cell[0] + _GAP, cell[1] + _GAP
    rows = max(len(images) for images in columns.values())
    font = ImageFont.load_default(15)
    lines = {label: textwrap.fill(label, cell[0] // 8) for label in columns}
    header = 8 + 19 * max(text.count("\n") + 1 for text in lines.values())
    grid = Image.new("RGB", (len(columns) * step_x + _GAP, header + rows * step_y), "white")
    draw = ImageDraw.Draw(grid)
    for column, (label, images) in enumerate(columns.items()):
        left = _GAP + column * step_x
        draw.text(
            (left + cell[0] / 2, header - 6), lines[label], "black", font, "md", align="center"
        )
        for row, image in enumerate(images):
            picture = to_image(image) if isinstance(image, Tensor) else flatten(image)
            fitted = ImageOps.pad(picture, cell, Image.Resampling.LANCZOS, "white")
            grid.paste(fitted, (left, header + row * step_y))
    return grid
