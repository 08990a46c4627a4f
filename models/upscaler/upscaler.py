"""The upscaler at work on images of any size."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from stylevar.models.baselines.color import coral
from stylevar.models.checkpoints import catalog
from stylevar.models.methods.base import weighted_sums
from stylevar.models.upscaler.collage import SPACING
from stylevar.models.upscaler.halves import Materials
from stylevar.models.upscaler.network import load_network
from stylevar.utils.checkpoint import model_section
from stylevar.utils.data.history import HISTORY_KEY
from stylevar.utils.device import mixed_precision
from stylevar.utils.images import luminance, squash, to_tensor

# Sizes are the side of a square of the same area.
_STYLE_SIZES = (384, 512)
_CONTENT_SIZES = (512, 1024)


class Upscaler:
    """`size`, if given, is the one size at which it reads and draws."""

    def __init__(
        self, name: str, device: torch.device, dtype: torch.dtype, size: int | None = None
    ) -> None:
        if device.type == "mps":  # which lacks some of its operators
            device, dtype = torch.device("cpu"), torch.float32
        self.device, self.dtype, self.size = device, dtype, size
        self.network, self.history = load_network(catalog.locate_upscaler(name))
        self.network.to(device)
        self.is_bundled = name == "mini"

    def at_content_size(self, image: Image.Image, stroke_size: float = 1) -> Image.Image:
        """Strokes have a fixed size in pixels, so larger ones mean a smaller canvas."""
        return self._resized(image, *_CONTENT_SIZES, 1 / stroke_size)

    def at_style_size(self, image: Image.Image) -> Image.Image:
        return self._resized(image, *_STYLE_SIZES)

    def _resized(self, image: Image.Image, least: int, most: int, zoom: float = 1) -> Image.Image:
        size = math.sqrt(image.width * image.height)
        zoom *= (self.size or min(max(size, least), most)) / size
        width, height = (
            min(max(SPACING * round(side * zoom / SPACING), 2 * SPACING), 8192)
            for side in image.size
        )
        return squash(image, (width, height))

    @torch.no_grad()
    def describe(self, image: Image.Image, colours: Tensor | None = None) -> list[Tensor]:
        """The pixels and maps of an image of one of those two sizes, in any other `colours`."""
        pixels = to_tensor(image)[None].to(self.device)
        if colours is not None:
            pixels = coral(pixels, colours.to(pixels)).clamp(0, 1)
        with mixed_precision(self.device, self.dtype):
            return self.network.describe(pixels)

    def section(self) -> dict[str, Any]:
        """As a saved model's folder holds it."""
        weights = self.network.state_dict()
        return model_section(self.network.config, weights) | {HISTORY_KEY: self.history}

    @torch.no_grad()
    def redraw(
        self,
        painting: Tensor,
        content: list[Tensor],
        styles: Iterable[list[Tensor]],
        weights: list[float],
        strength: float,
    ) -> Tensor:
        """Finish `painting`, (3, h, w), at the described content's size, in a mix of styles."""
        painting = painting.to(self.device)

        def gathered(style: list[Tensor]) -> list[Tensor]:
            pixels, maps, vector = self.network.gather(painting[None], content, style)
            return [pixels, vector, _colourfulness(style[0]), *maps]

        pixels, vector, colourfulness, *maps = weighted_sums(map(gathered, styles), weights)
        materials = Materials(pixels, maps, vector)
        with mixed_precision(self.device, self.dtype):
            picture = self.network.draw(materials, painting.new_full((1,), strength))
        # No more colour than twice the style's, so that a grey drawing gives a grey picture.
        share = (2 * colourfulness / _colourfulness(picture).clamp_min(1e-6)).clamp_max(1)
        return luminance(picture).lerp(picture, share)[0].clamp_(0, 1)


def photograph_share(strength: float) -> float:
    """How much of the photograph itself is mixed in: none from strength 0 up, and all at -1."""
    return min(strength, 0) ** 2


def _colourfulness(images: Tensor) -> Tensor:
    sample = images[..., ::4, ::4]
    return (sample - luminance(sample)).square().mean().sqrt()
