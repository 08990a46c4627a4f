"""`stylevar make-triplets`."""

import json

import pytest
from helpers import difference, failure, from_tiny, run, smoke
from PIL import Image

from stylevar import Stylizer
from stylevar.utils.data.datasets import Preprocess, open_pairs
from stylevar.utils.data.layouts import find_triplets
from stylevar.utils.identity import identify

CROPS = ["--content_augment.window", 0.5, 0.9, "--style_augment.flip"]


@pytest.fixture
def make(unpaired, tmp_path):
    sources = ["--content", unpaired[0], "--style", unpaired[1], "--val_fraction", 0.2]
    sizes = ["--method", "palette", "--size", 32, "--image_size", 32, "--num", 60]
    return lambda *flags, out="set": [
        "make-triplets",
        *sources,
        *sizes,
        "--out_dir",
        tmp_path / out,
        *flags,
    ]


def files(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_each_target_is_what_its_record_says(make, tiny, tmp_path):
    run(
        *make(
            "--method",
            "stylevar",
            "--ckpt",
            tiny,
            "--upscaler",
            "mini",
            "--num",
            2,
            "--dtype",
            "float32",
        )
    )
    teacher = Stylizer.from_pretrained(tiny, dtype="float32", upscaler="mini")
    teacher.upscaler.size = 32
    recipe = json.loads((tmp_path / "set/recipe.json").read_text())
    assert recipe["teacher"] == json.loads(json.dumps(teacher.identity()))
    rows = map(json.loads, (tmp_path / "set/targets.jsonl").read_text().splitlines())
    seeds = {row["target"]: row["seed"] for row in rows}
    for triplet in find_triplets(tmp_path / "set"):
        again = teacher(triplet.content, triplet.style, seeds.pop(triplet.target.name))
        assert difference(again, Image.open(triplet.target)) == 0
    assert not seeds


def test_whole_photographs_and_styles_are_held_out_and_every_stage_takes_the_folder(
    make, tiny, tmp_path
):
    run(*make(*CROPS, "--num", 200, "--reuse", 2))
    for by in ("content", None):
        sides = open_pairs([tmp_path / "set"], Preprocess(8), 0.2, by)
        for role in ("content", "style")[: 1 if by else 2]:
            trained, held = ({identify(getattr(t, role)).origin for t, _ in s.items} for s in sides)
            assert trained and held and not trained & held
    assert [len(side.names) for side in sides] == [160, 40]
    run(*smoke("sft", tmp_path / "set", tmp_path / "sft", *from_tiny(tiny), "--max_steps", 1))
    flags = ["--ckpt", tmp_path / "sft/latest.pth"]
    run(*smoke("grpo", tmp_path / "set", tmp_path / "grpo", *flags, "--max_steps", 1))
    flags += ["--omnistyle_root", tmp_path / "set", "--metrics", "l1", "--also_reconstruction"]
    run("eval", *flags, "--num", 3, "--out_dir", tmp_path / "table")
    table = (tmp_path / "table/table.md").read_text("utf-8")
    assert "3 items" in table and "left out" not in table and "reconstruction" in table


def test_it_resumes_and_grows_to_the_same_files(make, tmp_path):
    run(*make(*CROPS))
    run(*make(*CROPS, "--num", 21, out="grown"))
    find_triplets(tmp_path / "grown")[0].target.unlink()
    for num in (60, 5):
        run(*make(*CROPS, "--num", num, out="grown"))
        assert files(tmp_path / "grown") == files(tmp_path / "set")
    assert "was made with other seed" in failure(*make(*CROPS, "--seed", 1))


def test_pairs_differ_and_contents_can_be_few(make, unpaired, tmp_path):
    run(*make("--max_contents", 2))
    trained = open_pairs([tmp_path / "set"], Preprocess(8), 0.2)[0]
    assert (
        len(find_triplets(tmp_path / "set")) == 60
        and len({t.content for t, _ in trained.items}) == 2
    )
    assert "different pairs" in failure(*make("--num", 900, out="many"))
    assert "lies inside" in failure(*make(out=unpaired[0] / "set"))
