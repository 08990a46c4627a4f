"""Images as tensors, and writing them to files."""

from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from torch import Tensor

from stylevar.utils.decoding import ImageSource, open_image
from stylevar.utils.errors import InputError, first_line, require
from stylevar.utils.files import atomic_write

_WRITERS_WITH_ALPHA = {"PNG", "WEBP", "TIFF", "AVIF"}
_WRITERS = _WRITERS_WITH_ALPHA | {"JPEG", "BMP"}


def flatten(image: Image.Image) -> Image.Image:
    """Put an RGBA image on white. An RGB image is returned as it is."""
    if image.mode == "RGB":
        return image
    flat = Image.new("RGB", image.size, "white")
    flat.paste(image, mask=image)
    flat.info = image.info
    return flat


def squash(image: Image.Image, size: int | tuple[int, int]) -> Image.Image:
    """Resize to RGB of this side, or width and height, without cropping, as the paper does."""
    shape = (size, size) if isinstance(size, int) else size
    return flatten(image).resize(shape, Image.Resampling.LANCZOS)


def to_tensor(image: Image.Image) -> Tensor:
    """An RGB or grey image as floats in [0, 1], shaped (channels, H, W)."""
    # NumPy does the work in the loader's threads. PyTorch would start a pool of threads for each,
    # and those slow a training step on the CPU by a third.
    return torch.from_numpy(np.atleast_3d(np.asarray(image)).transpose(2, 0, 1) / np.float32(255))


def load_square(source: ImageSource, size: int) -> Tensor:
    """A file or a PIL image as a network's input, (3, size, size)."""
    return to_tensor(squash(open_image(source), size))


def luminance(image: Tensor) -> Tensor:
    """(..., 3, H, W) to (..., 1, H, W)."""
    weights = image.new_tensor([[0.299, 0.587, 0.114]])
    return (weights @ image.flatten(-2)).unflatten(-1, image.shape[-2:])


def roughness(images: Tensor) -> Tensor:
    """How far each pixel's brightness is from the next ones': (B, 3, H, W) to (B, 1, H, W)."""
    tones = F.pad(luminance(images), (0, 1, 0, 1), "replicate")
    return (tones.diff(dim=2)[..., :-1].abs() + tones.diff(dim=3)[:, :, :-1].abs()) / 2


def to_image(pixels: Tensor) -> Image.Image:
    """Floats in [0, 1], shaped (3, H, W), as an RGB image."""
    levels = pixels.detach().float().mul(255).round_().clamp_(0, 255).to(torch.uint8)
    return Image.fromarray(levels.permute(1, 2, 0).contiguous().cpu().numpy())


def output_format(path: Path) -> str:
    """Pillow's name for the format that the suffix of `path` asks for."""
    name = Image.registered_extensions().get(path.suffix.lower(), "")
    require(name in _WRITERS, f"{path}: must end in .png, .jpg, .webp, .avif, .tif or .bmp")
    return name


def save_image(image: Image.Image, path: Path, comment: str = "") -> None:
    """Write `image` whole or not at all, keeping transparency where the format has it."""
    kind = output_format(path)
    with atomic_write(path) as file:
        try:
            write_image(image, file, kind, comment)
        except (ValueError, RuntimeError) as error:  # such as WebP's limit of 16,383 px a side
            raise InputError(f"{path}: cannot be written: {first_line(error)}") from error


def write_image(image: Image.Image, file: BinaryIO, kind: str, comment: str = "") -> None:
    """Only PNG and JPEG files get the `comment`."""
    text = PngInfo()
    if comment:
        text.add_text("comment", comment)
    by_kind: dict[str, dict[str, Any]] = {
        "PNG": {"compress_level": 1, "pnginfo": text},
        "JPEG": {"quality": 95, "comment": comment},
        "TIFF": {},
    }
    options = by_kind.get(kind, {"quality": 95})
    print_size = {key: value for key, value in image.info.items() if key == "dpi"}
    (image if kind in _WRITERS_WITH_ALPHA else flatten(image)).save(
        file, kind, **options, **print_size
    )
