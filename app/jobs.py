"""What is to be painted: a job, its images and its masks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageChops
from torch import Tensor

from stylevar.arrays import as_source
from stylevar.models.options import Progress
from stylevar.settings import Settings
from stylevar.utils.decoding import open_image
from stylevar.utils.errors import notice, require


@dataclass
class Picture:
    """An image that has been read and encoded, for use in any number of jobs."""

    image: Image.Image  # a content at its full size, or a style at the upscaler's
    pixels: Tensor  # (1, 3, H, W) at the method's size
    encoded: Any
    colours: Tensor | None = None  # an image whose colours the upscaler is to give it first
    described: dict[float, list[Tensor]] = field(default_factory=dict)  # by the upscaler


@dataclass
class Job:
    """One output. Each style goes where its own mask is, or else the styles are mixed."""

    content: Picture
    styles: Sequence[Picture]
    seed: int = 0
    masks: Sequence[Image.Image] = ()
    progress: Progress | None = None

    def check(self, settings: Settings) -> None:
        count, weights = len(self.styles), settings.style_weights
        require(count, "give at least one style")
        require(len(weights) in (0, count), f"give one weight per style: {count}")
        if weights:
            require(not self.masks[1:], "give a mask for each style or style_weights, not both")
        else:
            require(
                len(self.masks) in (0, count),
                f"give one mask per style: {count}, not {len(self.masks)}; or give style_weights, "
                "to put their mix under one mask",
            )
        check_masks(self.content.image, self.masks)

    def mixes(self, settings: Settings) -> list[tuple[Sequence[Picture], list[float]]]:
        """The styles of each painting that the job needs, and their weights."""
        if self.masks and not settings.style_weights:
            return [([style], [1.0]) for style in self.styles]
        weights = settings.style_weights or [1.0] * len(self.styles)
        return [(self.styles, [weight / sum(weights) for weight in weights])]


def read_mask(source: Any) -> Image.Image:
    """How far each pixel is to be painted: its brightness times its opacity.

    A cut-out, which has a clear part, counts by its opacity alone. A mask of only 0 and 1, or of
    booleans, is read as black and white.
    """
    if isinstance(source, Tensor) and source.ndim == 2:
        source = source[None]
    if isinstance(source, Tensor) and source.dtype == torch.bool:
        source = source.float()
    if isinstance(source, np.ndarray) and source.dtype == bool:
        source = source.astype(np.uint8)
    image = open_image(as_source(source))
    mask = image.convert("L")
    if mask.getextrema() == (0, 1):
        mask = mask.point([0] + [255] * 255)
    if image.mode == "RGBA":
        opacity = image.getchannel("A")
        is_cut_out = sum(opacity.histogram()[:128]) >= 0.001 * image.width * image.height
        mask = opacity if is_cut_out else ImageChops.multiply(mask, opacity)
    if not mask.getbbox():
        notice("a mask is black all over, so its style is painted nowhere")
    return mask


def check_masks(content: Image.Image, masks: Sequence[Image.Image]) -> None:
    """A mask may have any size, but one of another shape was made for another picture."""
    width, height = content.size
    for mask in masks:
        require(
            abs(mask.width * height - mask.height * width) <= 0.03 * mask.width * height,
            f"a {mask.width}x{mask.height} mask has not the shape of the {width}x{height} content",
        )
