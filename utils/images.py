"""Reading and writing image files as people have them."""

import io
import os
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError
from torch import Tensor

from stylevar.utils.errors import InputError, first_line, require
from stylevar.utils.files import atomic_write

ImageSource = str | os.PathLike[str] | io.BytesIO | Image.Image

IMAGE_SUFFIXES = {
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".webp",
    ".avif",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
}
_WRITERS_WITH_ALPHA = {"PNG", "WEBP", "TIFF", "AVIF"}
_WRITERS = _WRITERS_WITH_ALPHA | {"JPEG", "BMP"}


def open_image(source: ImageSource) -> Image.Image:
    """Decode a file or a PIL image to upright 8-bit sRGB with no metadata.

    The mode is RGBA if any pixel is transparent, and RGB otherwise.
    """
    name = "image" if isinstance(source, Image.Image) else source
    try:
        if isinstance(source, Image.Image):
            return _normalise(source)
        with Image.open(source) as image:
            return _normalise(image)
    except UnidentifiedImageError as error:
        raise InputError(f"{name}: not an image in a format that Pillow reads") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{name}: too large: {str(error).partition(', could')[0]}") from error
    except (OSError, SyntaxError, ValueError, EOFError, ImageCms.PyCMSError) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise InputError(f"{name}: cannot be read: {cause}") from error


def _normalise(image: Image.Image) -> Image.Image:
    require(image.width and image.height, "it has no pixels")
    image = ImageOps.exif_transpose(image)
    profile = image.info.get("icc_profile")
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow clips deep greys to 255 and does not rescale them.
        levels = np.asarray(image) * (255.0 if image.mode == "F" else 1 / 257)
        image = Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    image.info = {}
    image = _to_srgb(image, profile) if profile else image.convert("RGB")
    if alpha is not None and alpha.getextrema() != (255, 255):
        image.putalpha(alpha)
    image.info = {}
    return image


def _to_srgb(image: Image.Image, icc: bytes) -> Image.Image:
    profile = ImageCms.getOpenProfile(io.BytesIO(icc))
    space = {"GRAY": "L", "CMYK": "CMYK"}.get(profile.profile.xcolor_space.strip(), "RGB")
    # Converters often leave a grey or CMYK profile on an image that they have made RGB.
    stale = space != "RGB" and not image.mode.startswith(space)
    if stale or ImageCms.getProfileDescription(profile).startswith("sRGB"):
        return image.convert("RGB")
    srgb = ImageCms.createProfile("sRGB")
    converted = ImageCms.profileToProfile(image.convert(space), profile, srgb, outputMode="RGB")
    assert converted is not None
    return converted


def flatten(image: Image.Image) -> Image.Image:
    """Put an RGBA image on white. An RGB image is returned as it is."""
    if image.mode == "RGB":
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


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


def to_image(pixels: Tensor) -> Image.Image:
    """Floats in [0, 1], shaped (3, H, W), as an RGB image."""
    levels = pixels.detach().float().mul(255).round_().clamp_(0, 255).to(torch.uint8)
    return Image.fromarray(levels.permute(1, 2, 0).contiguous().cpu().numpy())


def output_format(path: Path) -> str:
    """Pillow's name for the format that the suffix of `path` asks for."""
    name = Image.registered_extensions().get(path.suffix.lower(), "")
    require(name in _WRITERS, f"{path}: must end in .png, .jpg, .webp, .avif, .tif or .bmp")
    return name


def save_image(image: Image.Image, path: Path) -> None:
    """Write `image` whole or not at all, keeping transparency where the format has it."""
    name = output_format(path)
    if name not in _WRITERS_WITH_ALPHA:
        image = flatten(image)
    options = {"PNG": {"compress_level": 1}, "TIFF": {}}.get(name, {"quality": 95})
    with atomic_write(path) as file:
        try:
            image.save(file, name, **options)
        except (ValueError, RuntimeError) as error:  # such as WebP's limit of 16,383 px a side
            raise InputError(f"{path}: cannot be written: {first_line(error)}") from error


def find_files(folder: Path, suffixes: set[str] | None = None) -> list[Path]:
    """Files at any depth under `folder`, sorted, without hidden files and archive litter."""
    require(folder.is_dir(), f"{folder}: no such folder")
    found, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if is_visible(name))
        paths = (Path(parent, name) for name in names if is_visible(name))
        found += [path for path in paths if not suffixes or path.suffix.lower() in suffixes]
    return sorted(found, key=str)


def find_images(folder: Path) -> list[Path]:
    """The image files at any depth under `folder`, sorted."""
    return find_files(folder, IMAGE_SUFFIXES)


def is_visible(name: str) -> bool:
    """False for hidden files and the folder that macOS adds to archives."""
    return not name.startswith(".") and name != "__MACOSX"
