"""Stopping, resuming, saving and sharing a run between processes, for every trainer."""

import errno
import io
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from filelock import FileLock
from helpers import ROOT, failure, from_tiny, make_triplets, read_metrics, run, smoke, tensors_in
from torch.testing import assert_close

from stylevar.train.optim import OptimConfig
from stylevar.train.train_sft import SFTTrainer
from stylevar.utils.data.layouts import find_triplets

# Runs a command and kills it at the Nth call of a function, before that call does anything.
KILLER = """
import os, pathlib, signal, sys, torch
from stylevar.cli import main
from stylevar.train.optim import Optimizer
from stylevar.utils.lora import Adapter
owner, name, count = eval(sys.argv[1])
original, calls = getattr(owner, name), []
def call(*args, **kwargs):
    calls.append(1)
    if len(calls) == count:
        os.kill(os.getpid(), signal.SIGKILL)
    return original(*args, **kwargs)
setattr(owner, name, call)
main(sys.argv[2:])
"""


@pytest.fixture
def commands(tiny, triplets, unpaired, networks):
    """Each trainer's command line for a run in `out`."""
    decoder = ["--encoder", networks / "resnet18.pth"]
    return {
        "sft": lambda out, *f: smoke(
            "sft",
            triplets,
            out,
            *from_tiny(tiny),
            "--drop_path",
            0.3,
            "--blend_jitter",
            0.2,
            *f,
        ),
        "grpo": lambda out, *f: smoke("grpo", triplets, out, "--ckpt", tiny, "--max_steps", 8, *f),
        "tokenizer": lambda out, *f: smoke("train-tokenizer", unpaired, out, *f),
        "decoder": lambda out, *f: smoke("train-decoder", unpaired, out, *decoder, *f),
    }


def training_rows(out):
    return [{k: v for k, v in row.items() if not k.startswith("val_")} for row in read_metrics(out)]


def assert_same_run(first, second):
    assert training_rows(first) == training_rows(second)
    saved = [torch.load(out / "latest.pth") for out in (first, second)]
    assert_close(*map(tensors_in, saved), rtol=0, atol=0)
    assert saved[0]["training"]["trainer"].get("merge") == saved[1]["training"]["trainer"].get(
        "merge"
    )


@pytest.mark.parametrize("trainer", ["sft", "grpo", "tokenizer", "decoder"])
def test_a_run_stopped_after_every_step_equals_an_unbroken_one(commands, tmp_path, trainer):
    run(*commands[trainer](tmp_path / "whole", "--max_steps", 7))
    for steps in range(1, 8):
        run(*commands[trainer](tmp_path / "parts", "--max_steps", steps, "--val_fraction", 0.05))
    assert_same_run(tmp_path / "whole", tmp_path / "parts")


@pytest.mark.parametrize(
    ("trainer", "moment"),
    [
        ("sft", "Optimizer, 'step', 4"),
        ("sft", "os, 'fsync', 5"),  # a checkpoint is half written
        ("grpo", "Adapter, 'merge', 2"),
        ("grpo", "Optimizer, 'step', 6"),  # between two merges, past the last save
        ("grpo", "pathlib.Path, 'replace', 7"),  # there is no latest.pth
    ],
)
def test_a_killed_run_resumes_exactly(commands, tmp_path, trainer, moment):
    run(*commands[trainer](tmp_path / "whole"))
    command = commands[trainer](tmp_path / "killed")
    killed = subprocess.run([sys.executable, "-c", KILLER, moment, *command], capture_output=True)
    assert killed.returncode == -signal.SIGKILL and read_metrics(tmp_path / "killed")
    run(*command)
    assert_same_run(tmp_path / "whole", tmp_path / "killed")
    assert not list((tmp_path / "killed").glob("*.partial"))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_the_step_under_way(commands, tmp_path, monkeypatch, number):
    step = SFTTrainer.step

    def interrupted(self, batch, count, lr):
        if count == 3:
            signal.raise_signal(number)
        return step(self, batch, count, lr)

    monkeypatch.setattr(SFTTrainer, "step", interrupted)
    with pytest.raises(SystemExit, match=str(128 + number)):
        run(*commands["sft"](tmp_path))
    assert torch.load(tmp_path / "latest.pth")["training"]["step"] == 3


