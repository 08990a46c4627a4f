"""A researcher's own rewards, metrics and methods, and the grid of two plain folders."""

import csv
import json
import shutil
import sys

import pytest
import stand_ins
import torch
from helpers import failure, picture, read_metrics, run, smoke, tensors_in
from PIL import Image

from stylevar import Stylizer
from stylevar.models.checkpoints.format import read_stored


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for folder, first in (("tar", 0), ("cnt", 10), ("sty", 20)):
        (tmp_path / folder).mkdir()
        for index in range(3):
            picture(first + index, (64, 64)).save(tmp_path / folder / f"{index}.png")


def write(name, code):
    with open(f"{name}.py", "w") as file:  # noqa: PTH123
        file.write(code)
    for module in ("mine", "mine_helper"):
        sys.modules.pop(module, None)


def grid(*flags):
    return ["eval", "--content", "cnt", "--style", "sty", "--size", 64, "--skip_stylevar", *flags]


def means(tmp_path):
    by_dataset = json.loads((tmp_path / "eval_out/summary.json").read_text())["means"]
    methods = next(iter(by_dataset.values()))
    return {
        m: {k.partition("[")[0]: e["mean"] for k, e in own.items()} for m, own in methods.items()
    }


def test_the_cache_notices_an_edit_to_a_method_a_metric_or_their_helper(tmp_path):
    code = "from mine_helper import LEVEL\npaint = lambda c, s: 0 * c + LEVEL\n"
    command = grid("--method", "mine:paint", "--metrics", "mine:level", "--num", 1)
    for level, factor in ((0.2, 1), (0.4, 1), (0.4, 2)):
        write("mine_helper", f"LEVEL = {level}")
        write("mine", code + f"level = lambda outputs, batch: {factor} * outputs.mean((1, 2, 3))")
        run(*command)
        assert means(tmp_path)["mine:paint"]["mine:level"] == pytest.approx(level * factor)


def test_an_edited_reward_does_not_resume_and_a_checkpoint_imports_nothing(
    tiny, unpaired, tmp_path
):
    write("mine", "reward = lambda outputs, batch: outputs.mean((2, 3, 4))")
    command = smoke("grpo", unpaired, "run", "--ckpt", tiny, "--reward.name", "mine:reward")
    run(*command, "--max_steps", 1)
    assert 0 < read_metrics(tmp_path / "run")[0]["reward"] < 5
    write("mine", "reward = lambda outputs, batch: -outputs.mean((2, 3, 4))")
    assert "reward code" in failure(*command)
    write("mine", "raise SystemError")
    Stylizer.from_pretrained("run/latest.pth")
    assert "mine" not in sys.modules


@pytest.mark.parametrize(
    ("name", "code", "cause"),
    [
        ("absent:f", "", "No module named 'absent'"),
        ("mine.py:f", "", "module:name"),
        ("mine:f", "g = 1", "has no function f"),
        ("mine:f", "def f(:", "SyntaxError"),
        ("mine:f", "f = lambda outputs, batch: outputs", "shape (1,), not (1, 3, 64, 64)"),
        ("mine:f", "f = lambda outputs, batch: 1.0", "not float"),
        ("mine:f", "\nf = lambda outputs, batch: 1 / 0", "division by zero (mine.py, line 2)"),
        ("mine:f", "f = lambda outputs, batch: (-outputs).sqrt().mean((1, 2, 3))", "NaN"),
    ],
)
def test_bad_code_gets_one_line(name, code, cause):
    write("mine", code)
    assert cause in failure(*grid("--metrics", name, "--num", 1))


@pytest.mark.parametrize("naming", ["stylize", "{}_{}.png", "{}_stylized_{}.png"])
def test_the_grid_scores_every_pair_of_saved_pictures(naming, tmp_path):
    write("mine", "paint = lambda content, style: style")
    if naming == "stylize":
        run(
            "stylize",
            "--method",
            "mine:paint",
            "--size",
            64,
            "--content",
            "cnt",
            "--style",
            "sty",
            "--out",
            "o",
        )
    else:
        (tmp_path / "o").mkdir()
        for content, style in [(c, s) for c in range(3) for s in range(3)]:
            shutil.copy(f"sty/{style}.png", tmp_path / "o" / naming.format(content, style))
    labels = ["--labels", "$Ours$", "--dataset_labels", "Mine", "--figure_rows", 5, "2.png&&0.png"]
    run(*grid("--images", "o", "--metrics", "palette", *labels))
    rows = list(csv.DictReader((tmp_path / "eval_out/per_sample.csv").read_text().splitlines()))
    assert len({row["item"] for row in rows}) == 9 and len(rows) == 9 * 4
    assert means(tmp_path)["$Ours$"]["palette"] == 0
    figures = {path.name: path for path in (tmp_path / "eval_out/samples").iterdir()}
    assert figures.keys() == {
        f"{n}.{k}" for n in ("grid-Mine", "matrix-Mine-1-Ours") for k in ("pdf", "png")
    }
    assert Image.open(figures["matrix-Mine-1-Ours.png"]).size == (780, 780)


