"""Where SFT starts, and that it and the tokenizer's trainer learn."""

import math

import pytest
import torch
from helpers import (
    CPU,
    failure,
    from_tiny,
    load_pipeline,
    read_metrics,
    reference_weights,
    run,
    smoke,
)
from torch.testing import assert_close

from stylevar.models.checkpoints.format import read_stored
from stylevar.models.stylevar import ADDITIONS
from stylevar.train.extras.sft_options import SFTOptions, SFTWithOptions
from stylevar.train.optim import OptimConfig, Optimizer
from stylevar.train.sft_start import ModelRequest
from stylevar.train.train_sft import SFTConfig, SFTTrainer
from stylevar.utils.device import mixed_precision
from stylevar.utils.distributed import World


def trainer_for(data, **settings):
    return SFTWithOptions(SFTOptions(data=[str(data)], out_dir="unused", **settings), World(CPU))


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
    stored = read_stored(tmp_path / "best.pth", find_base=False)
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


def test_labels_and_conditions_do_not_depend_on_the_runs_precision(triplets):
    exact, fast = (trainer_for(triplets, ckpt="mini", dtype=d) for d in ("float32", "bfloat16"))
    examples = [exact.train_set.load(index, 0) for index in range(2)]
    labels = (t.token_losses(examples, t.transformer.blend(), False)[2] for t in (exact, fast))
    assert torch.equal(*labels)
    content, inference = (
        fast.stack(examples).content,
        load_pipeline("mini", None, CPU, torch.bfloat16),
    )
    with mixed_precision(CPU, torch.bfloat16):
        features = fast.pipeline.encode_content(content).features
    assert torch.equal(features, inference.encode_content(content).features)


def test_a_plain_steps_loss_is_the_mean_cross_entropy(tiny, triplets):
    trainer = trainer_for(
        triplets, ckpt=str(tiny), drop_path=0, freeze_batch_norm_after=0, dtype="float32"
    )
    examples = [trainer.train_set.load(index, index) for index in range(6)]
    pipeline, batch = load_pipeline(tiny, None, CPU, torch.float32), trainer.stack(examples)
    pyramid, model = pipeline.tokenizer.tokenize(batch.target), pipeline.transformer
    given = pipeline.tokenizer.quantizer.target_input(pyramid)[:, None]
    logits = model(pipeline.conditions(batch.content, batch.style), given, model.blend())
    wanted = torch.nn.functional.cross_entropy(logits.flatten(0, 2), pyramid.tokens.flatten())
    assert trainer.step(examples, 1, 0)["loss"] == pytest.approx(wanted.item(), rel=1e-5)


@pytest.mark.parametrize(
    "option",
    [
        {"drop_path": 0.5},
        {"token_noise": 3},
        {"blend_jitter": 0.5},
        {"panw_gamma": 0.7},
        {"freeze_batch_norm_after": None},
    ],
    ids=str,
)
def test_each_option_changes_training_and_not_validation(tiny, triplets, option):
    plain = {"ckpt": str(tiny), "drop_path": 0, "freeze_batch_norm_after": 0, "dtype": "float32"}
    trainers = [trainer_for(triplets, **settings) for settings in (plain, plain | option)]
    examples = [trainers[0].train_set.load(index, index) for index in range(4)]
    assert_close(*(trainer.measure(examples) for trainer in trainers), rtol=0, atol=0)
    first, second = (trainer.step(examples, 1, 0)["loss"] for trainer in trainers)
    assert first != second


def test_with_its_options_off_the_command_takes_the_papers_steps(tiny, triplets):
    papers = SFTTrainer(SFTConfig(data=[str(triplets)], out_dir="-", ckpt=str(tiny)), World(CPU))
    trainers = [papers, trainer_for(triplets, ckpt=str(tiny))]
    examples = [papers.train_set.load(index, index) for index in range(4)]
    for step in (1, 2):
        first, second = (trainer.step(examples, step, 0.01) for trainer in trainers)
        assert first == second


def test_a_rounded_head_changes_the_loss_by_rounding_alone(tiny, triplets):
    trainers = [
        trainer_for(triplets, ckpt=str(tiny), dtype="bfloat16", rounded_head=r)
        for r in (False, True)
    ]
    examples = [trainers[0].train_set.load(index, index) for index in range(4)]
    first, second = (trainer.step(examples, 1, 0)["loss"] for trainer in trainers)
    assert first != second == pytest.approx(first, rel=1e-3)


@pytest.mark.parametrize("part", ADDITIONS)
def test_each_addition_starts_as_no_change_and_then_learns(part, released, triplets):
    plain = {"ckpt": str(released / "sft.pth"), "dtype": "float32"}
    trainers = [
        trainer_for(triplets, **plain, model=ModelRequest(**on)) for on in ({}, {part: True})
    ]
    examples = [trainers[0].train_set.load(0, 0)]
    assert_close(*(trainer.measure(examples) for trainer in trainers), rtol=0, atol=0)
    before, model = trainers[0].transformer.state_dict(), trainers[1].transformer
    zeros = [t for name, t in model.state_dict().items() if name not in before and not t.any()]
    trainers[1].step(examples, 1, 1e-3)
    assert zeros and all(tensor.any() for tensor in zeros)


def test_drop_path_rises_with_depth_and_keeps_the_mean(tiny, triplets):
    factors = trainer_for(triplets, ckpt=str(tiny), drop_path=0.25)._drop_path(list(range(1000)))
    assert (factors == 0).float().mean((0, 2)).tolist() == pytest.approx([0, 0.25], abs=0.03)
    assert factors.mean().item() == pytest.approx(1, abs=0.02)


def test_disturbed_inputs_get_the_labels_that_correct_them(tiny, triplets):
    trainer = trainer_for(triplets, ckpt=str(tiny), token_noise=30)
    examples = [trainer.train_set.load(index, index) for index in range(8)]
    clean, noisy = (
        trainer.teacher_forcing(examples, trainer.stack(examples), t) for t in (False, True)
    )
    assert not torch.equal(clean[0][:, 0], noisy[0][:, 0])
    assert torch.equal(clean[1][:, 0], noisy[1][:, 0])  # nothing comes before the first scale


def test_the_best_model_has_the_lowest_loss_on_the_last_scale(tiny, triplets):
    trainer = trainer_for(triplets, ckpt=str(tiny))
    metrics, score, _ = trainer.validate([[trainer.train_set.load(0, 0)]])
    assert score == metrics["loss_last_scale"] != metrics["loss"]


@pytest.mark.parametrize(("clip", "moved"), [(1, 1), (100, 5)])
def test_the_mean_gradient_is_clipped(clip, moved):
    layer = torch.nn.Linear(2, 1, bias=False)
    layer.weight.data.zero_()
    optimizer = Optimizer(layer, OptimConfig(clip=clip, method="sgd", weight_decay=0), World(CPU))
    optimizer.accumulate([torch.tensor([3.0, 4.0])] * 2, lambda x: layer(x).sum())
    assert optimizer.step(2, lr=1) == pytest.approx(5)
    assert layer.weight.norm().item() == pytest.approx(moved, rel=1e-5)
