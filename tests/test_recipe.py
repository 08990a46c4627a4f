"""The paper's configs, value by value, and those of the bundled model and the experiments."""

import dataclasses

import pytest
from helpers import ROOT

from stylevar.eval.config import EvalConfig
from stylevar.make_triplets import TripletsConfig
from stylevar.models.checkpoints import catalog
from stylevar.models.checkpoints.format import read_stored
from stylevar.models.scales import PAPER_SCALES
from stylevar.models.stylevar import ADDITIONS
from stylevar.train.extras.decoder import DecoderRunConfig
from stylevar.train.extras.polish import PolishConfig
from stylevar.train.extras.sft_options import SFTOptions
from stylevar.train.extras.tokenizer import TokenizerRunConfig
from stylevar.train.extras.upscaler import UpscalerRunConfig
from stylevar.train.optim import OptimConfig
from stylevar.train.train_grpo import GRPOConfig
from stylevar.utils.config import parse_config

STAGES = {"tokenizer": TokenizerRunConfig, "colour": SFTOptions, "sharpen": TokenizerRunConfig}
STAGES |= {"sft": SFTOptions, "polish": PolishConfig, "grpo": GRPOConfig}
STAGES |= {"upscaler_encoder": UpscalerRunConfig, "upscaler": UpscalerRunConfig}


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
    trainers = {"train_grpo": GRPOConfig}
    trainers |= {"train_finished_polish": PolishConfig, "train_finished_grpo": GRPOConfig}
    trainers |= {"train_decoder": DecoderRunConfig}
    if path.stem in trainers:
        under = ["--config", str(ROOT / "configs/mini" / path.name.rpartition("_")[2])] * (
            "finished" in path.stem or "decoder" in path.stem
        )
        flags = [*under, "--config", str(path), "--data", "x", "--out_dir", "x"]
        assert parse_config(trainers[path.stem], flags, "x").val_fraction == 0.1
    else:
        config = parse_config(EvalConfig, ["--config", str(path)], "x")
        assert len(config.labels) == len(config.ckpt + config.method + config.decoders)


@pytest.mark.parametrize("budget", [[], ["smoke"], ["gpu"]], ids=str)
def test_the_replica_has_the_papers_scales_and_design(budget):
    def parsed(schema, stage, *flags):
        files = [ROOT.joinpath("configs/replica", *own, f"{stage}.yaml") for own in ([], budget)]
        return parse_config(
            schema, [*(f"--config={f}" for f in files if f.exists()), *flags], stage
        )

    run = ["--data", "x", "--out_dir", "x"]
    tokenizer, sft = parsed(TokenizerRunConfig, "tokenizer", *run), parsed(SFTOptions, "sft", *run)
    triplets = parsed(TripletsConfig, "triplets", "--content", "x", "--style", "x", *run[2:])
    assert (
        tokenizer.model.scales == PAPER_SCALES and tokenizer.model.image_size == triplets.image_size
    )
    assert tokenizer.val_fraction == triplets.val_fraction
    assert not sft.model.given().keys() & {*ADDITIONS, "blend_weights"}
    assert not (sft.token_noise or sft.panw_gamma or sft.teacher)
    assert parsed(EvalConfig, "table").labels[0] == "SFT"
    assert parsed(EvalConfig, "probes").num == parsed(EvalConfig, "table").num
    if not budget:
        bundled = read_stored(catalog.locate("replica-sft"))
        assert bundled.tokenizer.config == tokenizer.model
        assert vars(bundled.transformer.config).items() >= sft.model.given().items()


def test_the_bundled_weights_stay_small():
    sizes = {path: path.stat().st_size for path in catalog.bundled_files()}
    replica = sum(size for path, size in sizes.items() if path.parent.name == "replica")
    assert 0 < replica <= 12e6 and sum(sizes.values()) < 40e6


def recipe(schema, name):
    """Every setting that affects what is learned."""
    config = parse_config(schema, ["--config", str(ROOT / "configs" / name), "--data", "x"], "x")
    free = "data out_dir resume micro_batch_size rollout_batch_size val_items val_every save_every"
    free += " keep max_unreadable workers"
    return {k: v for k, v in dataclasses.asdict(config).items() if k not in free.split()}


