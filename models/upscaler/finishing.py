"""The upscaler at work on images of any size."""

import math

import torch
from PIL import Image
from torch import Tensor

from stylevar.models.checkpoints import catalog
from stylevar.models.methods.base import weighted_sum
from stylevar.models.upscaler.collage import SPACING
from stylevar.models.upscaler.networks import Materials
from stylevar.models.upscaler.upscaler import load_upscaler
from stylevar.utils.device import mixed_precision
from stylevar.utils.images import luminance, squash, to_tensor

# Sizes are the side of a square of the same area.
_STYLE_SIZES = (384, 512)
_CONTENT_SIZES = (512, 1024)


class Finisher:
    def __init__(self, name: str, device: torch.device, dtype: torch.dtype) -> None:
        if device.type == "mps":  # which lacks some of its operators
            device, dtype = torch.device("cpu"), torch.float32
        self.device, self.dtype = device, dtype
        self.network, self.splits = load_upscaler(catalog.locate_upscaler(name))
        self.network.to(device)

    def content_pixels(self, image: Image.Image) -> Tensor:
        return self._pixels(image, *_CONTENT_SIZES)

    def style_pixels(self, image: Image.Image) -> Tensor:
        return self._pixels(image, *_STYLE_SIZES)

    def _pixels(self, image: Image.Image, least: int, most: int) -> Tensor:
        size = math.sqrt(image.width * image.height)
        zoom = min(max(size, least), most) / size
        width, height = (
            min(max(SPACING * round(side * zoom / SPACING), 2 * SPACING), 8192)
            for side in image.size
        )
        return to_tensor(squash(image, (width, height)))[None].to(self.device)

    @torch.no_grad()
    def describe(self, pixels: Tensor) -> list[Tensor]:
        with mixed_precision(self.device, self.dtype):
            return self.network.describe(pixels)

    @torch.no_grad()
    def redraw(
        self,
        painting: Tensor,
        content: list[Tensor],
        styles: list[list[Tensor]],
        weights: list[float],
        strength: float,
    ) -> Tensor:
        """Finish `painting`, (3, h, w), at the described content's size, in a mix of styles."""
        painting = painting.to(self.device)
        each = [self.network.gather(painting[None], content, style) for style in styles]
        pixels, maps, vectors = zip(*each, strict=True)
        materials = Materials(
            weighted_sum(pixels, weights),
            [weighted_sum(level, weights) for level in zip(*maps, strict=True)],
            weighted_sum(vectors, weights),
        )
        with mixed_precision(self.device, self.dtype):
            picture = self.network.draw(materials, painting.new_full((1,), strength))
        # No more colour than twice the style's, so that a grey drawing gives a grey picture.
        allowed = 2 * weighted_sum([_colourfulness(style[0]) for style in styles], weights)
        share = (allowed / _colourfulness(picture).clamp_min(1e-6)).clamp_max(1)
        return luminance(picture).lerp(picture, share)[0].clamp_(0, 1)


def photograph_share(strength: float) -> float:
    """How much of the photograph itself is mixed in: none from strength 0 up, and all at -1."""
    return min(strength, 0) ** 2


def _colourfulness(images: Tensor) -> Tensor:
    sample = images[..., ::4, ::4]
    return (sample - luminance(sample)).square().mean().sqrt()
