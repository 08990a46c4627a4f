"""`stylevar stylize` and `Stylizer`, as users call them."""

import shutil
import weakref

import numpy as np
import pytest
import torch
from helpers import EXAMPLES, difference, failure, picture, run
from PIL import Image

from stylevar import InputError, Stylizer, compose
from stylevar.models.methods.stylevar import StyleVARMethod
from stylevar.utils.images import load_square, luminance, squash, to_tensor

CONTENT, STYLE = EXAMPLES / "content" / "chelsea.jpg", EXAMPLES / "style" / "church_at_auvers.jpg"
OTHER_STYLE = EXAMPLES / "style" / "night_cafe.jpg"


@pytest.fixture(scope="module")
def mini():
    return Stylizer.from_pretrained("mini", dtype="float32")


def stylize(out, *flags, content=CONTENT, style=STYLE):
    return [
        "stylize",
        "--content",
        content,
        "--style",
        style,
        "--out",
        out,
        "--dtype",
        "float32",
        *flags,
    ]


def mean_colour(image):
    return np.asarray(image.convert("RGB")).mean((0, 1))


def test_the_command_and_python_agree(mini, tmp_path):
    run(*stylize(tmp_path / "full.png", "--seed", 3))
    run(*stylize(tmp_path / "native.png", "--seed", 3, "--native"))
    full, native = Image.open(tmp_path / "full.png"), Image.open(tmp_path / "native.png")
    assert (full.size, native.size) == (Image.open(CONTENT).size, (128, 128))
    assert difference(full, mini(str(CONTENT), Image.open(STYLE), seed=3)) == 0
    assert difference(native, mini(CONTENT, STYLE, seed=3, native=True)) == 0
    assert difference(native, mini(CONTENT, STYLE, seed=4, native=True)) > 0


def test_mini_keeps_the_content_and_takes_the_palette(mini):
    styles = sorted((EXAMPLES / "style").iterdir())
    palettes = np.stack([mean_colour(Image.open(style)) for style in styles])
    for index, style in enumerate(styles):
        result = mini(CONTENT, style, native=True)
        both = [luminance(x).flatten() for x in (to_tensor(result), load_square(CONTENT, 128))]
        assert torch.stack(both).corrcoef()[0, 1] > 0.6
        assert np.linalg.norm(palettes - mean_colour(result), axis=1).argmin() == index


@pytest.mark.parametrize("size", [(1, 1), (2, 300), (3000, 20), (129, 127)])
def test_any_size_comes_back(mini, size):
    assert mini(picture(0, size), picture(1, size)).size == size


def test_transparency_is_kept_and_location_is_not(tmp_path):
    content, exif = picture(0).convert("RGBA"), Image.Exif()
    content.putalpha(picture(1).convert("L"))
    exif.get_ifd(0x8825)[2] = (48.0, 51.0, 24.0)
    content.save(tmp_path / "in.png", exif=exif)
    for name in ("out.png", "out.jpg"):
        run(*stylize(tmp_path / name, content=tmp_path / "in.png"))
        assert not Image.open(tmp_path / name).getexif()
    assert (
        difference(Image.open(tmp_path / "out.png").getchannel("A"), content.getchannel("A")) == 0
    )


def test_strength_orders_the_distance_from_the_content(mini):
    distances = [
        difference(mini(CONTENT, STYLE, strength=s), Image.open(CONTENT)) for s in (-1, -0.5, 0)
    ]
    assert distances == sorted(distances) and distances[0] < 0.7 * distances[2]


@pytest.mark.parametrize(
    "control",
    [
        {"top_k": 1},
        {"top_p": 0.1},
        {"temperature": 2},
        {"blend_weights": [1] * 10},
        {"match_colors": True},
    ],
)
def test_each_control_changes_the_picture(mini, control):
    assert (
        difference(mini(CONTENT, STYLE, native=True, **control), mini(CONTENT, STYLE, native=True))
        > 0
    )


def test_styles_mix_by_their_weights(mini):
    ends = [mini(CONTENT, style, native=True) for style in (STYLE, OTHER_STYLE)]
    assert (
        difference(mini(CONTENT, [STYLE, OTHER_STYLE], native=True, style_weights=[3, 0]), ends[0])
        == 0
    )
    first, second, mixed = map(
        mean_colour, [*ends, mini(CONTENT, [STYLE, OTHER_STYLE], native=True)]
    )
    assert np.linalg.norm(mixed - (first + second) / 2) < np.linalg.norm(first - second) / 3


def test_masks_place_styles_and_leave_the_rest_alone(mini):
    content = Image.open(CONTENT)
    thirds = [(left, 0, left + 150, content.height) for left in (0, 150, 300)]
    masks = [Image.new("L", content.size), Image.new("RGBA", content.size)]
    masks[0].paste(255, thirds[0])
    masks[1].paste((0, 0, 0, 255), thirds[1])  # black paint on a transparent layer
    result = mini(content, [STYLE, OTHER_STYLE], masks=masks)
    expected = [mini(content, STYLE), mini(content, OTHER_STYLE), content]
    assert all(
        difference(result.crop(box), e.crop(box)) < 0.01
        for box, e in zip(thirds, expected, strict=True)
    )
    with pytest.raises(InputError, match="shape"):
        mini(content, STYLE, masks=Image.new("L", (10, 10)))


