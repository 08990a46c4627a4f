"""Image files as people have them give what their clean equivalents give."""

import io
import shutil
import struct
import zlib

import numpy as np
import pytest
import tifffile
from helpers import FAULTS, difference, picture, run
from PIL import Image, ImageCms, ImageOps

from stylevar import InputError
from stylevar.utils.decoding import open_image
from stylevar.utils.images import save_image
from stylevar.utils.listing import find_images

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


def test_a_phones_folder_is_read_whole_and_other_formats_are_named(tmp_path, caplog):
    folder = shutil.copytree(FAULTS / "phone_folder", tmp_path / "phone")
    (folder / "d.DNG").write_bytes(b"raw")
    first, *others = map(open_image, find_images(folder))
    assert len(others) == 2 and all(difference(first, other) < 4 for other in others)
    assert "d.DNG" in caplog.text


def test_a_profile_is_judged_by_its_effect_and_not_its_name():
    assert (
        difference(open_image(FAULTS / "linear_profile.png"), open_image(FAULTS / "scene.png")) < 1
    )


@pytest.mark.parametrize(
    ("name", "said"), [("broken_profile.jpg", "profile"), ("four_frames.gif", "frames")]
)
def test_what_is_passed_over_gets_a_notice(name, said, caplog):
    assert open_image(FAULTS / name).size == Image.open(FAULTS / name).size
    assert name in caplog.text and said in caplog.text


@pytest.mark.parametrize(
    "kind", ["uint8", "uint16", "uint32", "int8", "int16", "float16", "float32", "float64"]
)
@pytest.mark.parametrize("layout", ["minisblack", "miniswhite", "rgb", "planes"])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_tiff_is_read_rightly_or_refused_by_name(kind, layout, compression, tmp_path):
    wanted = CLEAN if layout in ("rgb", "planes") else CLEAN.convert("L")
    values = np.asarray(wanted) / 255
    values = (1 - values if layout == "miniswhite" else values) * (
        1 if "float" in kind else np.iinfo(kind).max
    )
    options = {"photometric": layout, "compression": compression}
    if layout == "planes":
        values, options = (
            values.transpose(2, 0, 1),
            options | {"photometric": "rgb", "planarconfig": "separate"},
        )
    tifffile.imwrite(tmp_path / "a.tif", values.astype(kind), **options)
    try:
        assert difference(open_image(tmp_path / "a.tif"), wanted.convert("RGB")) < 1
    except InputError as error:
        assert "a.tif" in str(error) and kind != "uint8"


def test_floats_that_are_not_from_0_to_1_are_refused():
    with pytest.raises(InputError, match=r"float_0_255\.tif.*not from 0 to 1"):
        open_image(FAULTS / "float_0_255.tif")


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
def test_the_print_size_is_kept(suffix, tiny, tmp_path):
    out = tmp_path / f"out.{suffix}"
    run(
        "stylize",
        "--ckpt",
        tiny,
        "--content",
        FAULTS / "300dpi.jpg",
        "--style",
        FAULTS / "scene.png",
        "--out",
        out,
    )
    assert Image.open(out).info["dpi"] == pytest.approx((300, 300), abs=0.1)


def test_a_200_megapixel_photograph_is_read_and_pillows_limit_stays(tmp_path):
    limit = Image.MAX_IMAGE_PIXELS
    Image.new("L", (16_320, 12_240)).save(tmp_path / "large.jpg")
    assert open_image(tmp_path / "large.jpg").size == (16_320, 12_240)
    assert limit == Image.MAX_IMAGE_PIXELS
