"""Decoders with the balanced loss, the two that are bundled, and the figures that they make."""

import csv

import figures
import pytest
import torch
from helpers import ROOT, failure, picture, read_metrics, run, smoke, tensors_in
from PIL import Image, ImageStat

from stylevar import InputError, Stylizer
from stylevar.models.baselines.decoder import balanced_features, load_decoder
from stylevar.models.baselines.matching import match_sorted
from stylevar.models.checkpoints import catalog
from stylevar.train.extras.decoder import DecoderRunConfig, DecoderTrainer
from stylevar.utils.config import parse_config
from stylevar.utils.distributed import World


@pytest.fixture(scope="module")
def training(networks, unpaired):
    flags = ["--encoder", networks / "resnet18.pth", "--balanced", "--echoes", 2, "--rule", "efdm"]
    return lambda out_dir, *more: smoke("train-decoder", unpaired, out_dir, *flags, *more)


@pytest.fixture(scope="module")
def trained(training, tmp_path_factory):
    run(*training(folder := tmp_path_factory.mktemp("decoder"), "--max_steps", 36))
    return folder / "latest.pth"


def test_the_papers_config_keeps_the_papers_loss():
    flags = ["--config", str(ROOT / "configs/decoder.yaml"), "--data", "x"]
    config = parse_config(DecoderRunConfig, flags, "x")
    assert (config.balanced, config.echoes, config.identity_weight) == (False, 1, 0)
    assert (config.style_weight, config.width, config.style_augment) == (10, 256, None)


def test_a_run_resumes_exactly_in_the_middle_of_an_echo(training, trained, tmp_path):
    run(*training(tmp_path, "--max_steps", 33))
    run(*training(tmp_path, "--max_steps", 36))
    whole, resumed = ([row["loss"] for row in read_metrics(f)] for f in (trained.parent, tmp_path))
    assert resumed == whole


def test_stylizing_computes_what_training_did(training, trained, tmp_path):
    config = parse_config(DecoderRunConfig, training(tmp_path, "--ckpt", trained)[1:], "x")
    trainer = DecoderTrainer(config, World(torch.device("cpu")))
    example = trainer.train_set.load(0, 0)
    expected = trainer._losses(encoded := trainer._encode([example]), encoded.content)[1][0].clamp(
        0, 1
    )
    stylizer = Stylizer.from_pretrained(trained, dtype="float32", method="efdm", size=32)
    assert (stylizer(example.content, example.style) - expected).abs().mean() < 0.01


@pytest.mark.parametrize("colour", [(250, 250, 245), (8, 8, 12), (200, 20, 30)])
def test_even_a_young_decoder_has_the_styles_colour(trained, colour):
    stylizer = Stylizer.from_pretrained(trained, method="efdm", size=64)
    painted = stylizer(picture(0), Image.new("RGB", (64, 64), colour))
    assert ImageStat.Stat(painted).mean == pytest.approx(colour, abs=25)


def test_efdms_ties_favour_no_part_of_the_picture():
    images = torch.zeros(1, 3, 128, 128)
    blank = balanced_features(torch.zeros(1, 64, 16, 16), images, "efdm")
    by_row = match_sorted(blank, torch.linspace(0, 1, 256).view(16, 16).expand_as(blank))
    assert (by_row[:, :64].mean((0, 1, 3)) - 0.5).abs().max() < 0.06


def test_a_decoder_is_tuned_for_another_rule_exported_and_scored(training, trained, tmp_path):
    tuning = training(tmp_path / "hm", "--ckpt", trained, "--rule", "hm", "--max_steps", 1)
    assert "needs --width 8" in failure(*tuning, "--width", 12)
    run(*tuning)
    run("export", "--ckpt", tmp_path / "hm/latest.pth", "--half", "--out", tmp_path / "hm.pth")
    before, after = (tensors_in(torch.load(path)) for path in (trained, tmp_path / "hm.pth"))
    assert all((t - before[name]).abs().max() < 0.01 for name, t in after.items())
    flags = ["--content", figures.EXAMPLES / "content", "--style", figures.EXAMPLES / "style"]
    flags += ["--num", 1, "--size", 32, "--metrics", "palette", "--out_dir", tmp_path / "eval"]
    run("eval", "--skip_stylevar", "--decoders", tmp_path / "hm.pth", trained, *flags)
    rows = csv.DictReader((tmp_path / "eval/per_sample.csv").read_text().splitlines())
    assert [row["method"].split()[0] for row in rows][:2] == ["HM", "EFDM"]


@pytest.mark.parametrize("rule", ["adain", "efdm"])
def test_mini_names_each_rules_own_decoder(rule, networks):
    decoder, config, _ = load_decoder("mini", rule)
    assert (config.rule, config.encoder) == (rule, "timm/vgg16.tv_in1k") and config.splits
    features = balanced_features(torch.zeros(1, 512, 4, 4), torch.rand(1, 3, 32, 32), rule)
    assert decoder(features).isfinite().all()
    with pytest.raises(InputError, match="is not the encoder"):
        Stylizer.from_pretrained("mini", method=rule, encoder=str(networks / "resnet18.pth"))


@pytest.mark.parametrize(("paper", "count"), [("efdm", 5), ("gatys", 3)])
def test_the_figures_are_drawn(paper, count, trained, networks, tmp_path, monkeypatch):
    monkeypatch.setattr(catalog, "locate_decoder", lambda *_: trained)
    flags = ["--paper", paper, "--size", 64, "--steps", 1, "--out_dir", tmp_path]
    figures.main([*map(str, flags), "--backbone", str(networks / "vgg19_features.pth")])
    assert len(list(tmp_path.glob(f"{paper}_*.jpg"))) == count