def test_keep_colors_changes_only_the_luminance(mini):
    content, kept = Image.open(CONTENT).convert("YCbCr"), mini(CONTENT, STYLE, keep_colors=True)
    changes = [
        difference(a, b)
        for a, b in zip(kept.convert("YCbCr").split(), content.split(), strict=True)
    ]
    assert changes[0] > 5 and max(changes[1:]) < 2


def test_enlarging_restores_edges_and_keeps_strokes():
    photograph = squash(Image.open(CONTENT), 300)
    truth = (
        to_tensor(photograph).mean(0, keepdim=True) * torch.tensor([0.9, 0.6, 0.3])[:, None, None]
    )
    small = compose.resize(truth, (50, 50))
    results = to_tensor(compose.compose(photograph, [small])), compose.resize(small, (300, 300))
    errors = [(x - truth).square().mean() for x in results]
    assert errors[0] < errors[1] / 3
    strokes, flat = torch.rand(3, 50, 50) / 2 + 0.25, Image.new("RGB", (300, 300), "grey")
    kept = to_tensor(compose.compose(flat, [strokes]))
    assert torch.allclose(kept, compose.resize(strokes, (300, 300)), atol=0.01)


def test_bands_leave_no_seam(monkeypatch):
    photograph, painting = picture(0, (200, 150)), to_tensor(picture(1, (20, 20)))
    masks = [picture(2).convert("L")]
    whole = compose.compose(photograph, [painting], masks)
    monkeypatch.setattr(compose, "_BAND_PIXELS", 7 * 200)
    assert difference(compose.compose(photograph, [painting], masks), whole) < 0.001


def test_samples_and_the_strip(mini, tmp_path):
    run(*stylize(tmp_path / "cat.png", "--samples", 2, "--seed", 5, "--batch_size", 1))
    assert difference(Image.open(tmp_path / "cat-6.png"), mini(CONTENT, STYLE, seed=6)) == 0
    assert (tmp_path / "cat-5.png").exists()
    run(*stylize(tmp_path / "strip.png", "--strip"))
    strip = Image.open(tmp_path / "strip.png")
    last = strip.crop((strip.width - 132, strip.height - 132, strip.width - 4, strip.height - 4))
    assert (
        strip.width == 10 * 132 + 4 and difference(last, mini(CONTENT, STYLE, native=True)) < 0.01
    )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--strength", 2], "strength must be from -1 to 1"),
        (["--strength", "nan"], "strength"),
        (["--top_k", -1], "top_k"),
        (["--top_p", 0], "top_p"),
        (["--top_p", 1.5], "top_p"),
        (["--seed", "x"], "seed"),
        (["--blend_weights", 0.5], "10 values"),
        (["--style_weights", 1, 2], "one weight per style"),
        (["--dtype", "int8"], "dtype"),
        (["--device", "tpu"], "device"),
        (["--device", "cuda:99"], "not available"),
        (["--ckpt", "absent.pth"], "absent.pth: no such file"),
        (["--ckpt", CONTENT], "chelsea.jpg: not a checkpoint"),
        (["--colour"], "--colour"),
    ],
)
def test_bad_settings_get_one_line_and_no_output(tmp_path, flags, cause):
    assert cause in failure(*stylize(tmp_path / "out.png", *flags))
    assert not list(tmp_path.iterdir())


def test_bad_files_get_one_line_and_lose_nothing(tmp_path):
    out, own = tmp_path / "out.png", shutil.copy(CONTENT, tmp_path / "own.jpg")
    out.write_bytes(b"an earlier result")
    (tmp_path / "cut.jpg").write_bytes(CONTENT.read_bytes()[:5000])
    (tmp_path / "text.png").write_text("not a picture")
    for name, cause in [
        ("cut.jpg", "truncated"),
        ("text.png", "not an image"),
        ("none.jpg", "no such file"),
    ]:
        for role in ("content", "style"):
            message = failure(*stylize(out, **{role: tmp_path / name}))
            assert name in message and cause in message
    assert "must end in" in failure(*stylize(tmp_path / "out.txt"))
    assert "also an input" in failure(*stylize(own, content=own))
    assert "cannot be written" in failure(*stylize(out / "below.png"))
    assert out.read_bytes() == b"an earlier result" and own.read_bytes() == CONTENT.read_bytes()


@pytest.fixture
def folders(tmp_path):
    names = {"in": ["a.png", "a.jpg", "sub/a.png", "a__b.png"], "styles": ["b__c.png", "c.png"]}
    for seed, path in enumerate(tmp_path / root / name for root in names for name in names[root]):
        path.parent.mkdir(parents=True, exist_ok=True)
        picture(seed).save(path)
    return {"content": tmp_path / "in", "style": tmp_path / "styles"}


