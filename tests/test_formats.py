"""Runs that an earlier version stored still open. Never write the files in `format_1/` again."""

import shutil

import pytest
from helpers import ROOT, make_domains, make_triplets, read_metrics, run

from stylevar.models.checkpoints.format import read_stored


@pytest.fixture(autouse=True)
def stored_files(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests" / "format_1", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("command", ["sft", "grpo", "train-tokenizer", "train-decoder"])
def test_a_format_1_run_resumes(command, networks, tmp_path):
    make_triplets(tmp_path / "data", 10)
    shutil.copy(networks / "adain_vgg_normalised.pth", "encoder.pth")
    stored = read_metrics(out := tmp_path / command.removeprefix("train-"))
    run(command, "--config", out / "config.yaml", "--max_steps", len(stored) + 1)
    *kept, added = read_metrics(out)
    assert kept == stored and added["step"] == len(stored) + 1
    assert added.get("merges") == stored[-1].get("merges")


def test_format_1_classifier_runs_resume(tmp_path, capsys):
    make_domains(tmp_path / "domains", ["a", "b"])
    run("generalize", "--config", "generalize.yaml", "--max_steps", 3)
    assert capsys.readouterr().out.count("Resuming") == 2
    assert len(read_metrics(tmp_path / "generalize/leave_one_out/a/efdmix-0")) == 3


def test_a_format_1_exported_adapter_finds_its_base(tmp_path):
    stored = read_stored(tmp_path / "adapter.pth")
    assert stored.transformer and stored.tokenizer
    assert stored.adapter.base == read_stored(tmp_path / "model.pth").fingerprint()


def test_the_bundled_weights_that_users_adapters_are_tied_to_never_change():
    found = [
        read_stored(ROOT / "ckpt/mini" / name).fingerprint() for name in ("sft.pth", "grpo.pth")
    ]
    assert found == ["68b8a001001a1144", "20bab5efbfd8aab0"]
