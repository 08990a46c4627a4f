"""From an image file as people have it to upright 8-bit sRGB."""

import functools
import io
import os
import threading
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageCms, ImageOps, TiffImagePlugin, UnidentifiedImageError

from stylevar.utils.errors import InputError, first_line, notice, require

ImageSource = str | os.PathLike[str] | io.BytesIO | Image.Image

MAX_PIXELS = 300_000_000
_LIMIT_LOCK = threading.Lock()

pillow_heif.register_heif_opener()


def open_image(source: ImageSource, name: object = None) -> Image.Image:
    """Decode a file or a PIL image. Of its metadata only the print size, `dpi`, is kept.

    The mode is RGBA if any pixel is transparent, and RGB otherwise. Messages call it `name`.
    """
    name = name or (source if isinstance(source, str | os.PathLike) else "image")
    accepted = isinstance(source, str | os.PathLike | io.IOBase | Image.Image)
    require(accepted, f"an image is a path, a PIL image, a tensor or an array, not {type(source)}")
    try:
        if isinstance(source, Image.Image):
            return _normalise(ImageOps.exif_transpose(source), name)
        with _read_header(source) as image:
            _check_header(image, name)
            return _normalise(image, name)
    except UnidentifiedImageError as error:
        assert not isinstance(source, Image.Image)
        empty = not (
            source.seek(0, os.SEEK_END)
            if isinstance(source, io.IOBase)
            else Path(source).stat().st_size
        )
        cause = "the file is empty" if empty else "not an image in a format that Pillow reads"
        raise InputError(f"{name}: {cause}") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{name}: too large: {str(error).partition(', could')[0]}") from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise InputError(f"{name}: cannot be read: {cause}") from error


def _read_header(source: str | os.PathLike[str] | io.BytesIO) -> Image.Image:
    """Pillow's own limit, a setting of the whole process, is below a phone's 200 megapixels."""
    with _LIMIT_LOCK:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
        try:
            return Image.open(source)
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _check_header(image: Image.Image, name: object) -> None:
    pixels = image.width * image.height
    require(pixels <= MAX_PIXELS, f"too large: {pixels} pixels, and the limit is {MAX_PIXELS}")
    if image.format != "MPO" and getattr(image, "is_animated", False):  # MPO: a photo and extras
        notice(f"{name}: has several frames, and only the first is used")
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        tags = image.tag_v2
        bits, kinds = (np.max(tags.get(tag, 1)) for tag in (258, 339))
        misread = {
            "signed values": kinds == 2,
            f"{bits}-bit integers": kinds != 3 and bits not in (1, 2, 4, 8, 16),
            "deep colour in separate planes": bits > 8
            and tags.get(284) == 2
            and tags.get(277, 1) > 1,
            "deep inverted greys": bits > 8 and tags.get(262) == 0,
            "raw YCbCr": tags.get(262) == 6 and tags.get(259, 1) == 1,
        }
        for layout, found in misread.items():
            require(not found, f"a TIFF with {layout} is not supported; save it as PNG")


def _normalise(image: Image.Image, name: object) -> Image.Image:
    """It changes `image` in place where it can, because a large photograph takes 0.8 GB a copy."""
    require(image.width and image.height, "it has no pixels")
    ImageOps.exif_transpose(image, in_place=True)
    profile, dpi = image.info.get("icc_profile"), image.info.get("dpi")
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow clips deep greys to 255 and does not rescale them.
        white, values = 1 if image.mode == "F" else 65535, np.asarray(image, np.float32)
        within = -0.1 * white <= values.min() and values.max() <= 1.1 * white
        require(within, f"its {image.mode} values are not from 0 to {white}; save it as PNG")
        image = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    image.info = {}
    image = _to_srgb(image, profile, name) if profile else image
    # A plain image on the same pixels. The opened one would still hand its file's metadata on.
    image = image._new(image.im) if image.mode == "RGB" else image.convert("RGB")
    if alpha is not None and alpha.getextrema() != (255, 255):
        image.putalpha(alpha)
    image.info = {"dpi": tuple(map(float, dpi))} if dpi and all(10 < x < 1e5 for x in dpi) else {}
    return image


def _to_srgb(image: Image.Image, icc: bytes, name: object) -> Image.Image:
    try:
        transform = _transform(icc)
    except (OSError, ImageCms.PyCMSError):
        notice(f"{name}: its colour profile is damaged, so it is read as sRGB")
        return image
    # Converters often leave a grey or CMYK profile on an image that they have made RGB.
    space = transform.input_mode if transform else ""
    if not transform or not (space == "RGB" or image.mode.removesuffix("A") == space):
        return image
    image = image if image.mode == space else image.convert(space)
    if space != "RGB":
        return transform.apply(image)
    image = image.copy() if image.readonly else image
    return transform.apply_in_place(image)


@functools.lru_cache(maxsize=16)
def _transform(icc: bytes) -> ImageCms.ImageCmsTransform | None:
    """The conversion to sRGB, unless it changes nothing. A profile's name cannot tell that."""
    profile = ImageCms.getOpenProfile(io.BytesIO(icc))
    space = {"GRAY": "L", "CMYK": "CMYK"}.get(profile.profile.xcolor_space.strip(), "RGB")
    transform = ImageCms.buildTransform(
        profile, ImageCms.createProfile("sRGB"), space, "RGB", flags=ImageCms.Flags.NOCACHE
    )
    probe = (51 * np.indices((6, 6, 6), np.uint8)).reshape(3, 1, -1).transpose(1, 2, 0)
    if space == "RGB":
        converted = np.asarray(transform.apply(Image.fromarray(probe)), int)
        return transform if abs(converted - probe).max() > 1 else None
    return transform