def test_a_gradient_that_is_not_finite_is_reported_and_changes_no_weight(
    commands, tmp_path, monkeypatch, capsys
):
    run(*commands["decoder"](tmp_path, "--max_steps", 1))
    before = tensors_in(torch.load(tmp_path / "latest.pth"))
    monkeypatch.setattr(torch.nn.utils, "get_total_norm", lambda _: torch.tensor(torch.nan))
    run(*commands["decoder"](tmp_path, "--max_steps", 2))
    assert "Step 2 made no update" in capsys.readouterr().out
    assert_close(tensors_in(torch.load(tmp_path / "latest.pth")), before, rtol=0, atol=0)
    assert "diverged" in failure(*commands["decoder"](tmp_path, "--max_steps", 30))


def test_a_run_leaves_its_records_and_prunes(commands, tmp_path):
    run(*commands["sft"](tmp_path))
    names = {path.name for path in tmp_path.iterdir() if path.name[0] != "."}
    checkpoints = {"best.pth", "latest.pth", "step-0000004.pth"}
    assert names == checkpoints | {
        "config.yaml",
        "curves.png",
        "metrics.jsonl",
        "samples",
        "tensorboard",
    }
    rows = read_metrics(tmp_path)
    assert [row["step"] for row in rows] == [1, 2, 3, 4, 5, 6] and all(
        row["loss"] > 0 for row in rows
    )
    assert {"val_loss", "val_accuracy_last_scale", "val_loss/scale_4"} <= rows[-1].keys()
    assert yaml.safe_load((tmp_path / "config.yaml").read_text())["blend_jitter"] == 0.2
    run("sft", "--config", tmp_path / "config.yaml", "--max_steps", 7)
    assert read_metrics(tmp_path)[:6] == rows and len(read_metrics(tmp_path)) == 7


def test_the_best_checkpoint_survives_a_resume(commands, tmp_path, monkeypatch):
    scores, validate = iter([1.0, 6.0]), SFTTrainer.validate
    monkeypatch.setattr(
        SFTTrainer, "validate", lambda *a: validate(*a)._replace(score=next(scores))
    )
    run(*commands["sft"](tmp_path, "--max_steps", 2))
    best = (tmp_path / "best.pth").read_bytes()
    run(*commands["sft"](tmp_path, "--max_steps", 4))
    assert (tmp_path / "best.pth").read_bytes() == best


def test_a_wrong_resume_never_starts_afresh_or_overwrites(commands, tmp_path):
    sft, out = commands["sft"], tmp_path / "run"
    assert "typo.pth: no such file" in failure(*sft(out, "--resume", "typo.pth"))
    run(*sft(out, "--max_steps", 2))
    latest = (out / "latest.pth").read_bytes()
    assert "typo.pth: no such file" in failure(*sft(out, "--resume", "typo.pth"))
    assert "optim.lr was 0.003 and is now 0.1" in failure(*sft(out, "--optim.lr", 0.1))
    assert "other settings" in failure(*commands["grpo"](out))
    assert "no training state" in failure(*sft(tmp_path / "new", "--resume", out / "best.pth"))
    with FileLock(out / ".lock"):
        assert "another run" in failure(*sft(out))
    assert (out / "latest.pth").read_bytes() == latest
    for folder in (tmp_path / "fork", tmp_path / "fork", out):
        run(*sft(folder, "--optim.lr", 0.1, "--resume", out / "latest.pth", "--max_steps", 3))
        assert read_metrics(folder)[-1]["lr"] == 0.1 and read_metrics(folder)[-1]["step"] == 3


