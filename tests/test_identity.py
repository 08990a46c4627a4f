"""A thing is known by all that decides it, as it was when it was read."""

import csv
import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import (
    EXAMPLES,
    ROOT,
    failure,
    from_tiny,
    picture,
    read_metrics,
    run,
    save_tiny_model,
    smoke,
)
from PIL import Image

from stylevar import InputError, Stylizer
from stylevar.eval import eval_grpo
from stylevar.models.checkpoints.format import read_stored
from stylevar.utils.data import index
from stylevar.utils.data.datasets import Preprocess, open_pairs
from stylevar.utils.data.history import Seen, record_stage
from stylevar.utils.data.layouts import Triplet
from stylevar.utils.data.splits import split_images
from stylevar.utils.data.token_cache import TokenCache
from stylevar.utils.identity import identify


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder, first in (("cnt", 0), ("sty", 10)):
        (tmp_path / folder).mkdir()
        for place in range(2):
            picture(first + place, (32, 32)).save(f"{folder}/{place}.png")


def on_white(path, colour):
    """Files that differ only in their middles."""
    image = Image.new("RGB", (200, 200), "white")
    image.paste(colour, (80, 80, 120, 120))
    image.save(path, "PNG", compress_level=0)
    data = path.read_bytes()
    path.write_bytes(data + bytes(5000))
    return path


