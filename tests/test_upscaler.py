"""The upscaler's parts, its trainer, and the pictures of the bundled one."""

import random

import numpy as np
import pytest
import torch
from helpers import (
    EXAMPLES,
    FAULTS,
    difference,
    failure,
    picture,
    read_metrics,
    run,
    smoke,
    tensors_in,
)
from PIL import Image, ImageDraw, ImageFilter
from torch.testing import assert_close

from stylevar import Stylizer
from stylevar.cutouts import filled, trimmed
from stylevar.models.upscaler.collage import make_collage
from stylevar.models.upscaler.guide import make_guide
from stylevar.train import muon
from stylevar.train.muon import Muon
from stylevar.utils.data.drawings import made_up_style
from stylevar.utils.images import flatten, load_square

PHOTO, STYLE = EXAMPLES / "content/coffee.jpg", EXAMPLES / "style/harvest.jpg"


@pytest.fixture(scope="module")
def mini():
    return Stylizer.from_pretrained("mini")


@pytest.mark.parametrize("seed", range(3))
def test_a_collage_of_an_image_from_itself_is_that_image(seed):
    torch.manual_seed(seed)
    own = [torch.rand(2, 3, 96, 128), *(torch.randn(2, 24, 96 // s, 128 // s) for s in (2, 4, 8))]
    for stride, laid, wanted in zip((1, 2, 4, 8), make_collage(own, own), own, strict=True):
        inside = (..., slice(32 // stride, -32 // stride), slice(32 // stride, -32 // stride))
        assert_close(laid[inside], wanted[inside], atol=0.03, rtol=0)


def test_the_guide_follows_the_paintings_colours_but_not_its_marks():
    content = load_square(PHOTO, 128)[None]
    painting = 0.2 + 0.6 * content.flip(1)
    assert (make_guide(painting, content, painting) - painting).abs().mean() < 0.02
    flat, marks = torch.full_like(content, 0.5), torch.zeros(1, 3, 32, 32)
    marks[..., ::4, :] = 1
    assert make_guide(marks, flat, marks).std((2, 3)).max() < 0.1 * marks.std()


@pytest.mark.parametrize("shape", [(6, 2, 3, 3), (20, 4)])
def test_muon_moves_every_direction_alike(shape):
    torch.manual_seed(0)
    weight = torch.zeros(shape, requires_grad=True)
    weight.grad = torch.randn(shape) * 1e3
    optimizer = Muon([weight], 0.9, weight_decay=0)
    optimizer.param_groups[0]["lr"] = 1
    optimizer.step()
    values = torch.linalg.svdvals(weight.detach().flatten(1))
    assert 0.6 < values.min() <= values.max() < 1.25 and (weight * weight.grad).sum() < 0


def test_made_up_styles_follow_their_seeds():
    drawn = [
        made_up_style(picture(0, (64, 64)), random.Random(s // 2)).tobytes() for s in range(40)
    ]
    assert drawn[::2] == drawn[1::2] and len(set(drawn)) == 20


def test_both_halves_train_resume_and_paint(tiny, unpaired, networks, tmp_path, monkeypatch):
    def train(out, *flags):
        shared = ["--network", networks / "vgg19_features.pth", "--painter", tiny]
        return smoke("train-upscaler", unpaired, tmp_path / out, *shared, *flags)

    monkeypatch.setattr("stylevar.train.extras.echoes._SPAN", 2)
    monkeypatch.setattr("stylevar.train.extras.calibration._PAIRS", 4)
    assert "--ckpt" in failure(*train("a"))
    run(
        *train(
            "encoder",
            "--part",
            "encoder",
            "--max_steps",
            12,
            "--val_every",
            2,
            "--val_fraction",
            0.2,
        )
    )
    losses = [row["val_loss"] for row in read_metrics(tmp_path / "encoder")[1::2]]
    assert losses[-1] < losses[0]
    for out, steps in (("a", 6), ("b", 3), ("b", 6)):
        run(*train(out, "--ckpt", tmp_path / "encoder/latest.pth", "--max_steps", steps))
    start, first, second = (torch.load(tmp_path / n / "latest.pth") for n in ("encoder", "a", "b"))
    assert_close(tensors_in(first), tensors_in(second), rtol=0, atol=0)
    before, after = start["upscaler"]["weights"], first["upscaler"]["weights"]
    assert all(before[name].equal(after[name]) == name.startswith("encoder.") for name in before)
    run("export", "--ckpt", tmp_path / "a/latest.pth", "--out", tmp_path / "u.pth", "--half")
    own, plain = (Stylizer.from_pretrained(tiny, upscaler=u) for u in (tmp_path / "u.pth", "auto"))
    assert plain.upscaler is None and difference(own(PHOTO, STYLE), plain(PHOTO, STYLE)) > 1


def test_grey_inputs_give_grey(mini):
    result = np.asarray(mini(FAULTS / "scene_grey.png", FAULTS / "ink_style.png"), int)
    assert np.ptp(result, axis=2).max() <= 1 and result.std() > 10


def test_the_lowest_strength_gives_the_photograph(mini):
    assert (
        difference(mini(FAULTS / "scene.png", STYLE, strength=-1), Image.open(FAULTS / "scene.png"))
        == 0
    )


def test_seeds_and_blend_weights_show_in_the_result(mini):
    plain = mini(PHOTO, STYLE)
    for change in ({"seed": 1}, {"blend_weights": [1] * 10}):
        assert difference(mini(PHOTO, STYLE, **change), plain) > 1


def test_a_flat_photograph_gets_no_smudge_screen_or_border(mini):
    result = mini(Image.new("RGB", (512, 512), (120, 160, 220)), STYLE).convert("L")
    smooth, levels = (
        np.asarray(result.filter(ImageFilter.GaussianBlur(8)), float),
        np.asarray(result, float),
    )
    assert np.abs(smooth[16:] - smooth[:-16]).mean() < 3
    for period in (2, 4, 8):
        phases = levels.reshape(-1, period, 512 // period, period).mean((0, 2))
        assert np.ptp(phases) < 2.5
    assert (
        abs(levels[0].mean() - levels[3].mean()) < 4
        and abs(levels[:, -1].mean() - levels[:, -4].mean()) < 4
    )


def test_thin_lines_and_faces_survive(mini):
    for name in ("lines.png", "faces.png"):
        given = Image.open(FAULTS / name)
        both = [
            np.asarray(x.convert("L"), float)
            - np.asarray(x.convert("L").filter(ImageFilter.GaussianBlur(3)))
            for x in (given, mini(given, STYLE))
        ]
        assert np.corrcoef([detail.ravel() for detail in both])[0, 1] > 0.6


def brightness(image):
    pixels = np.asarray(image.convert("RGBA"))
    return pixels[pixels[..., 3] == 255, :3].mean()


@pytest.mark.parametrize("native", [False, True])
def test_clear_pixels_count_for_nothing(mini, native):
    scene = FAULTS / "scene.png"
    cut_out, whole = (mini(c, STYLE, native=native) for c in (FAULTS / "cutout.png", scene))
    assert cut_out.getpixel((0, 0))[3] == 0
    assert abs(brightness(cut_out) - brightness(whole)) < 10
    framed, plain = (
        mini(scene, FAULTS / f"{name}.png", native=native)
        for name in ("strokes_clear_margin", "strokes")
    )
    assert difference(framed, plain) == 0


def test_a_solid_shape_is_its_own_ground_and_thin_lines_go_on_white():
    shape, lines = (Image.new("RGBA", (300, 200)) for _ in range(2))
    ImageDraw.Draw(shape).ellipse((200, 20, 280, 90), "red")
    for x in range(10, 290, 20):
        ImageDraw.Draw(lines).line((x, 10, x + 9, 190), "black", 3)
    assert filled(shape).getcolors() == [(300 * 200, (255, 0, 0))]
    assert filled(trimmed(lines)) == flatten(lines)
    assert filled(Image.new("RGBA", (9, 9))).getcolors() == [(81, (255, 255, 255))]


def test_muon_takes_the_same_step_with_and_without_bfloat16_hardware(monkeypatch):
    matrix, steps = torch.randn(12, 40, generator=torch.Generator().manual_seed(0)), []
    for dtype in (torch.float32, torch.bfloat16):
        monkeypatch.setattr(muon, "pick_dtype", lambda *_, dtype=dtype: dtype)
        steps.append(muon._orthogonal(matrix))
    assert (steps[0] - steps[1]).abs().mean() < 0.01 * steps[0].abs().mean()
