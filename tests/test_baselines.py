"""AdaIN, EFDM and Gatys, against their originals' outputs and their definitions."""

import pytest
import torch
from helpers import (
    CPU,
    difference,
    failure,
    picture,
    read_metrics,
    reference,
    reference_image,
    run,
    smoke,
)
from PIL import Image
from skimage.exposure import match_histograms
from torch.testing import assert_close

from stylevar import InputError, Stylizer
from stylevar.models.baselines.color import coral, transfer_palette
from stylevar.models.baselines.matching import RULES, match_histogram, match_sorted, rule_loss
from stylevar.models.methods.base import Pair
from stylevar.models.methods.feature_matching import FeatureMatching
from stylevar.models.methods.gatys import Gatys, _pyramid_lbfgs
from stylevar.models.options import Controls, GatysOptions
from stylevar.models.perceptual.backbone import gram, relative_error
from stylevar.utils.images import load_square
from stylevar.utils.sorting import argmin, largest, sort_order, sorted_values

SAVED = reference("baselines")
CONTENT, STYLE = reference_image("content")[..., :70, :100], reference_image("style")[..., :64, :64]


def published(networks):
    return str(networks / "adain_decoder.pth"), str(networks / "adain_vgg_normalised.pth")


@pytest.fixture(scope="module")
def adain(networks):
    return FeatureMatching("adain", *published(networks), 32, CPU, torch.float32)


def close(ours, name):
    assert_close(ours.flatten(), SAVED[name].flatten(), atol=1e-4, rtol=1e-4)


def request(method, styles, weights):
    return Pair(method.encode_content(CONTENT), list(map(method.encode_style, styles)), weights, 0)


@pytest.mark.parametrize("rule", ["adain", "adamean", "adastd", "efdm"])
def test_rules_match_the_original(rule):
    close(RULES[rule](SAVED["content_map"], SAVED["style_map"]), f"{rule}_map")


def test_adain_and_coral_match_the_original(adain):
    close(adain.decode(request(adain, [STYLE], [1]), share=1), "adain_image")
    close(coral(STYLE, CONTENT), "coral_style")
    assert coral(torch.zeros_like(STYLE), CONTENT).isfinite().all()


def test_the_trade_off_and_interpolation_act_on_features(adain):
    both = request(adain, [STYLE, STYLE.flip(1)], [0.25, 0.75])
    matched = [RULES["adain"](both.content, style) for style in both.styles]
    features = 0.4 * (0.25 * matched[0] + 0.75 * matched[1]) + 0.6 * both.content
    painted = adain.paint([both], Controls(strength=-0.6))[0]
    assert_close(painted, adain.decoder(features)[0].clamp(0, 1), atol=1e-4, rtol=0)


def test_sort_matching_under_ties_and_other_sizes():
    content = torch.tensor([[[[0.0, 5, 0, 0]]]], requires_grad=True)
    matched = match_sorted(content, torch.arange(8.0).flip(0).view(1, 1, 2, 4))
    assert matched.flatten().tolist() == [1, 7, 3, 5]
    (matched * torch.arange(4)).sum().backward()
    assert content.grad.flatten().tolist() == [0, 1, 2, 3]
    assert match_sorted(content, torch.tensor([[[[9.0, 2]]]])).flatten().tolist() == [2, 9, 2, 9]
    assert match_histogram(content, torch.arange(4.0).view(1, 1, 2, 2)).flatten().tolist() == [
        2,
        3,
        2,
        2,
    ]


def tied(seed, *shape):
    """Values of both signs with many ties, among them both zeros."""
    return (4 * torch.randn(shape, generator=torch.Generator().manual_seed(seed))).round() / 3


@pytest.mark.parametrize("seed", range(5))
def test_the_fast_sort_is_pytorchs_stable_one(seed):
    values = tied(seed, 2, 3, 1 + 40 * seed) * 10.0 ** (9 * seed - 18)
    before, expected = values.clone(), values.sort(stable=True)
    assert torch.equal(sort_order(values), expected.indices)
    assert torch.equal(sorted_values(values), expected.values) and torch.equal(values, before)
    assert torch.equal(argmin(values), values.argmin(-1))
    assert torch.equal(largest(values, 1 + seed), values.topk(1 + seed).values)


@pytest.mark.parametrize("seed", range(6))
def test_histogram_matching_is_scikit_images(seed):
    content, style = tied(seed, 1, 3, 1 + seed, 7), tied(seed + 9, 1, 3, 6 - seed, 1 + 2 * seed)
    expected = match_histograms(content[0].numpy().T, style[0].numpy().T, channel_axis=-1).T
    assert_close(match_histogram(content, style)[0], torch.from_numpy(expected), atol=1e-4, rtol=0)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("seed", range(3))
def test_a_rule_zeroes_its_own_style_loss(rule, seed):
    content, style = torch.randn(2, 2, 3, 6, 5, generator=torch.Generator().manual_seed(seed))
    style = 3 * style + 2
    assert (rule_loss(rule, content, style) > 1).all()
    assert (rule_loss(rule, RULES[rule](content, style), style) < 1e-6).all()


