"""The documented commands: each is run where stand-ins allow it, and otherwise parsed."""

import importlib
import json
import re
import shlex
from operator import attrgetter

import pytest
import stand_ins
import torch
from helpers import EXAMPLES, ROOT, picture, run

from stylevar.cli import COMMANDS
from stylevar.utils.config import parse_config

PAGES = [
    ROOT / "README.md",
    ROOT / "GRPO.md",
    ROOT / "ckpt/mini/README.md",
    *ROOT.glob("docs/*.md"),
]
SCRIPTS = {
    "python scripts/merge_grpo_lora.py": "stylevar merge",
    "bash scripts/run_train.sh": "stylevar sft --config configs/sft.yaml --data x",
    "bash scripts/run_grpo_v5.sh --fast": "stylevar grpo --config configs/grpo_fast.yaml --data x",
    "bash scripts/run_grpo_v5.sh": "stylevar grpo --config configs/grpo.yaml --data x",
    "bash scripts/run_eval.sh --": "stylevar eval --",
    ".venv/bin/stylevar": "stylevar",
}


def blocks(language, pages=PAGES):
    return [
        b
        for page in pages
        for b in re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)
    ]


FILES = {match[1]: code for code in blocks("python") if (match := re.match(r"# (\w+\.py)", code))}


def commands(pages=PAGES):
    text = "".join(blocks("bash", pages)).replace("\\\n", " ")
    for script, command in SCRIPTS.items():
        text = text.replace(script, command)
    lines = re.findall(r"\bstylevar (.*)", text)
    return [shlex.split(line, comments=True) for line in lines if not line.startswith("download")]


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    for name in ("data", "configs"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.chdir(tmp_path)
    for name, code in FILES.items():
        (tmp_path / name).write_text(code)


@pytest.mark.parametrize("argv", commands(), ids=lambda argv: argv[0])
def test_commands(argv, tmp_path, monkeypatch):
    if "data/examples" in " ".join(argv):
        run(*argv)
        assert list(tmp_path.glob("outputs/**/*.png"))
        return

    def parse_only(*args):
        raise StopIteration(parse_config(*args))

    monkeypatch.setattr(
        importlib.import_module(f"stylevar.{COMMANDS[argv[0]][0]}"), "parse_config", parse_only
    )
    with pytest.raises(StopIteration):
        run(*argv)


def test_the_artist_page_runs_from_top_to_bottom(unpaired, networks, stand_in_metrics, tmp_path):
    names = {"photos": unpaired[0], "paintings": unpaired[1], "unseen_prints": EXAMPLES / "style"}
    for name, folder in names.items():
        (tmp_path / name).symlink_to(folder)
    picture(0).save("photo.jpg")
    picture(1).save("painting.jpg")
    short = ["--max_steps", 1, "--batch_size", 1, "--val_items", 1]
    short += ["--reward.networks.vgg", networks / "resnet18.pth"]
    more = {"polish": short, "grpo": [*short, "--group_size", 2], "eval": stand_in_metrics}
    for argv in commands([ROOT / "docs/artist.md"]):
        run(*argv, *more.get(argv[0], []))
    assert "After, upscaled" in (tmp_path / "eval_out/table.md").read_text("utf-8")
    assert all(
        (tmp_path / name).exists() for name in ("result.png", "artist.pth", "runs/artist-grpo")
    )


def test_the_grid_on_styleids_folders_runs(networks, stand_in_metrics, tmp_path):
    (tmp_path / "StyleID/data").mkdir(parents=True)
    for name, role in (("cnt", "content"), ("sty", "style")):
        (tmp_path / "StyleID/data" / name).symlink_to(EXAMPLES / role)
    flags = ["--ckpt", "mini", "--networks.vgg", networks / "vgg19_features.pth"]
    flags += ["--adain_decoder", networks / "adain_decoder.pth"]
    flags += ["--encoder", networks / "adain_vgg_normalised.pth"]
    for name in ("art_inception", "alexnet"):
        torch.save(getattr(stand_ins, name)(), f"{name}.pth")
        flags += [f"--networks.{name}", f"{name}.pth"]
    (argv,) = (argv for argv in commands([ROOT / "docs/evaluation.md"]) if "artfid" in argv)
    run(*argv, *flags, *stand_in_metrics)
    summary = json.loads((tmp_path / "eval_out/summary.json").read_text())
    assert summary["means"]["StyleID"].keys() >= {"StyleVAR", "AdaIN"}


@pytest.mark.parametrize("code", [c for c in blocks("python") if c not in FILES.values()], ids=len)
def test_python(code, tmp_path):
    exec(code, {})
    assert "assert" in code or list(tmp_path.glob("*.png"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


def test_each_equation_of_the_table_leads_to_its_function():
    table = re.findall(
        r"\| `(\S+)\.py` \| `(\S+)` \|", (ROOT / "docs/architecture.md").read_text("utf-8")
    )
    assert len(table) > 10
    for file, name in table:
        assert callable(
            attrgetter(name)(importlib.import_module(f"stylevar.{file.replace('/', '.')}"))
        )
