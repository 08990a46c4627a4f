"""The bundled model's configs, and the script that scores it."""

import pytest
import score_mini
import torch
import yaml
from helpers import CPU, ROOT

from stylevar.eval.benchmarks import Item
from stylevar.eval.resemblance import Judges, Pairs
from stylevar.models.options import Networks
from stylevar.train.grpo.reward import RewardConfig, load_reward
from stylevar.train.train_grpo import GRPOConfig
from stylevar.train.train_polish import PolishConfig
from stylevar.train.train_sft import SFTConfig
from stylevar.train.train_tokenizer import TokenizerRunConfig
from stylevar.utils.config import parse_config
from stylevar.utils.data.datasets import Batch

STAGES = {"tokenizer": TokenizerRunConfig, "colour": SFTConfig, "sharpen": TokenizerRunConfig}
STAGES |= {"sft": SFTConfig, "polish": PolishConfig, "grpo": GRPOConfig}


@pytest.mark.parametrize("stage", STAGES)
def test_the_gpu_budget_adds_to_the_cpus(stage):
    flags = ["--data", "x", "--config", str(ROOT / f"configs/mini/{stage}.yaml")]
    more = ["--config", str(ROOT / f"configs/mini/gpu/{stage}.yaml")]
    cpu, gpu = (parse_config(STAGES[stage], argv, stage) for argv in (flags, flags + more))
    assert gpu.batch_size > cpu.batch_size and gpu.val_fraction == cpu.val_fraction == 0.1
    if stage == "tokenizer":
        assert (cpu.model.image_size, gpu.model.image_size) == (128, 256)


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/experiments/*")), ids=lambda p: p.stem)
def test_the_experiments_configs_parse(path):
    trainers = {"train_grpo": GRPOConfig, "train_scratch": SFTConfig}
    if path.stem in trainers:
        flags = ["--config", str(path), "--data", "x", "--out_dir", "x"]
        assert parse_config(trainers[path.stem], flags, "x").val_fraction == 0.1
    else:
        rows = parse_config(score_mini.ScoreConfig, ["--config", str(path)], "x").rows
        assert list(rows.items()) == list(yaml.safe_load(path.read_text())["rows"].items())


@pytest.fixture(scope="module")
def pairs(unpaired):
    contents, styles = (sorted(folder.iterdir()) for folder in unpaired)
    return Pairs([Item(str(i), contents[i], styles[i % 7]) for i in range(14)], 32, CPU)


def test_each_image_resembles_itself(pairs):
    kept, replaced = pairs.resemblance(pairs.contents), pairs.resemblance(pairs.styles)
    torch.testing.assert_close(kept["correlation"], torch.ones(14))
    assert kept["own content"].all() and kept["own palette"].mean() < 0.5
    assert replaced["own palette"].all() and replaced["own content"].mean() < 0.5


@torch.no_grad()
def test_the_judged_reward_is_the_trained_one(pairs, networks):
    source, outputs = str(networks / "resnet18.pth"), (pairs.contents + pairs.styles) / 2
    judged = Judges({"first": source, "second": source}, pairs, torch.float32).losses(outputs, 0.5)
    config = RewardConfig("content_style", 1, 0.5, networks=Networks(vgg=source))
    batch = Batch([], pairs.contents, pairs.styles, None)
    trained = load_reward(config, CPU, torch.float32)(outputs[:, None], batch)[:, 0]
    torch.testing.assert_close(judged["reward"], trained, atol=1e-3, rtol=0)
    torch.testing.assert_close(judged["gram first"], judged["gram second"])


def test_scoring_compares_rows_with_the_first(unpaired, networks, tmp_path):
    flags = {"photos": unpaired[0], "paintings": unpaired[1], "pairs": 3, "out": tmp_path / "t"}
    flags["judges"] = f"{{R: {networks / 'resnet18.pth'}}}"
    flags["rows"] = "{Matched: [histogram], Again: [histogram, histogram], Ours: [mini]}"
    score_mini.main([f"--{name}={value}" for name, value in flags.items()])
    lines = (tmp_path / "t.md").read_text("utf-8").splitlines()
    assert lines[2].endswith("| 1.00 (1.00) |") and not lines[4].endswith("| 1.00 (1.00) |")
    assert lines[8].startswith("| Again | +0.000 [+0.000, +0.000] | +0.000, +0.000 |")