def test_the_palette_teacher_gives_the_styles_mean_and_covariance():
    content, style = reference_image("content"), reference_image("style")
    ours, theirs = (x[0].flatten(1) for x in (transfer_palette(content, style), style))
    assert_close((ours.mean(1), ours.cov()), (theirs.mean(1), theirs.cov()), atol=0.01, rtol=0)
    assert (
        transfer_palette(content, style.mean(1, keepdim=True).expand_as(style)).std(1).max() < 0.01
    )
    assert transfer_palette(torch.zeros_like(content), style).isfinite().all()


def test_decoders_are_tied_to_their_encoder_and_named(networks, unpaired, tmp_path):
    resnet, (decoder, encoder) = networks / "resnet18.pth", published(networks)
    run(
        *smoke(
            "train-decoder",
            unpaired,
            tmp_path,
            "--encoder",
            resnet,
            "--rule",
            "efdm",
            "--max_steps",
            20,
            "--identity_weight",
            1,
        )
    )
    rows = read_metrics(tmp_path)
    assert sum(row["identity"] for row in rows[-4:]) < sum(row["identity"] for row in rows[:4])

    def label(method, ckpt, **options):
        return Stylizer.from_pretrained(ckpt, method=method, **options).method.label

    assert (
        label("efdm", tmp_path / "latest.pth") == "EFDM (encoder resnet18.pth, retrained decoder)"
    )
    assert "EFDM's decoder" in label("adain", tmp_path / "latest.pth")
    assert "of unknown rule" in label("efdm", decoder, encoder=encoder)
    for ckpt, wrong in [
        (decoder, networks / "vgg19_features.pth"),
        (tmp_path / "latest.pth", encoder),
    ]:
        with pytest.raises(InputError, match="is not the encoder"):
            label("adain", ckpt, encoder=str(wrong))


@pytest.mark.parametrize("start", ["content", "noise"])
@pytest.mark.parametrize("coarse_to_fine", [False, True])
def test_gatys_lowers_its_style_loss(networks, start, coarse_to_fine):
    options = GatysOptions(
        str(networks / "vgg19_features.pth"), 15, start, coarse_to_fine=coarse_to_fine
    )
    method = Gatys(options, 32, CPU)
    content, style = (load_square(picture(seed), 32)[None] for seed in (0, 1))
    result = method.transfer(content, style, 0, Controls())[None]
    wanted = method.encode_style(style)[0][1]
    after, before = (
        relative_error(gram(method.backbone(x, ["conv2_1"])[0]), wanted) for x in (result, content)
    )
    assert after < before / 2 and isinstance(method.backbone.stack.pool1, torch.nn.AvgPool2d)
    assert torch.equal(result[0], method.transfer(content, style, 1, Controls())) == (
        start == "content"
    )


def test_gatys_goes_on_when_rounding_hides_its_first_step():
    def rounded(image):
        exact = (image - 1).square().sum()
        return exact + ((exact / 5000).round() * 5000 - exact).detach()

    assert (_pyramid_lbfgs(rounded, torch.zeros(1, 3, 128, 128), 12) - 1).abs().mean() < 0.3


def test_gatys_compares_the_content_at_the_chosen_layer(networks):
    def error(layer):
        backbone = str(networks / "vgg19_features.pth")
        options = GatysOptions(backbone, 20, "noise", beta=0, smoothness=0, content_layer=layer)
        content = load_square(picture(0), 32)[None]
        return (Gatys(options, 32, CPU).transfer(content, content, 0, Controls()) - content).std()

    assert error("conv1_1") < 0.02 < error("conv5_1")
    with pytest.raises(InputError, match="content_layer must be one of conv1_1, relu1_1"):
        error("conv9")


@pytest.mark.parametrize("method", ["adain", "efdm", "hm", "gatys"])
def test_baselines_work_from_the_command_with_the_shared_controls(networks, tmp_path, method):
    for name, image in {
        "c": picture(0, (70, 45)),
        "s": picture(1, (1, 1)),
        "m": Image.new("L", (70, 45)),
    }.items():
        image.save(tmp_path / f"{name}.png")
    decoder, encoder = published(networks)
    weights = (
        ["--gatys.backbone", networks / "resnet18.pth", "--gatys.steps", 15]
        if method == "gatys"
        else ["--ckpt", decoder, "--encoder", encoder]
    )
    files = [
        "--content",
        tmp_path / "c.png",
        "--style",
        tmp_path / "s.png",
        "--out",
        tmp_path / "o.png",
    ]
    command = ["stylize", *files, "--method", method, "--size", 32]
    assert "cannot be downloaded" in failure(*command)
    run(*command, *weights, "--match_colors")
    assert difference(Image.open(tmp_path / "o.png"), picture(0, (70, 45))) > 1
    run(*command, *weights, "--mask", tmp_path / "m.png")
    assert difference(Image.open(tmp_path / "o.png"), picture(0, (70, 45))) == 0
