"""Runs that an earlier version stored still open. Never write the files in `format_1/` again."""

import shutil

import pytest
from helpers import ROOT, make_triplets, read_metrics, run


@pytest.mark.parametrize("stage", ["sft", "grpo"])
def test_a_format_1_run_resumes(stage, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests" / "format_1", tmp_path, dirs_exist_ok=True)
    make_triplets(tmp_path / "data", 10)
    monkeypatch.chdir(tmp_path)
    stored = read_metrics(tmp_path / stage)
    run(stage, "--config", f"{stage}/config.yaml", "--max_steps", len(stored) + 1)
    *kept, added = read_metrics(tmp_path / stage)
    assert kept == stored and added["step"] == len(stored) + 1
    assert added.get("merges") == stored[-1].get("merges")