def replace_unnoticed(path, write):
    """Keep the file's size and date."""
    before = path.stat()
    write(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def grid(*flags):
    pairs = ["--content", "cnt", "--style", "sty", "--size", 32, "--metrics", "l1"]
    return ["eval", *pairs, *([] if "--ckpt" in flags else ["--skip_stylevar"]), *flags]


def first_mean(tmp_path):
    return float(next(csv.DictReader((tmp_path / "eval_out/summary.csv").open()))["l1"])


def test_images_with_the_same_two_ends_are_told_apart(tmp_path):
    red, blue = (on_white(tmp_path / f"{name}.png", name) for name in ("red", "blue"))
    assert identify(red).ends == identify(blue).ends and identify(red).own != identify(blue).own
    triplets = [Triplet(path.stem, path, path, path) for path in (red, blue)]
    TokenCache(tmp_path, "vae").add(triplets[:1], torch.ones(1, 30))
    assert [TokenCache(tmp_path, "vae").get(t) is None for t in triplets] == [False, True]
    seen = Seen([record_stage("content", 0, index.index_images([red]))])
    assert seen.image(red) and not seen.image(blue) and not index.find_copies([red, blue])


def test_the_index_reads_a_file_once_and_again_after_any_write(tmp_path, monkeypatch):
    path, read, real = on_white(tmp_path / "a.png", "red"), [], index.read_entry
    monkeypatch.setattr(index, "read_entry", lambda path: read.append(path) or real(path))
    for _ in range(2):  # just written, so another write could still get the same time
        first = index.index_images([path])
    monkeypatch.setattr(index, "_SETTLED_NS", 0)
    assert index.index_images([path]) == index.index_images([path]) == first and len(read) == 3
    replace_unnoticed(path, lambda path: on_white(path, "blue"))
    assert index.index_images([path])[path].identity == identify(path) != first[path].identity


def test_a_run_of_0_2_0_resumes_to_its_own_losses_and_knows_its_images(tmp_path):
    """Its images are large, one has a copy, and its weight decay under Muon did nothing."""
    shutil.copytree(ROOT / "tests/format_1", tmp_path, dirs_exist_ok=True)
    shutil.copytree(EXAMPLES, "examples")
    shutil.copy("examples/content/coffee.jpg", "examples/content/a copy.jpg")
    stored = tmp_path / "sft_0_2_0"
    for steps in (3, 5):
        run("sft", "--config", stored / "config.yaml", "--max_steps", steps)
    wanted = json.loads((stored / "next_losses.json").read_text())
    assert [row["loss"] for row in read_metrics(stored)[2:]] == pytest.approx(wanted, rel=2e-3)
    seen = Seen(read_stored(ROOT / "tests/format_1/sft_0_2_0/latest.pth").history)
    trained, held_out = split_images(tmp_path / "examples/style", 0.4)
    assert any(identify(path).ends != identify(path).own for path in trained)
    assert all(map(seen.image, trained)) and held_out and not any(map(seen.image, held_out))
    run("prepare", "--data", "examples/style", "--out_dir", "small", "--size", 16)
    assert all(seen.image(tmp_path / "small" / path.name) for path in trained)


@pytest.mark.parametrize("seed", range(3))
def test_a_content_under_several_names_stays_on_one_side(seed, tiny, tmp_path):
    contents = np.random.RandomState(seed).randint(8, size=40)
    for role in ("content", "style", "target"):
        (tmp_path / "data" / role).mkdir(parents=True)
        for item, content in enumerate(contents):
            picture(content if role == "content" else 50 + item).save(
                f"data/{role}/{seed}-{item}.png"
            )
    for folders in (["data"], ["data/content", "data/style"]):
        sides = open_pairs(folders, Preprocess(8), 0.4)
        trained, held = ({identify(p).own for p in s.files if "content" in p.parts} for s in sides)
        assert trained and held and not trained & held
    run(*smoke("sft", "data", "run", *from_tiny(tiny), "--max_steps", 1, "--val_fraction", 0.4))
    flags = ["--omnistyle_root", "data", "--metrics", "l1", "--val_fraction", 0.4]
    run("eval", "--ckpt", "run/latest.pth", *flags)
    assert "left out" not in (tmp_path / "eval_out/table.md").read_text("utf-8")


def test_a_copy_that_was_saved_again_is_known_by_its_name_and_picture(tmp_path):
    photos = sorted((EXAMPLES / "content").iterdir())
    seen = Seen([record_stage("content", 0, index.index_images(photos))])
    for photo, other in zip(photos, photos[::-1], strict=True):
        Image.open(photo).reduce(2).save(copy := tmp_path / f"{photo.stem}.webp", quality=60)
        assert seen.image(copy)
        Image.open(other).save(copy)
        assert not seen.image(copy)


def test_the_tokenizer_keeps_to_the_split_and_its_models_say_what_it_saw(triplets, tmp_path):
    run(*smoke("train-tokenizer", triplets, "vae", "--max_steps", 1, "--val_fraction", 0.4))
    trained, held_out = open_pairs([triplets], Preprocess(8), 0.4)
    seen = Seen(read_stored(tmp_path / "vae/latest.pth").history)
    assert all(seen.image(triplet.target) for triplet, _ in trained.items)
    assert not any(seen.image(t.target) or seen.image(t.content) for t, _ in held_out.items)
    flags = ["--vae_ckpt", "vae/latest.pth", "--model.blend_weights", 0.5, 0.5, 0.5, 0.5]
    run(*smoke("sft", triplets, "sft", *flags, "--max_steps", 1))
    history = read_stored(tmp_path / "sft/latest.pth").history
    assert [(s["trainer"], s["fraction"]) for s in history] == [
        ("TokenizerTrainer", 0.4),
        ("SFTTrainer", 0.4),
    ]


@pytest.mark.parametrize(
    "split", [["--val_fraction", 0.4], ["--split_by", "item", "--val_fraction", 0.3]]
)
def test_grpo_inherits_the_split(split, tiny, triplets, tmp_path):
    run(*smoke("sft", triplets, "sft", *from_tiny(tiny), "--max_steps", 1, *split))
    small = ["--reward.name", "l1", "--batch_size", 1, "--group_size", 2, "--lora_rank", 2]
    small += ["--blend_weights", "null", "--val_items", 1, "--ckpt", "sft/latest.pth"]
    for steps in (1, 2):
        run(
            "grpo",
            "--config",
            "configs/grpo.yaml",
            "--data",
            triplets,
            *small,
            "--max_steps",
            steps,
        )
    first, second = read_stored(tmp_path / "runs/grpo/latest.pth").history
    assert first | {"trainer": "GRPOTrainer"} == second


@pytest.mark.parametrize(
    "code",
    [
        "from lib import gain\npaint = lambda c, s: gain.GAIN * c",
        "import importlib\ngain = importlib.import_module('lib.gain')\n"
        "paint = lambda c, s: gain.GAIN * c",
        "def paint(c, s):\n    import lib.gain\n    return lib.gain.GAIN * c",
    ],
    ids=["from", "by name", "when called"],
)
def test_an_edit_to_anything_that_a_plug_in_imports_is_noticed(code, tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    (tmp_path / "own.py").write_text(code)
    (gain := tmp_path / "lib/gain.py").write_text("GAIN = 1.0")
    monkeypatch.syspath_prepend(tmp_path)
    try:
        run(*grid("--method", "own:paint"))
        assert first_mean(tmp_path) == 0
        replace_unnoticed(gain, lambda path: path.write_text("GAIN = 0.5"))
        run(*grid("--method", "own:paint"))
        assert first_mean(tmp_path) > 0.1
    finally:
        for name in ("own", "lib", "lib.gain"):
            sys.modules.pop(name, None)


@pytest.mark.parametrize("replaced", ["saved/0_0.bmp", "cnt/0.bmp"])
def test_a_replaced_picture_of_the_same_size_and_date_is_scored_again(replaced, tmp_path):
    (tmp_path / "saved").mkdir()
    (tmp_path / "cnt/0.png").unlink()
    for name in ("cnt/0.bmp", "saved/0_0.bmp"):
        picture(0, (32, 32)).save(name)
    run(*grid("--images", "saved", "--num", 1))
    assert first_mean(tmp_path) == 0
    replace_unnoticed(tmp_path / replaced, picture(5, (32, 32)).save)
    run(*grid("--images", "saved", "--num", 1))
    assert first_mean(tmp_path) > 0.1


@pytest.mark.parametrize("flags", [[], ["--plain_names", "--format", "jpg"]])
def test_pictures_of_other_photographs_with_the_same_names_are_refused(flags):
    run(
        "stylize", "--method", "palette", "--content", "cnt", "--style", "sty", "--out", "o", *flags
    )
    run(*grid("--images", "o"))
    picture(7, (32, 32)).save("cnt/1.png")
    assert "was made from other images than cnt/1.png" in failure(*grid("--images", "o"))


def test_nested_pictures_with_repeated_names_are_matched_by_their_paths(tmp_path):
    for place, name in enumerate(["x.png", "a/x.png", "b/x.png", "b/a/x.png"]):
        for role in ("content", "style", "target"):
            (path := tmp_path / "data" / role / name).parent.mkdir(parents=True, exist_ok=True)
            picture(place).save(path)
    flags = ["--omnistyle_root", "data", "--val_fraction", 1, "--images", "data/target"]
    run("eval", "--skip_stylevar", "--metrics", "l1", *flags)
    assert first_mean(tmp_path) == 0


def test_a_fingerprint_is_that_of_what_was_loaded(tiny, tmp_path, monkeypatch):
    path, load = shutil.copy(tiny, tmp_path / "best.pth"), eval_grpo.load_method
    stylizer, fingerprint = Stylizer.from_pretrained(path), read_stored(path).fingerprint()
    replacing = lambda *args: (load(*args), save_tiny_model(path, seed=1))[0]  # noqa: E731
    monkeypatch.setattr(eval_grpo, "load_method", replacing)
    run(*grid("--ckpt", path, "--num", 1))
    (identity,) = json.loads((tmp_path / "eval_out/summary.json").read_text())["runs"]
    assert identity["transformer"] == fingerprint != read_stored(path).fingerprint()
    with pytest.raises(InputError, match="changed after it was loaded"):
        stylizer.save_pretrained("saved")


def test_no_run_resumes_with_another_helping_network(
    tiny, unpaired, networks, tmp_path, monkeypatch
):
    monkeypatch.setattr("stylevar.train.extras.calibration._PAIRS", 4)
    painter, judge = (
        shutil.copy(tiny, "painter.pth"),
        shutil.copy(networks / "resnet18.pth", "judge.pth"),
    )
    short = ["--max_steps", 1, "--batch_size", 1, "--val_fraction", 0]
    upscaler = ["--network", networks / "vgg19_features.pth", *short]
    run(*smoke("train-upscaler", unpaired, "encoder", "--part", "encoder", *upscaler))
    upscaler += ["--ckpt", "encoder/latest.pth", "--painter", painter]
    reward = ["--reward.name", "content_style", "--reward.networks.vgg", judge]
    perceptual = ["--perceptual_weight", 1, "--perceptual_network", judge]
    commands = {
        "painter's weights": smoke("train-upscaler", unpaired, "a", *upscaler),
        "reward network": smoke("grpo", unpaired, "b", "--ckpt", tiny, *reward, *short),
        "perceptual network": smoke("train-tokenizer", unpaired, "c", *perceptual, *short),
    }
    for command in commands.values():
        run(*command)
    save_tiny_model(tmp_path / painter, seed=1)
    torch.save({name: 2 * tensor for name, tensor in torch.load(judge).items()}, judge)
    for cause, command in commands.items():
        assert cause in failure(*command)
    assert "has widths" in failure(*commands["painter's weights"], "--model.widths", 48, 96, 160)


@pytest.mark.parametrize("trainer", ["train-decoder", "train-tokenizer"])
def test_the_micro_batch_does_not_change_the_update(
    trainer, unpaired, networks, tmp_path, monkeypatch
):
    monkeypatch.setattr("stylevar.train.extras.echoes._SPAN", 1)
    flags = ["--encoder", networks / "resnet18.pth", "--echoes", 3] * (trainer == "train-decoder")
    for size in (1, 4):
        sizes = ["--batch_size", 4, "--micro_batch_size", size, "--max_steps", 3]
        run(*smoke(trainer, unpaired, str(size), *flags, *sizes, "--val_fraction", 0))
    small, whole = ([row["loss"] for row in read_metrics(tmp_path / name)] for name in "14")
    assert small == pytest.approx(whole, rel=1e-3)


def test_a_plug_ins_seed_holds_in_several_threads(tmp_path):
    (tmp_path / "noisy.py").write_text(
        "import random, time, numpy, torch\n"
        "def paint(c, s):\n"
        "    time.sleep(0.01)\n"
        "    return torch.rand_like(c) * random.random() * numpy.random.rand()\n"
    )
    stylizer = Stylizer.from_pretrained(method="noisy:paint", size=32)
    paint = lambda seed: stylizer("cnt/0.png", "sty/0.png", seed).tobytes()  # noqa: E731
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(paint, range(8))) == list(map(paint, range(8)))
    assert paint(0) != paint(1)
