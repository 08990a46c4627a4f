"""A command replaces only what it wrote, or the one file of the right kind that it was given."""

import shutil

import pytest
from helpers import EXAMPLES, failure, from_tiny, make_domains, picture, run, smoke
from PIL import Image

PHOTO, STYLE = EXAMPLES / "content/coffee.jpg", EXAMPLES / "style/harvest.jpg"
PALETTE = ["stylize", "--method", "palette", "--size", 32, "--style", STYLE]


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def commands(tiny, triplets, tmp_path):
    scoring = ["--omnistyle_root", triplets, "--val_fraction", 1, "--num", 1, "--metrics", "l1"]
    sources = ["--content", PHOTO.parent, "--style", STYLE.parent]
    return {
        "eval": ["eval", "--ckpt", tiny, *scoring, "--out_dir", "out"],
        "generalize": smoke("generalize", make_domains(tmp_path / "d", ["a", "b"]), "out"),
        "sft": smoke("sft", triplets, "out", *from_tiny(tiny)),
        "prepare": ["prepare", "--data", triplets, "--out_dir", "out"],
        "make-triplets": ["make-triplets", *sources, "--num", 1, "--out_dir", "out"],
        "export": ["export", "--ckpt", tiny, "--out", "out", "--overwrite"],
        "check": ["check", "--out", "out/model.pth"],
        "samples": [*PALETTE, "--content", PHOTO, "--samples", 2, "--out", "out/photo.jpg"],
    }


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(("eval", name) for name in ("table.tex", "summary.csv", "items.csv", "tradeoff.png")),
        ("eval", "samples/grid-mine.png"),
        ("generalize", "table.md"),
        ("sft", "curves.png"),
        ("prepare", "val_files.txt"),
        ("make-triplets", "recipe.json"),
        ("make-triplets", "val_files.txt"),
        ("export", "README.md"),
        ("export", "config.json"),
        ("check", "model.pth"),
        ("samples", "photo-1.jpg"),
    ],
)
def test_a_users_file_is_refused_before_any_work(commands, command, name, tmp_path):
    (own := tmp_path / "out" / name).parent.mkdir(parents=True)
    own.write_text("mine")
    assert "out" in failure(*commands[command])
    assert [path for path in (tmp_path / "out").rglob("[!.]*") if path.is_file()] == [own]
    assert own.read_text() == "mine"


def test_an_evaluation_replaces_its_own_files_unless_they_were_edited(commands, tmp_path):
    run(*commands["eval"])
    (tmp_path / "out/.written.json").unlink()  # as 0.2.0 left its folders
    run(*commands["eval"], "--dataset_labels", "Other")
    assert {path.stem for path in (tmp_path / "out/samples").glob("grid-*")} == {"grid-Other"}
    (table := tmp_path / "out/table.tex").write_text(edited := table.read_text() + "% mine")
    assert "table.tex: was edited" in failure(*commands["eval"]) and table.read_text() == edited


def test_samples_replace_earlier_samples(commands, tmp_path):
    for _ in range(2):
        run(*commands["samples"])
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"photo-0.jpg", "photo-1.jpg"}


def test_a_folder_run_can_write_jpegs_under_plain_names_and_replaces_none(tmp_path, capsys):
    (tmp_path / "in/trip").mkdir(parents=True)
    for place, name in enumerate(("in/a.png", "in/trip/a.png")):
        picture(place).save(name)
    command = [*PALETTE, "--content", "in", "--out", "out", "--format", "jpg", "--plain_names"]
    for _ in range(2):
        run(*command)
    files = {path: path.read_bytes() for path in (tmp_path / "out").rglob("*.*")}
    assert files.keys() == {tmp_path / f"out/{folder}a__harvest.jpg" for folder in ("", "trip/")}
    assert Image.open(min(files)).format == "JPEG" and "2 were already" in capsys.readouterr().out
    assert "another picture's name" in failure(*command, "--strength", 0.5)
    assert all(path.read_bytes() == data for path, data in files.items())
    shutil.rmtree("out")
    picture(3).save("in/a.bmp")
    assert "another picture's name" in failure(*command)
