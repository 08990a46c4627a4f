"""The documented commands: those on the examples are run, and the others' flags are parsed."""

import importlib
import re
import shlex
from operator import attrgetter

import pytest
from helpers import ROOT, run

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
    "bash scripts/run_grpo_v5.sh": "stylevar grpo --config configs/grpo.yaml --data x",
    "bash scripts/run_eval.sh --": "stylevar eval --",
    ".venv/bin/stylevar": "stylevar",
}


def blocks(language):
    return [
        b
        for page in PAGES
        for b in re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)
    ]


FILES = {match[1]: code for code in blocks("python") if (match := re.match(r"# (\w+\.py)", code))}


def commands():
    text = "".join(blocks("bash")).replace("\\\n", " ")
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
