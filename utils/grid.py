"""Labelled grids of images."""

from collections.abc import Mapping, Sequence

from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor

from stylevar.utils.images import flatten, to_image

_GAP = 4
_HEADER = 26


def labelled_grid(
    columns: Mapping[str, Sequence[Image.Image] | Tensor], cell: tuple[int, int] = (256, 256)
) -> Image.Image:
    """Draw a column of images under each label, each fitted into `cell` with its aspect kept."""
    step_x, step_y = cell[0] + _GAP, cell[1] + _GAP
    rows = max(len(images) for images in columns.values())
    grid = Image.new("RGB", (len(columns) * step_x + _GAP, _HEADER + rows * step_y), "white")
    draw, font = ImageDraw.Draw(grid), ImageFont.load_default(15)
    for column, (label, images) in enumerate(columns.items()):
        left = _GAP + column * step_x
        draw.text((left + cell[0] / 2, _HEADER / 2), label, "black", font, anchor="mm")
        for row, image in enumerate(images):
            picture = to_image(image) if isinstance(image, Tensor) else flatten(image)
            fitted = ImageOps.pad(picture, cell, Image.Resampling.LANCZOS, "white")
            grid.paste(fitted, (left, _HEADER + row * step_y))
    return grid