def test_a_full_disk_is_named_and_the_last_checkpoint_survives(commands, tmp_path, monkeypatch):
    class Full(io.FileIO):
        def write(self, data):
            if self.tell() > 30_000:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data)

    flags, original = ("--val_fraction", 0), Path.open
    run(*commands["sft"](tmp_path, "--max_steps", 2, *flags))
    latest = (tmp_path / "latest.pth").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(
            Path, "open", lambda p, *a, **k: Full(p, "x") if a == ("xb",) else original(p, *a, **k)
        )
        assert "No space left on device" in failure(*commands["sft"](tmp_path, *flags))
    assert (tmp_path / "latest.pth").read_bytes() == latest and not list(tmp_path.glob("*.partial"))
    run(*commands["sft"](tmp_path, *flags))
    assert len(read_metrics(tmp_path)) == 6


@pytest.mark.parametrize("trainer", ["sft", "grpo", "tokenizer"])
def test_micro_batches_and_processes_do_not_change_the_update(commands, tmp_path, trainer):
    extra = {
        "sft": ["--freeze_batch_norm_after", 0],
        "grpo": ["--group_size", 3],
        # One step only, because codes are revived from the first micro-batch.
        "tokenizer": ["--max_steps", 1, "--val_fraction", 0],
    }[trainer]

    def command(name, *flags):
        return commands[trainer](
            tmp_path / name, "--batch_size", 3, "--max_steps", 4, *extra, *flags
        )

    run(*command("whole", "--micro_batch_size", 9))
    run(
        *command(
            "micro", "--micro_batch_size", 1, *["--rollout_batch_size", 1] * (trainer == "grpo")
        )
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = ["--master_addr", "127.0.0.1", "--master_port", str(probe.getsockname()[1])]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node", "2", *address]
    subprocess.run([*torchrun, "-m", "--", "stylevar", *command("shared")], check=True, timeout=300)
    expected = read_metrics(tmp_path / "whole")
    assert trainer != "grpo" or [row["merges"] for row in expected] == [0, 0, 1, 1]
    for name in ("micro", "shared"):
        for row, wanted in zip(read_metrics(tmp_path / name), expected, strict=True):
            assert row == pytest.approx(wanted, rel=2e-3, abs=1e-5)


def test_a_run_skips_and_counts_unreadable_items(tiny, tmp_path):
    data = make_triplets(tmp_path / "data", 10)
    for triplet in find_triplets(data)[:3]:
        triplet.target.write_text("broken")
    flags = [*from_tiny(tiny), "--batch_size", 1, "--max_steps", 10, "--val_fraction", 0]
    flags += ["--freeze_batch_norm_after", 0]  # one 16 px image has no batch statistics
    assert "unreadable" in failure(*smoke("sft", data, tmp_path / "strict", *flags))
    run(*smoke("sft", data, tmp_path / "lenient", *flags, "--max_unreadable", 0.3))
    rows = read_metrics(tmp_path / "lenient")
    assert rows[-1]["unreadable"] == sum(row["loss"] is None for row in rows) == 3


def test_configs_are_read_as_people_save_them(commands, tmp_path):
    text = (ROOT / "configs" / "smoke" / "sft.yaml").read_text().replace("3.0e-3", "1e-5")
    config = tmp_path / "my config.yaml"
    config.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    run(*commands["sft"](tmp_path / "run", "--max_steps", 1), "--config", config)
    assert [row["lr"] for row in read_metrics(tmp_path / "run")] == [1e-5]
    for line, cause in [
        ("learning_rate: 1", "learning_rate"),
        ("keep: 0", "keep"),
        ("seed:", "seed needs a value"),
        ("style_augment:", "style_augment"),
        ("a: [", "my config.yaml"),
    ]:
        config.write_text(f"{text}\n{line}\n")
        assert cause in failure(*commands["sft"](tmp_path / "other"), "--config", config)
    assert "absent.yaml" in failure("sft", "--config", "absent.yaml")


def test_the_default_schedule_is_the_papers():
    rates = [OptimConfig().learning_rate(epoch, total_steps=10) for epoch in range(10)]
    assert rates == pytest.approx([5e-4] * 6 + [1e-4] * 4)
