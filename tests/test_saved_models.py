"""Whatever a trainer saves opens, for as long as the user keeps that file."""

import random
import shutil

import pytest
import torch
from helpers import from_tiny, picture, run, save_tiny_model, smoke
from torch.testing import assert_close

from stylevar import Stylizer
from stylevar.models.checkpoints.format import read_stored
from stylevar.models.checkpoints.load import read_model
from stylevar.models.stylevar import ADDITIONS


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def painted(ckpt):
    return Stylizer.from_pretrained(ckpt, dtype="float32")(picture(0), picture(1)).tobytes()


@pytest.mark.parametrize("seed", range(12))
def test_a_drawn_config_trains_loads_and_merges(seed, triplets, networks, tmp_path):
    rng = random.Random(seed)
    sizes = {"depth": rng.choice([1, 2]), "heads": rng.choice([1, 2, 4])}
    base = save_tiny_model(
        tmp_path / "base.pth", **sizes, **{n: rng.random() < 0.4 for n in ADDITIONS}
    )
    stage = ["sft", "grpo", "polish"][seed % 3]
    flags = ["--lora_rank", rng.choice([1, 3, 17, 200]), "--lora_alpha", rng.choice(["null", 0.5])]
    flags += ["--dtype", rng.choice(["float32", "bfloat16"]), "--max_steps", 2, "--batch_size", 2]
    flags += ["--optim.muon_ratio", rng.choice([0, 2]), "--val_fraction", 0.3, "--val_items", 1]
    flags += {
        "sft": [*from_tiny(base), *(w for k, v in sizes.items() for w in (f"--model.{k}", v))],
        "grpo": ["--ckpt", base, "--merge.cooldown", rng.choice([1, 9])],
        "polish": ["--ckpt", base, "--reward.networks.vgg", networks / "resnet18.pth"],
    }[stage]
    run(*smoke(stage, triplets, "run", *flags))
    for name in ("run/best.pth", "run/latest.pth"):
        run("merge", "--sft_ckpt", base, "--grpo_ckpt", name, "--out", "m.pth", "--overwrite")
        run("export", "--ckpt", name, "--out", "folder", "--overwrite")
        assert painted(name) == painted("m.pth") == painted("folder")


@pytest.mark.parametrize("source", ["latest.pth", "best.pth"])
@pytest.mark.parametrize("base_flags", [[], ["--lora_rank", 2]], ids=["whole", "adapter"])
def test_a_base_outlives_its_runs_pruning(source, base_flags, tiny, triplets, tmp_path):
    sft = smoke("sft", triplets, "sft", *from_tiny(tiny), "--val_fraction", 0.3, *base_flags)
    run(*sft, "--max_steps", 2)
    run(*smoke("grpo", triplets, "grpo", "--ckpt", f"sft/{source}", "--max_steps", 1))
    before, elsewhere = painted("grpo/latest.pth"), shutil.copy("grpo/best.pth", "kept.pth")
    run(*sft, "--max_steps", 10, "--val_every", 2)
    assert painted("grpo/latest.pth") == painted(elsewhere) == before
    shutil.rmtree("sft")
    shutil.move("grpo", "moved")
    (base,) = (tmp_path / "moved").glob("base-*.pth")
    run("merge", "--sft_ckpt", base, "--grpo_ckpt", "moved/best.pth", "--out", "m.pth")
    assert painted("moved/latest.pth") == painted("m.pth") == before


def test_an_adapter_keeps_the_tokenizer_that_it_was_trained_with(tiny, triplets, tmp_path):
    run(*smoke("train-tokenizer", triplets, "vae", "--ckpt", tiny, "--model.vocab_size", 32))
    run(
        *smoke(
            "grpo",
            triplets,
            "grpo",
            "--ckpt",
            tiny,
            "--vae_ckpt",
            "vae/latest.pth",
            "--max_steps",
            1,
        )
    )
    run("merge", "--sft_ckpt", tiny, "--grpo_ckpt", "grpo/latest.pth", "--out", "m.pth")
    tuned = read_stored(tmp_path / "vae/latest.pth").tokenizer.weights
    assert not torch.equal(
        *(w["decoder.conv_out.bias"] for w in (tuned, read_stored(tiny).tokenizer.weights))
    )
    for name in ("grpo/latest.pth", "m.pth"):
        assert_close(read_model(tmp_path / name, None).tokenizer.weights, tuned, rtol=0, atol=0)
