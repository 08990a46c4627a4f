"""The package's structure and its launch scripts."""

import ast
import os
import subprocess
import sys

import pytest
import torch
import yaml
from helpers import EXAMPLES, ROOT, read_metrics, smoke

MAY_IMPORT = {
    "utils": {"utils"},
    "models": {"utils", "models", "ckpt"},
    "train": {"utils", "models", "train"},
    "eval": {"utils", "models", "eval"},
}


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_run_one_way(folder):
    for path in (ROOT / folder).rglob("*.py"):
        nodes = [n for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.ImportFrom)]
        ours = {(n.module + ".").split(".")[1] for n in nodes if n.module.startswith("stylevar")}
        assert ours <= MAY_IMPORT[folder], path


def test_the_papers_files_import_no_extras():
    papers = [*(ROOT / "train").glob("*.py"), *(ROOT / "train/grpo").glob("*.py")]
    assert len(papers) > 10 and not [path for path in papers if ".extras" in path.read_text()]


def test_one_picture_imports_no_compiler_and_no_model_zoo(tmp_path):
    pair = ["--content", EXAMPLES / "content/coffee.jpg", "--style", EXAMPLES / "style/alice.jpg"]
    imported = imports_of("stylize", *pair, "--out", tmp_path / "out.png")[1]
    slow = {"torchvision", "torch._dynamo", "sympy", "scipy", "transformers", "huggingface_hub"}
    assert "torch" in imported and not imported & slow


def imports_of(*command):
    python = [sys.executable, "-X", "importtime", "-m", "stylevar"]
    done = subprocess.run([*python, *command], capture_output=True, text=True, check=True)
    return done.stdout, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize("command", [[], ["stylize"], ["download"]])
def test_help_imports_nothing_heavy(command):
    printed, imported = imports_of(*command, "--help")
    assert "usage: stylevar" in printed and not imported & {"torch", "numpy", "transformers"}


def launch(cwd, *command):
    environment = os.environ | {"PYTHON": sys.executable}
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_the_papers_pipeline_runs_from_any_directory(triplets, tmp_path):
    scripts = ROOT / "scripts"
    launch(
        tmp_path,
        "bash",
        scripts / "run_train.sh",
        *smoke("sft", triplets, "my sft", "--max_steps", 2)[1:],
    )
    assert len(read_metrics(tmp_path / "my sft")) == 2
    base = [
        "--data",
        triplets,
        "--ckpt",
        "my sft/latest.pth",
        "--out_dir",
        "grpo",
        "--max_steps",
        1,
    ]
    small = ["--reward.name", "l1", "--batch_size", 1, "--group_size", 2, "--lora_rank", 2]
    launch(tmp_path, "bash", scripts / "run_grpo_v5.sh", *base, *small)
    resolved = yaml.safe_load((tmp_path / "grpo" / "config.yaml").read_text())
    assert (resolved["epochs"], resolved["lora_rank"], resolved["data"]) == (3, 2, [str(triplets)])
    assert torch.load(tmp_path / "grpo/latest.pth")["adapter"]["alpha"] == 4
    both = ["--sft_ckpt", "my sft/latest.pth", "--grpo_ckpt", "grpo/latest.pth"]
    launch(tmp_path, sys.executable, scripts / "merge_grpo_lora.py", *both, "--out", "merged.pth")
    launch(
        tmp_path,
        sys.executable,
        ROOT / "eval" / "infer_grpo.py",
        *both,
        "--num",
        1,
        "--out",
        "grid.png",
    )
    flags = ["--omnistyle_root", triplets, "--metrics", "ssim"]
    launch(tmp_path, "bash", scripts / "run_eval.sh", "merged.pth", "tables", *flags)
    assert (
        "merged.pth" in (tmp_path / "tables" / "table.md").read_text()
        and (tmp_path / "grid.png").exists()
    )
