"""`stylevar eval` and its tables."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import failure, from_tiny, make_triplets, run, smoke
from PIL import Image

from stylevar.eval import infer_grpo, tables
from stylevar.eval.benchmarks import BenchmarkConfig, load_benchmarks
from stylevar.eval.intervals import Estimate
from stylevar.eval.rows import UNCHANGED, MethodRow
from stylevar.utils.data.datasets import Preprocess, open_pairs
from stylevar.utils.data.layouts import find_triplets
from stylevar.utils.data.splits import is_held_out


def rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


@pytest.fixture
def evaluate(tiny, triplets, tmp_path):
    """The command line for a small evaluation into `tmp_path / out`."""
    return lambda out, *flags: [
        *("eval", "--ckpt", tiny, "--omnistyle_root", triplets, "--val_fraction", 0.3, "--num", 5),
        *("--metrics", "ssim", "l1", "--out_dir", tmp_path / out, *flags),
    ]


@pytest.mark.parametrize("by", ["item", "content"])
def test_no_default_item_is_in_the_training_split(triplets, unpaired, by):
    roots = {"omnistyle_root": triplets, "coco_root": unpaired[0], "wikiart_root": unpaired[1]}
    paired, random_pairs = load_benchmarks(roots, BenchmarkConfig(val_fraction=0.3, split_by=by))
    trained = open_pairs([triplets], Preprocess(8), 0.3, by)[0]
    assert paired.items and not {item.name for item in paired.items} & set(trained.names)
    trained, held_out = open_pairs(unpaired, Preprocess(8), 0.3)
    used = {path for item in random_pairs.items for path in (item.content, item.style)}
    assert used and not used & {*trained.contents, *trained.styles}
    assert len(set(random_pairs.items)) == len(held_out.contents) * len(held_out.styles)
    assert len(load_benchmarks(roots, BenchmarkConfig(protocol="paper"))[0].items) == 40


def test_every_file_is_written(evaluate, unpaired, networks, tmp_path):
    baselines = ["--also_adain", "--also_efdm", "--also_gatys", "--gatys.steps", 2, "--size", 32]
    weights = {
        "gatys.backbone": "resnet18",
        "networks.vgg": "resnet18",
        "adain_decoder": "adain_decoder",
        "encoder": "adain_vgg_normalised",
    }
    flags = [
        word for flag, name in weights.items() for word in (f"--{flag}", networks / f"{name}.pth")
    ]
    pairs = ["--coco_root", unpaired[0], "--wikiart_root", unpaired[1]]
    run(
        *evaluate("out", *baselines, *flags, *pairs, "--metrics", "style_loss,content_loss", "ssim")
    )
    out = tmp_path / "out"
    samples, summary = rows(out / "per_sample.csv"), rows(out / "summary.csv")
    assert (len(samples), len(summary)) == (5 * (5 + 7), 5 + 7)
    assert "style_loss" not in samples[0] and "style_loss[resnet18.pth]" in samples[0]
    for row in summary:
        own = [s for s in samples if (s["dataset"], s["method"]) == (row["dataset"], row["method"])]
        assert float(row["ssim"]) == pytest.approx(np.mean([float(s["ssim"]) for s in own]))
        assert float(row["ssim_low"]) <= float(row["ssim"]) <= float(row["ssim_high"])
    assert (summary[-1]["method"], float(summary[-1]["ssim"]), summary[-1]["seconds"]) == (
        UNCHANGED,
        1,
        "",
    )
    record = json.loads((out / "summary.json").read_text())
    assert (
        len(record["methods"][summary[0]["method"]]["transformer"]) == 16
        and record["versions"]["torch"]
    )
    paired = record["paired_differences"]["OmniStyle"][0]
    assert paired["ssim"]["mean"] == pytest.approx(
        float(summary[1]["ssim"]) - float(summary[0]["ssim"])
    )
    assert "draws at 16 px and was resized" in (out / "table.md").read_text()
    assert r"\textbf" in (out / "table.tex").read_text() and (out / "tradeoff.png").exists()
    assert len(list((out / "samples").glob("grid-*"))) == 4


def scores(out):
    return {
        (r["item"], r["method"]): (float(r["ssim"]), float(r["l1"]))
        for r in rows(out / "per_sample.csv")
    }


def test_scores_ignore_the_batch_and_the_other_items(evaluate, tmp_path):
    run(*evaluate("a"))
    run(*evaluate("b", "--batch_size", 2, "--num", 3))
    many, few = scores(tmp_path / "a"), scores(tmp_path / "b")
    assert len(few) == 6 and all(many[key] == pytest.approx(few[key]) for key in few)


def test_an_interrupted_run_continues_and_other_settings_do_not_mix(
    evaluate, tmp_path, monkeypatch
):
    painted, output = [], MethodRow.output

    def counted(self, files, size):
        if not self.warm:
            return output(self, files, size)
        painted.append(files.item.name)
        if len(painted) == 4:
            raise KeyboardInterrupt
        return output(self, files, size)

    monkeypatch.setattr(MethodRow, "output", counted)
    with pytest.raises(SystemExit, match="130"):
        run(*evaluate("out"))
    run(*evaluate("out"))
    assert len(painted) == 6
    for flags in (["--seed", 1], ["--top_k", 1], ["--protocol", "paper"]):
        run(*evaluate("out", *flags))
        run(*evaluate(f"fresh{flags[0]}", *flags))
        assert scores(tmp_path / "out") == scores(tmp_path / f"fresh{flags[0]}")
    assert "paper's protocol" in (tmp_path / "out" / "table.md").read_text()


def test_another_systems_images_are_scored(evaluate, triplets, tmp_path):
    run(*evaluate("out", "--skip_stylevar", "--size", 32, "--images", triplets / "OmniStyle-150K"))
    assert float(rows(tmp_path / "out" / "summary.csv")[0]["ssim"]) == 1
    assert "lacks 5 images" in failure(*evaluate("out", "--images", triplets / "style"))


def test_unreadable_items_are_left_out_for_all(evaluate, tmp_path):
    run(*evaluate("out", "--omnistyle_root", make_triplets(tmp_path / "data", 40)))
    victim = rows(tmp_path / "out" / "items.csv")[0]
    next(t for t in find_triplets(tmp_path / "data") if t.name == victim["item"]).target.write_text(
        "x"
    )
    run(*evaluate("out", "--omnistyle_root", tmp_path / "data"))
    assert (
        len(scores(tmp_path / "out")) == 8
        and "1 unreadable" in (tmp_path / "out" / "table.md").read_text()
    )


def test_what_cannot_be_scored_honestly_stops_before_any_image(evaluate, tiny, triplets, tmp_path):
    assert "no data set" in failure("eval", "--data_dir", tmp_path)
    assert "absent: no such folder" in failure(*evaluate("out", "--imagepulse_root", "absent"))
    assert "together" in failure(*evaluate("out", "--coco_root", tmp_path))
    assert "'kid'" in failure(*evaluate("out", "--metrics", "kid"))
    message = failure(*evaluate("out", "--metrics", "ssim", "style_loss"))
    assert "vgg19-dcbb9e9d.pth" in message and "--metrics" in message
    run(
        *smoke(
            "sft",
            triplets,
            tmp_path / "run",
            *from_tiny(tiny),
            "--max_steps",
            1,
            "--val_fraction",
            0,
        )
    )
    assert "was trained on the images" in failure(
        *evaluate("out", "--ckpt", tmp_path / "run" / "latest.pth")
    )
    assert not (tmp_path / "out").exists()


def test_a_decoder_is_not_scored_on_images_that_it_saw(evaluate, unpaired, networks, tmp_path):
    out, encoder = tmp_path / "decoder", ["--encoder", networks / "resnet18.pth"]
    train = smoke("train-decoder", unpaired, out, *encoder)
    run(*train, "--max_steps", 1, "--val_fraction", 0.2)
    run(*train, "--max_steps", 2, "--val_fraction", 0.5, "--resume", out / "latest.pth")
    adain = evaluate("out", "--also_adain", "--adain_decoder", out / "latest.pth", "--size", 32)
    pairs = ["--coco_root", unpaired[0], "--wikiart_root", unpaired[1]]
    run(*adain, *pairs, "--val_fraction", 0.5, "--num", 12)
    items = [row for row in rows(tmp_path / "out" / "items.csv") if not row["target"]]
    used = {Path(row[role]).stem for row in items for role in ("content", "style")}
    assert used and all(is_held_out(name, 0.2) for name in used)


def test_data_is_found_and_released_checkpoints_get_their_caveat(
    released, triplets, tmp_path, capsys
):
    shutil.copytree(triplets, tmp_path / "data" / "OmniStyle-150k")
    flags = ["--val_fraction", 0.3, "--num", 1, "--metrics", "ssim", "--out_dir", tmp_path / "out"]
    run("eval", "--data_dir", tmp_path / "data", "--ckpt", released / "sft.pth", *flags)
    printed = capsys.readouterr().out
    assert "as --omnistyle_root" in printed and "not held out from it" in printed


def test_the_paired_table_tells_quotients_from_differences():
    columns = [tables.Column("r", "R", False, is_ratio=True), tables.Column("d", "D", True)]
    found = dict.fromkeys("rd", Estimate(0.5, 0.25, 0.75, 9))
    text = tables.markdown({"set": {"a": found}}, {"set": {("b", "a"): found}}, columns, [])
    assert "| b against a | 0.5000x [0.2500, 0.7500] | 0.5000 [0.2500, 0.7500] |" in text
    assert text.count("0.5000x") == 1


def test_ranking_and_escaping():
    name = r"=a|b_&%$#{\x} *猫*"
    values = {name: 0.3, "second": 0.2, "tie": 0.20001, "last": 0.1, UNCHANGED: 1.0}
    means = {"[set]": {method: {"m": Estimate(v, v, v, 1)} for method, v in values.items()}}
    columns = [tables.Column("m", "M", higher_is_better=True)]
    assert list(tables.marks(means["[set]"], columns[0]).values()) == [
        "best",
        "second",
        "second",
        "plain",
    ]
    assert r"| =a\|b\_\&%\$#{\\x} \*猫\* | **0.3000** |" in tables.markdown(means, {}, columns, [])
    escaped = (
        r"{[set]} & =a\symbol{124}{}b\_\&\%\$\#\{\symbol{92}{}x\} *[U+732B]* & \textbf{0.3000}"
    )
    assert escaped in tables.latex(means, columns, [])
    assert tables.csv_text([[name, -1.5]]) == f"'{name},-1.5\r\n"


def test_the_comparison_grid_is_the_same_merged_or_not(tiny, triplets, tmp_path):
    run(*smoke("grpo", triplets, tmp_path, "--ckpt", tiny, "--max_steps", 2, "--optim.lr", 0.05))
    run(
        "merge",
        "--sft_ckpt",
        tiny,
        "--grpo_ckpt",
        tmp_path / "latest.pth",
        "--out",
        tmp_path / "merged.pth",
    )

    def grid(*flags):
        common = [
            "--sft_ckpt",
            tiny,
            "--num",
            2,
            "--data_dir",
            tmp_path,
            "--out",
            tmp_path / "grid.png",
        ]
        infer_grpo.main([str(word) for word in (*common, *flags)])
        return np.asarray(Image.open(tmp_path / "grid.png"))

    unmerged, alone = grid("--grpo_ckpt", tmp_path / "latest.pth"), grid("--sft_only")
    assert np.array_equal(unmerged, grid("--grpo_ckpt", tmp_path / "merged.pth"))
    assert np.array_equal(unmerged[:, : alone.shape[1]], alone)
    assert not np.array_equal(unmerged[30:, -260:], alone[30:, -260:])