PLAIN = {
    "rotation": 0,
    "brightness": 0,
    "crop": 1,
    "flip": False,
    "recolor": 0,
    "window": None,
    "bold": 0,
    "made_up": 0,
    "wash": 0,
}
OPTIM = {
    "final_lr_ratio": 0.2,
    "drop_at": 0.6,
    "betas": (0.9, 0.95),
    "method": "adamw",
    "muon_ratio": 0,
}
SHARED = {
    "device": "auto",
    "dtype": "auto",
    "max_steps": None,
    "seed": 0,
    "val_fraction": 0.05,
    "vae_ckpt": None,
    "split_by": None,
    "activation_checkpointing": False,
    "compile": False,
}


def test_the_papers_sft_config():
    settings = recipe(SFTOptions, "sft.yaml")
    assert set(settings.pop("model").values()) == {None} and settings == SHARED | {
        "ckpt": "var",
        "epochs": 10,
        "batch_size": 128,
        "optim": OPTIM
        | {
            "lr": 5e-4,
            "schedule": "two_step",
            "warmup_steps": 400,
            "weight_decay": 0.05,
            "clip": 2,
        },
        "encoder_weights": "https://download.pytorch.org/models/resnet18-f37072fd.pth",
        "content_augment": PLAIN | {"rotation": 3, "brightness": 0.1},
        "style_augment": PLAIN | {"crop": 0.8},
        **dict.fromkeys(
            ["lora_rank", "lora_alpha", "drop_path", "teacher", "freeze_batch_norm_after"]
        ),
        **dict.fromkeys(
            ["blend_jitter", "panw_gamma", "token_noise", "quick_start", "rounded_head"], 0
        ),
    }


def test_the_papers_grpo_config():
    settings = recipe(GRPOConfig, "grpo.yaml")
    reward = settings.pop("reward")
    assert (reward["name"], reward["scale"], reward["upscaler"]) == ("dreamsim", 5, None)
    assert settings == SHARED | {
        "val_fraction": None,  # the starting model's, which for the paper's is 0.05
        "extremes": None,
        "ckpt": "sft",
        "epochs": 3,
        "batch_size": 16,
        "group_size": 16,
        "optim": OPTIM
        | {"lr": 1e-5, "schedule": "constant", "warmup_steps": 0, "weight_decay": 0.01, "clip": 1},
        "lora_rank": 256,
        "lora_alpha": None,  # twice the rank
        "sampling": {"top_k": 900, "top_p": 0.96, "temperature": 1, "fade": False},
        "blend_weights": (0.2, 0.3, 0.4, 0.4, 0.5, 0.5, 0.6, 0.6, 0.7, 0.8),
        "std_floor": 0.01,
        "clip_range": 0.2,
        "kl_coef": 0.1,
        "max_kl": 5,
        "panw_gamma": 0.7,
        "updates_per_rollout": 1,
        "loss_dtype": "float32",
        "merge": {
            "enabled": True,
            "average_decay": 0.99,
            "cooldown": 300,
            "min_gain": 0.05,
            "patience": 50,
            "emergency_kl": 2,
            "emergency_cooldown": 50,
        },
    }


def test_the_quick_grpo_config_is_the_papers_with_two_savings():
    savings = {"loss_dtype": "auto", "extremes": 1}
    assert recipe(GRPOConfig, "grpo_fast.yaml") == recipe(GRPOConfig, "grpo.yaml") | savings


def test_the_authors_own_run_warms_up_and_then_falls():
    optim = OptimConfig(**recipe(SFTOptions, "sft_authors.yaml")["optim"])
    rates = [optim.learning_rate(step, 100_000) for step in (0, 950, 5000, 53_500, 100_000)]
    assert rates == pytest.approx([0, 1.1e-4, 2.2e-4, 1.111e-4, 2.2e-6], abs=2e-7)