def test_folders_give_every_pair_once(mini, folders, tmp_path, monkeypatch, capsys):
    encoded, out = [], tmp_path / "in" / "results"
    for name in ("encode_content", "encode_style"):
        original = getattr(StyleVARMethod, name)
        monkeypatch.setattr(StyleVARMethod, name, lambda *a, f=original: encoded.append(1) or f(*a))
    run(*stylize(out, "--batch_size", 3, **folders))
    first = {path: path.stat().st_mtime_ns for path in out.iterdir()}
    assert (len(first), len(encoded)) == (8, 6)
    run(*stylize(out, **folders))
    assert {path: path.stat().st_mtime_ns for path in out.iterdir()} == first and len(encoded) == 6
    assert "8 were already there" in capsys.readouterr().out
    alone = mini(tmp_path / "in" / "a__b.png", tmp_path / "styles" / "b__c.png")
    assert difference(Image.open(next(out.glob("a__b__b__c-*"))), alone) < 0.05
    run(*stylize(out, "--strength", -0.5, **folders))
    picture(99).save(tmp_path / "in" / "a.png")
    run(*stylize(out, **folders))
    assert len(list(out.iterdir())) == 8 + 8 + 2


def test_a_bad_file_in_a_folder_is_reported_after_the_rest(folders, tmp_path):
    (tmp_path / "in" / "0.jpg").write_text("broken")
    (tmp_path / "styles" / "0.jpg").write_text("broken")
    message = failure(*stylize(tmp_path / "out", **folders))
    assert (
        message.count("0.jpg: not an image") == 2 and len(list((tmp_path / "out").iterdir())) == 8
    )
    assert "holds the inputs" in failure(*stylize(tmp_path / "in", **folders))


def test_settings_that_do_nothing_say_so(tmp_path, caplog):
    run(*stylize(tmp_path / "a.png", "--native", "--seed", 1))
    assert not caplog.text
    run(*stylize(tmp_path / "a.png", "--native", "--size", 64, "--seed", 1, "--temperature", 0))
    assert "size has no effect" in caplog.text and "seed has no effect" in caplog.text
    assert "ckpt/decodr: no such file" in failure(
        *stylize(tmp_path / "a.png", "--method", "adain", "--ckpt", "ckpt/decodr")
    )


def test_a_folder_run_holds_only_some_styles_at_a_time(tiny, folders, tmp_path, monkeypatch):
    encoded, original = [], StyleVARMethod.encode_style

    def encode(self, image):
        assert sum(reference() is not None for reference in encoded) <= 2
        encoded.append(weakref.ref((result := original(self, image)).features))
        return result

    for seed in range(6):
        picture(seed).save(folders["style"] / f"more{seed}.png")
    monkeypatch.setattr(StyleVARMethod, "encode_style", encode)
    monkeypatch.setattr("stylevar.folders._STYLES_HELD", 1)
    run(*stylize(tmp_path / "out", "--ckpt", tiny, "--batch_size", 1, **folders))
    assert len(encoded) == 8 and len(list((tmp_path / "out").iterdir())) == 32


def test_tensors_arrays_and_lists_come_back_as_they_went_in(tiny):
    stylizer, images = (
        Stylizer.from_pretrained(tiny, dtype="float32"),
        [picture(n) for n in range(4)],
    )
    wanted = [to_tensor(stylizer(images[n], images[n + 2])) for n in range(2)]
    tensors = torch.stack(list(map(to_tensor, images)))
    assert torch.equal(stylizer(tensors[0], tensors[2]), wanted[0])
    assert torch.allclose(stylizer(tensors[:2], tensors[2:]), torch.stack(wanted), atol=0.005)
    assert stylizer(tensors[:1].double().requires_grad_(), images[2]).dtype == torch.double
    array = stylizer(np.asarray(images[0]), np.asarray(images[2]))
    assert array.dtype == np.uint8 and torch.equal(to_tensor(array), wanted[0])
    mixed = stylizer([images[0], tensors[1]], images[2])
    assert [type(result) for result in mixed] == [Image.Image, torch.Tensor]
    samples = stylizer(images[0], images[2], seed=3, samples=2)
    assert len(samples) == 2 and difference(samples[1], stylizer(images[0], images[2], 4)) < 0.05
    for content, style, keywords, cause in [
        (tensors[0] * 255, images[0], {}, r"in \[0, 1\]"),
        (tensors[0].permute(1, 2, 0), images[0], {}, "shaped"),
        (tensors[0].byte(), images[0], {}, "floats"),
        (tensors[0].numpy(), images[0], {}, "uint8"),
        (tensors[:2], tensors[:3], {}, "1 or 2, not 3"),
        (None, images[0], {}, "a path"),
        (images[0], images[0], {"strenght": 1}, "strenght"),
    ]:
        with pytest.raises(InputError, match=cause):
            stylizer(content, style, **keywords)
