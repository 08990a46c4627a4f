"""Every setting takes effect or is refused, and has one spelling."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import CPU, EXAMPLES, FAULTS, difference, failure, picture, run, smoke
from PIL import Image

from stylevar import InputError, Stylizer
from stylevar.eval import infer_grpo
from stylevar.eval.config import EvalConfig
from stylevar.generalize import GeneralizeConfig
from stylevar.settings import StylizeConfig
from stylevar.train.extras.decoder import DecoderRunConfig
from stylevar.train.extras.sft_options import SFTOptions
from stylevar.train.optim import OptimConfig, Optimizer
from stylevar.train.train_grpo import GRPOConfig
from stylevar.utils.config import parse_config
from stylevar.utils.distributed import World
from stylevar.utils.grid import labelled_grid

PHOTO, STYLE = FAULTS / "scene.png", EXAMPLES / "style/harvest.jpg"
REQUIRED = {StylizeConfig: "--content a --style b --out c", EvalConfig: ""}


@pytest.fixture(scope="module")
def mini():
    return Stylizer.from_pretrained("mini")


def parsed(schema, flag, words):
    value = parse_config(
        schema, f"{REQUIRED.get(schema, '--data a --out_dir b')} --{flag} {words}".split(), "x"
    )
    for name in flag.split("."):
        value = getattr(value, name)
    return value


@pytest.mark.parametrize(
    ("schema", "flag", "numbers"),
    [
        (StylizeConfig, "blend_weights", [0.1, 0.2]),
        (StylizeConfig, "gatys.layer_weights", [1, 2, 3, 4, 5]),
        (EvalConfig, "blend_weights", [0.1]),
        (GRPOConfig, "blend_weights", [0.1, 0.2]),
        (GRPOConfig, "optim.betas", [0.1, 0.2]),
        (SFTOptions, "model.blend_weights", [0.1, 0.2]),
        (DecoderRunConfig, "style_augment.window", [0.1, 0.2]),
        (GeneralizeConfig, "stages", [2]),
    ],
)
def test_a_list_is_written_alike_at_any_depth(schema, flag, numbers):
    for words in (" ".join(map(str, numbers)), str(numbers), str(numbers).replace(" ", "")):
        assert list(parsed(schema, flag, words)) == numbers


@pytest.mark.parametrize(
    ("schema", "flag"),
    [
        (SFTOptions, "quick_start"),
        (SFTOptions, "model.stream_tags"),
        (GRPOConfig, "sampling.fade"),
        (DecoderRunConfig, "style_augment.flip"),
    ],
)
def test_a_bare_switch_is_true_at_any_depth(schema, flag):
    assert [parsed(schema, flag, words) for words in ("", "true", "false")] == [True, True, False]


@pytest.mark.parametrize("muon_ratio", [0, 1])
def test_weight_decay_applies_under_either_rule(muon_ratio):
    layer = torch.nn.Linear(2, 2)
    before = layer.weight.clone()
    optimizer = Optimizer(layer, OptimConfig(weight_decay=0.5, muon_ratio=muon_ratio), World(CPU))
    optimizer.accumulate([], None)
    optimizer.step(1, lr=0.1)
    torch.testing.assert_close(layer.weight, 0.95 * before)


def test_a_size_that_differs_from_the_checkpoints_is_refused(tiny, unpaired, tmp_path):
    command = ["train-tokenizer", "--ckpt", tiny, "--data", *unpaired, "--out_dir", tmp_path]
    for width in (64, 160):  # the second is the default
        assert "has width 8" in failure(*command, "--model.width", width)


def test_settings_that_could_do_nothing_are_refused(tiny, triplets, tmp_path):
    stylize = ["stylize", "--content", PHOTO, "--style", STYLE, "--out", tmp_path / "a.png"]
    for command, cause in [
        (["sft", "--ckpt", tiny, "--quick_start", "--data", "a", "--out_dir", "b"], "quick_start"),
        (["sft", "--lora_alpha", 2, "--data", "a", "--out_dir", "b"], "needs a lora_rank"),
        ([*stylize, "--native", "--stroke_size", 2], "needs the upscaler"),
        ([*stylize, "--format", "jpg"], "for folders"),
        (["eval", "--omnistyle_root", triplets, "--adain_decoder", "mini"], "--also_adain"),
        (
            ["export", "--ckpt", "ckpt/mini/adain.pth", "--temperature", 1, "--out", tmp_path],
            "--temp",
        ),
        (smoke("generalize", triplets, tmp_path, "--split_by", "item"), "split_by"),
    ]:
        assert cause in failure(*command)


@pytest.mark.parametrize("result", ["255 * c", "2 * c - 1", "c / 0 * 0"])
def test_a_plug_in_that_paints_on_another_scale_is_refused(result, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scaled.py").write_text(f"paint = lambda c, s: {result}")
    with pytest.raises(InputError, match="must return values from 0 to 1, not from"):
        Stylizer.from_pretrained(method="scaled:paint", size=32)(picture(0), picture(1))


@pytest.mark.parametrize("protocol", ["held_out", "paper"])
def test_the_comparison_grid_has_evaluations_models_and_pixels(
    protocol, triplets, tmp_path, monkeypatch
):
    flags = ["--omnistyle_root", triplets, "--val_fraction", 1, "--num", 1, "--protocol", protocol]
    shown = {}
    monkeypatch.setattr(infer_grpo, "labelled_grid", lambda c: shown.update(c) or labelled_grid(c))
    both = ["--sft_ckpt", "mini", "--grpo_ckpt", "mini", "--out", tmp_path / "grid.png"]
    infer_grpo.main(list(map(str, [*flags, *both])))
    for column, name in (("SFT", "mini-sft"), ("GRPO", "mini-grpo")):
        run("eval", "--ckpt", name, *flags, "--metrics", "l1", "--out_dir", tmp_path / name)
        pixels = (shown[column][0] * 255).round().byte().permute(1, 2, 0).numpy()
        assert any(
            np.array_equal(Image.open(p), pixels) for p in (tmp_path / name).glob("cache/*.png")
        )
    assert not torch.equal(shown["SFT"], shown["GRPO"])


def test_a_group_of_options_may_be_a_dict_and_the_callers_modes_change_nothing(mini, networks):
    options = {"gatys": {"steps": 2, "backbone": networks / "resnet18.pth"}, "size": 32}
    with pytest.raises(InputError, match="no keyword 'step'"):
        Stylizer.from_pretrained(method="gatys", gatys={"step": 2})
    for load in (lambda: mini, lambda: Stylizer.from_pretrained(method="gatys", **options)):
        outside = load()(PHOTO, STYLE)
        with torch.autocast("cpu"), torch.inference_mode():
            assert difference(load()(PHOTO, STYLE), outside) == 0


def test_every_kind_of_mask_is_read_alike(mini):
    wanted = mini(PHOTO, STYLE, masks=FAULTS / "mask.png", native=True)
    array = np.asarray(Image.open(FAULTS / "mask.png").convert("L")) > 127
    for mask in (
        FAULTS / "mask_one_soft_pixel.png",
        FAULTS / "mask_0_1.png",
        array,
        torch.tensor(array),
    ):
        assert difference(mini(PHOTO, STYLE, masks=mask, native=True), wanted) < 0.01
    assert difference(mini(PHOTO, STYLE, native=True), wanted) > 5


def test_a_mix_goes_under_one_mask(mini):
    styles, mask = (
        [STYLE, EXAMPLES / "style/alice.jpg"],
        Image.open(FAULTS / "mask.png").convert("L"),
    )
    mixed = mini(PHOTO, styles, style_weights=[1, 2])
    wanted = Image.composite(mixed, Image.open(PHOTO).convert("RGB"), mask)
    assert difference(mini(PHOTO, styles, style_weights=[1, 2], masks=mask), wanted) < 0.01


def test_larger_strokes_put_more_of_the_texture_at_coarse_sizes(mini):
    def coarse_share(stroke_size):
        flat = Image.effect_noise((512, 512), 2).convert("RGB")
        levels = np.asarray(mini(flat, STYLE, stroke_size=stroke_size).convert("L"), float)
        return np.abs(levels[8:] - levels[:-8]).mean() / np.abs(np.diff(levels, axis=0)).mean()

    assert coarse_share(1) < coarse_share(2) < coarse_share(4)


MEMORY = """
import resource
from PIL import Image
from stylevar import Stylizer
mini, small = Stylizer.from_pretrained("mini"), Image.effect_noise((64, 64), 50)
for content, count in ((small, 2), (small, 16), (small.resize((40, 60_000)), 1)):
    mini(content, [small] * count)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts memory as Linux does")
def test_memory_follows_the_pixels():
    done = subprocess.run([sys.executable, "-c", MEMORY], capture_output=True, check=True)
    two_styles, many_styles, tall = map(int, done.stdout.split())
    assert many_styles < two_styles + 400 and tall < two_styles + 600