def test_rows_with_one_label_are_averaged(tmp_path):
    code = "dark = lambda c, s: 0 * c\nlight = lambda c, s: 0 * c + 1\n"
    write("mine", code + "level = lambda outputs, batch: outputs.mean((1, 2, 3))")
    command = grid("--method", "mine:dark", "mine:light", "--metrics", "mine:level", "--num", 2)
    assert "give 2 --labels" in failure(*command, "--labels", "A")
    run(*command, "--labels", "A", "A")
    assert means(tmp_path)["A"]["mine:level"] == 0.5


def test_artfid_cfsd_and_csd_are_those_of_their_own_code(networks, tmp_path):
    """The numbers are what StyleID's `evaluation/` and CSD's model gave for these weights."""
    vgg = torch.load(networks / "vgg19_features.pth")
    vgg["features.0.weight"] *= 10  # or the similarities are so faint that CFSD is rounding error
    torch.save(vgg, "vgg.pth")
    flags = ["--networks.vgg", "vgg.pth", "--num", 3, "--images", "o"]
    for name in ("art_inception", "alexnet", "csd"):
        torch.save(getattr(stand_ins, name)(), f"{name}.pth")
        flags += [f"--networks.{name}", f"{name}.pth"]
    shutil.copytree("tar", "o")
    for index in range(3):
        shutil.move(f"o/{index}.png", f"o/{index}_{index}.png")
    run(*grid(*flags, "--metrics", "artfid", "cfsd", "csd"))
    assert means(tmp_path)["o"] == pytest.approx(
        {"artfid": 12.8467, "fid": 9.2118, "art_lpips": 0.25802, "cfsd": 0.9199, "csd": 0.39421},
        rel=5e-3,
    )


def test_no_control_wins_the_default_metrics(stand_in_metrics, tmp_path):
    run(*grid(*stand_in_metrics))
    scores = means(tmp_path)
    assert list(scores["Pixel blend"]) == ["transfer", "gram_ratio", "dino_patch", "palette"]
    assert scores["Histogram matching"]["gram_ratio"] == pytest.approx(1, abs=0.05)
    assert scores["Unchanged content"]["dino_patch"] == pytest.approx(1)
    assert all(own["transfer"] < 0.05 for own in scores.values())
    assert "**" not in (tmp_path / "eval_out/table.md").read_text()


def test_an_adapter_of_the_bundled_model_works_wherever_a_model_does(unpaired, networks, tmp_path):
    judge = ["--reward.name", "content_style", "--reward.networks.vgg", networks / "resnet18.pth"]
    short = ["--max_steps", 1, "--batch_size", 1, "--val_fraction", 0, *judge]
    run(
        "polish",
        "--config",
        "configs/artist.yaml",
        "--data",
        *unpaired,
        "--out_dir",
        "artist",
        *short,
    )
    run("export", "--ckpt", "artist/latest.pth", "--adapter", "--half", "--out", "share/a.pth")
    run("export", "--ckpt", "share/a.pth", "--out", "whole.pth")
    shared = tensors_in(torch.load("share/a.pth"))
    assert {name.split("/")[1] for name in shared} == {"adapter", "codebook"}
    assert {t.dtype for name, t in shared.items() if "adapter" in name} == {torch.float16}
    assert round((tmp_path / "share/a.pth").stat().st_size / 1e6, 1) == 0.3  # as the manual says
    shutil.rmtree("artist")
    pictures = [
        Stylizer.from_pretrained(c)("cnt/0.png", "sty/0.png")
        for c in ("share/a.pth", "whole.pth", "mini")
    ]
    assert pictures[0].tobytes() == pictures[1].tobytes() != pictures[2].tobytes()
    run(*smoke("grpo", unpaired, "grpo", "--ckpt", "share/a.pth", *short))
    assert [path.name for path in read_stored(tmp_path / "grpo/latest.pth").bases] == [
        "a.pth",
        "grpo.pth",
        "sft.pth",
    ]
