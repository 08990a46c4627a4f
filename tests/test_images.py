"""Image files as people have them give what their clean equivalents give."""

import io
import struct
import zlib

import numpy as np
import pytest
from helpers import difference, picture
from PIL import Image, ImageCms, ImageOps

from stylevar import InputError
from stylevar.utils.images import find_images, open_image, save_image

CLEAN = picture(0)


def reopened(image, **options):
    buffer = io.BytesIO()
    image.save(buffer, options.pop("format", "PNG"), **options)
    return open_image(buffer)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_exif_rotation(orientation, kind):
    exif = Image.Exif()
    exif[274] = {6: 8, 8: 6}.get(orientation, orientation)
    turned = CLEAN.copy()
    turned.info["exif"] = exif.tobytes()
    stored = Image.fromarray(np.asarray(ImageOps.exif_transpose(turned)))
    exif[274] = orientation
    assert difference(reopened(stored, format=kind, exif=exif), CLEAN) == 0


@pytest.mark.parametrize(
    ("image", "options"),
    [
        (CLEAN.convert("RGBA"), {}),
        (CLEAN.convert("CMYK"), {"format": "TIFF"}),
        (CLEAN, {"format": "WEBP", "lossless": True}),
        (CLEAN, {"format": "BMP"}),
        (
            CLEAN,
            {"icc_profile": ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()},
        ),
    ],
)
def test_colour_formats(image, options):
    result = reopened(image, **options)
    assert result.mode == "RGB" and difference(result, CLEAN) == 0


def test_grey_deep_and_palette_images():
    grey, palette = CLEAN.convert("L"), CLEAN.quantize(16)
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    floats = Image.fromarray(np.asarray(grey, np.float32) / 255)
    for result in (
        reopened(grey),
        reopened(deep),
        *(reopened(i, format="TIFF") for i in (deep, floats)),
    ):
        assert difference(result, grey.convert("RGB")) == 0
    assert difference(reopened(palette), palette.convert("RGB")) == 0
    assert reopened(palette, transparency=0).mode == "RGBA"


def test_an_embedded_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    # The same primaries with red and blue exchanged, under another name.
    swapped = srgb.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    stored = Image.merge("RGB", CLEAN.split()[::-1])
    assert difference(reopened(stored, icc_profile=swapped), CLEAN) < 1


def test_contents_decide_the_format_and_litter_is_ignored(tmp_path):
    wanted = ["sub dir/猫 の 絵.JPG", "png.jpg"]
    for name in [*wanted, ".hidden.png", "__MACOSX/a.png", "sub dir/._a.jpg", "notes.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        CLEAN.save(tmp_path / name, "PNG")
    (tmp_path / "sub dir" / "loop").symlink_to(tmp_path)
    assert find_images(tmp_path) == sorted(tmp_path / name for name in wanted)
    assert all(difference(open_image(tmp_path / name), CLEAN) == 0 for name in wanted)


def test_a_giant_image_is_refused_from_its_header():
    buffer = io.BytesIO()
    CLEAN.save(buffer, "PNG")
    data = bytearray(buffer.getvalue())
    data[16:24] = struct.pack(">II", 50_000, 50_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(InputError, match=r"too large.*2500000000 pixels"):
        open_image(io.BytesIO(data))


def test_a_failed_save_keeps_the_old_file(tmp_path):
    (tmp_path / "wide.webp").write_bytes(b"old")
    with pytest.raises(InputError, match=r"wide\.webp: cannot be written"):
        save_image(Image.new("RGB", (20_000, 1)), tmp_path / "wide.webp")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [
        ("wide.webp", b"old")
    ]
