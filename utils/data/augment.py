"""Random changes to a training image."""

import math
import random
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from stylevar.utils.data.drawings import made_up_style
from stylevar.utils.errors import require, require_between
from stylevar.utils.images import flatten, to_tensor


@dataclass
class Augment:
    """How far an image may be changed. The defaults change nothing."""

    rotation: float = 0.0
    """Largest turn either way, in degrees."""
    brightness: float = 0.0
    """Largest relative change of brightness."""
    crop: float = 1.0
    """Smallest share of each side that a random crop keeps."""
    flip: bool = False
    """Mirror half of the images."""
    recolor: float = 0.0
    """Share of the images that get a random hue, saturation and tint."""
    window: tuple[float, float] | None = None
    """In place of `crop`, cut a square whose side is between these shares of the shorter one."""
    bold: float = 0.0
    """Share of the images that get more contrast. Some of them are inverted, and some made grey."""
    made_up: float = 0.0
    """Share of the images that are replaced by made-up line art, hatching, flat colour or dots."""
    wash: float = 0.0
    """Share of the images that are mixed with white, black or one flat colour."""

    def __post_init__(self) -> None:
        require_between(self, 0, 45, "rotation")
        require_between(self, 0, 1, "brightness", "recolor", "bold", "made_up", "wash")
        require_between(self, 0.01, 1, "crop")
        low, high = self.window or (1, 1)
        require(0 < low <= high <= 1, f"window must rise from above 0 to 1 at most: {self.window}")

    def apply(self, image: Image.Image, size: int, rng: random.Random) -> Tensor:
        """Change `image` at random and squash it to (3, size, size)."""
        width, height = (side * rng.uniform(self.crop, 1) for side in image.size)
        if self.window:
            width = height = min(image.size) * rng.uniform(*self.window)
        left, top = rng.uniform(0, image.width - width), rng.uniform(0, image.height - height)
        box = (left, top, min(left + width, image.width), min(top + height, image.height))
        image = flatten(image).resize((size, size), Image.Resampling.LANCZOS, box)
        if self.made_up and rng.random() < self.made_up:
            image = made_up_style(image, rng)
        if self.rotation:
            image = _rotate(image, math.radians(rng.uniform(-self.rotation, self.rotation)))
        pixels = to_tensor(image).numpy()
        if self.flip and rng.random() < 0.5:
            pixels = pixels[..., ::-1]
        if rng.random() < self.recolor:
            pixels = _recolor(pixels, rng)
        if self.bold and rng.random() < self.bold:
            pixels = _embolden(pixels, rng)
        if self.wash and rng.random() < self.wash:
            pixels = _wash(pixels, rng)
        gain = 1 + rng.uniform(-self.brightness, self.brightness)
        return torch.from_numpy((pixels * gain).clip(0, 1))


def _rotate(image: Image.Image, angle: float) -> Image.Image:
    """Turn a square image, enlarged just enough that no empty corner shows."""
    zoom = math.cos(angle) + abs(math.sin(angle))
    cos, sin, centre = math.cos(angle) / zoom, math.sin(angle) / zoom, image.width / 2
    matrix = (cos, -sin, centre * (1 - cos + sin), sin, cos, centre * (1 - cos - sin))
    return image.transform(image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC)


def _recolor(pixels: np.ndarray, rng: random.Random) -> np.ndarray:
    """Turn the colours about the grey axis, scale their saturation and add a tint."""
    grey = pixels.mean(0, keepdims=True)
    across = (np.roll(pixels, 1, 0) - np.roll(pixels, -1, 0)) / math.sqrt(3)
    hue, saturation = rng.uniform(-math.pi, math.pi), rng.uniform(0.7, 2.2)
    chroma = math.cos(hue) * (pixels - grey) + math.sin(hue) * across
    tint = np.array([[[rng.gauss(0, 0.05)]] for _ in range(3)], np.float32)
    return grey + saturation * chroma + tint


def _embolden(pixels: np.ndarray, rng: random.Random) -> np.ndarray:
    if rng.random() < 0.2:
        pixels = pixels.mean(0, keepdims=True).repeat(3, 0)
    mean = pixels.mean()
    pixels = (pixels - mean) * rng.uniform(1, 2.4) + mean + rng.uniform(0, 0.25)
    return 1 - pixels if rng.random() < 0.25 else pixels


def _wash(pixels: np.ndarray, rng: random.Random) -> np.ndarray:
    colour = rng.choice([[1.0] * 3, [0.0] * 3, [rng.random() for _ in range(3)]])
    flat = np.array(colour, np.float32)[:, None, None]
    return flat + rng.uniform(0.15, 0.7) * (pixels - rng.choice([flat, pixels.mean()]))
