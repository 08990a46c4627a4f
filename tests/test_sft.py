"""Where SFT starts, and that it and the tokenizer's trainer learn."""

import math

import pytest
import torch
from helpers import CPU, ROOT, failure, from_tiny, read_metrics, reference_weights, run, smoke
from torch.testing import assert_close

from stylevar.models.checkpoints.format import read_stored
from stylevar.train.train_grpo import GRPOConfig
from stylevar.train.train_sft import SFTConfig, SFTTrainer
from stylevar.utils.config import parse_config
from stylevar.utils.distributed import World


def trainer_for(data, **settings):
    return SFTTrainer(SFTConfig(data=[str(data)], out_dir="unused", **settings), World(CPU))


def test_plain_var_feeds_both_streams_and_the_resnets_stay_pretrained(
    released, networks, triplets, tmp_path
):
    var, resnet = reference_weights("var_d2"), torch.load(networks / "resnet18.pth")
    torch.save(var, tmp_path / "var.pth")
    paths = {
        "ckpt": tmp_path / "var.pth",
        "vae_ckpt": released / "vae_ch160v4096z32.pth",
        "encoder_weights": networks / "resnet18.pth",
    }
    model = trainer_for(triplets, **{name: str(path) for name, path in paths.items()}).transformer
    attention = model.blocks[1].attn
    assert torch.equal(
        torch.cat([attention.query.weight, attention.key_value.weight]),
        var["blocks.1.attn.mat_qkv.weight"],
    )
    assert torch.equal(attention.query.bias, var["blocks.1.attn.q_bias"])
    assert torch.equal(attention.value_bias, var["blocks.1.attn.v_bias"])
    assert torch.equal(model.head.weight, var["head.weight"])
    pretrained = [tensor for name, tensor in resnet.items() if not name.startswith("fc.")]
    for encoder in (model.content_encoder, model.style_encoder):
        assert_close(list(encoder.state_dict().values()), pretrained, rtol=0, atol=0)


def test_weight_decay_spares_vectors_embeddings_and_temperatures(tiny, triplets):
    trainer = trainer_for(triplets, ckpt=str(tiny))
    decayed = {
        id(p)
        for group in trainer.optimizer.rule.param_groups
        if group["weight_decay"]
        for p in group["params"]
    }
    for name, parameter in trainer.transformer.named_parameters():
        assert (id(parameter) in decayed) == (name.endswith(".weight") and parameter.ndim > 1)


def test_training_from_scratch_starts_uniform_and_learns(triplets, tmp_path):
    run(*smoke("sft", triplets, tmp_path, "--max_steps", 12, "--save_every", 12, "--val_every", 12))
    losses = [row["loss"] for row in read_metrics(tmp_path)]
    assert losses[0] == pytest.approx(math.log(1024), abs=0.01) and losses[-1] < losses[0] - 0.2


def test_unpaired_folders_need_a_teacher(tiny, unpaired, tmp_path):
    command = smoke("sft", unpaired, tmp_path, *from_tiny(tiny))
    assert "--teacher" in failure(*command)
    run(
        *command,
        "--teacher",
        "palette",
        "--token_noise",
        0.5,
        "--model.content_skip",
        "true",
        "--dtype",
        "bfloat16",
    )
    assert read_stored(tmp_path / "latest.pth").transformer.weights["content_skip.weight"].any()


def test_lora_leaves_the_base_alone_and_merges(tiny, triplets, tmp_path):
    assert "LoRA needs" in failure(*smoke("sft", triplets, tmp_path, "--lora_rank", 2))
    command = smoke("sft", triplets, tmp_path, *from_tiny(tiny), "--lora_rank", 2)
    assert "has width 16" in failure(*command, "--model.width", 32)
    run(*command)
    stored = read_stored(tmp_path / "best.pth")
    assert stored.transformer is None and stored.adapter.weights["blocks.0.fc1.lora_B"].any()
    run(
        "merge",
        "--sft_ckpt",
        tiny,
        "--grpo_ckpt",
        tmp_path / "best.pth",
        "--out",
        tmp_path / "m.pth",
    )
    assert read_stored(tmp_path / "m.pth").fingerprint() != read_stored(tiny).fingerprint()


def test_the_tokenizer_learns_and_revives_its_codes(unpaired, networks, tmp_path):
    perceptual = ["--perceptual_weight", 0.1, "--perceptual_network", networks / "resnet18.pth"]
    run(
        *smoke(
            "train-tokenizer",
            unpaired,
            tmp_path,
            "--max_steps",
            30,
            "--save_every",
            30,
            *perceptual,
        )
    )
    rows = read_metrics(tmp_path)
    assert rows[0]["revived_codes"] > 60 and any(row["revived_codes"] for row in rows[1:])
    assert rows[-1]["pixel"] < 0.95 * rows[0]["pixel"] and rows[0]["perceptual"] > 0
    assert len(read_stored(tmp_path / "best.pth").known_codebook().unique(dim=0)) > 48


def test_the_papers_configs_have_nothing_beyond_the_paper():
    def recipe(schema, name):
        return parse_config(
            schema, ["--config", str(ROOT / "configs" / name), "--data", "x"], "test"
        )

    sft, grpo = recipe(SFTConfig, "sft.yaml"), recipe(GRPOConfig, "grpo.yaml")
    extras = (
        sft.teacher,
        sft.panw_gamma,
        sft.token_noise,
        sft.freeze_batch_norm_after,
        sft.quick_start,
    )
    assert not any(
        (*extras, sft.model.content_skip, sft.blend_jitter, sft.lora_rank, grpo.sampling.fade)
    )
    defaults = GRPOConfig(data=["x"], out_dir="y")
    assert (grpo.optim, grpo.merge, grpo.reward) == (
        defaults.optim,
        defaults.merge,
        defaults.reward,
    )
    assert (grpo.batch_size, grpo.group_size, grpo.lora_rank, grpo.lora_alpha) == (16, 16, 256, 512)
