"""Layouts, the split, the loader and `stylevar prepare`."""

import io
import itertools
import json
import random
import shutil
import tarfile
import zipfile

import pytest
import torch
from helpers import CPU, failure, make_triplets, picture, read_metrics, run, smoke
from PIL import Image

from stylevar import InputError
from stylevar.utils.data.augment import Augment
from stylevar.utils.data.datasets import Preprocess, open_pairs
from stylevar.utils.data.layouts import find_triplets
from stylevar.utils.data.loader import Loader, Unreadable
from stylevar.utils.data.splits import is_held_out, split_triplets
from stylevar.utils.distributed import World
from stylevar.utils.images import squash, to_tensor

ROLES = ("content", "style", "target")
FOUR = ["--model.blend_weights", "[0.2, 0.4, 0.6, 0.8]"]  # for the tiny tokenizer's four scales


def imagepulse(folder, count=3):
    """As downloaded. Item i's content, style and target are pictures 4i + 1, 4i + 2 and 4i + 4."""
    folder.mkdir(parents=True)
    for item in range(count):
        record = {f"image_{n}": f"17{4 * item + n}.png" for n in (1, 2, 3, 4)}
        for n in (1, 2, 3, 4):
            picture(4 * item + n).save(folder / record[f"image_{n}"])
        text = json.dumps(record | {"prompt": "水彩"}, ensure_ascii=False)
        (folder / f"18{item}.json").write_text(text, encoding="utf-8-sig" if item else "utf-8")


def item_folders(root):
    (root / "processed" / "0000000").mkdir(parents=True)
    for role, seed in zip(ROLES, (1, 2, 4), strict=True):
        picture(seed).save(root / "processed" / "0000000" / f"{role}.png")


def role_folders(root, names):
    for role, seed, name in zip(ROLES, (1, 2, 4), names, strict=True):
        (root / role).mkdir()
        picture(seed).save(root / role / name, "PNG")


@pytest.mark.parametrize(
    "make",
    [
        lambda root: imagepulse(root / "data" / "1744", 1),
        item_folders,
        lambda root: role_folders(root, ["a b.png", "s.webp.jpg", "a b.png&&s.webp.jpg.jpg"]),
        lambda root: role_folders(root, ["one.jpg", "one.png", "one.webp"]),
    ],
)
def test_each_layout_gives_each_image_its_role(tmp_path, make):
    make(tmp_path)
    example = open_pairs([tmp_path], Preprocess(16), 0)[0].load(0, seed=0)
    for role, seed in zip(ROLES, (1, 2, 4), strict=True):
        assert torch.equal(getattr(example, role), to_tensor(squash(picture(seed), 16)))


def test_the_split_depends_only_on_names(triplets):
    found = find_triplets(triplets)
    held_out = {t.name for t in split_triplets(triplets, found, 0.3, "item").held_out}
    assert 0 < len(held_out) < len(found)
    for seed in range(5):
        some = random.Random(seed).sample(found, 25)
        again = split_triplets(triplets, some, 0.3, "item").held_out
        assert {t.name for t in again} == held_out & {t.name for t in some}


def test_the_split_is_pinned_nested_and_of_the_size_asked():
    names = [f"item {n}" for n in range(20_000)]
    small, large = ({name for name in names if is_held_out(name, f)} for f in (0.05, 0.1))
    assert small < large and len(small) == pytest.approx(1000, rel=0.1)
    assert [n for n in range(60) if is_held_out(names[n], 0.05)] == [10, 33, 46, 54]
    assert all(
        is_held_out(f"caf\u00e9{n}", 0.5) == is_held_out(f"cafe\u0301{n}", 0.5) for n in range(20)
    )


def test_a_split_by_content_shares_no_content(triplets):
    split = split_triplets(triplets, find_triplets(triplets), 0.4, "content")
    assert all(split) and not {t.content for t in split.train} & {t.content for t in split.held_out}


def test_the_authors_lists_are_honoured(tmp_path):
    found = find_triplets(make_triplets(tmp_path, 6))
    names = [triplet.target.name for triplet in found]
    (tmp_path / "train_files.txt").write_text(
        "\r\n".join([*names[:3], "absent.png", ""]), "utf-8-sig"
    )
    with pytest.raises(InputError, match="needs both"):
        split_triplets(tmp_path, found, 0.05, "item")
    (tmp_path / "val_files.txt").write_text("\n".join(names[3:5]))
    assert split_triplets(tmp_path, found, 0.05, "item") == (found[:3], found[3:5])


def test_unpaired_parts_share_no_image(unpaired):
    train, held_out = open_pairs(unpaired, Preprocess(16), 0.3)
    assert held_out.contents and held_out.styles
    assert not {*train.contents, *train.styles} & {*held_out.contents, *held_out.styles}


def test_an_epoch_serves_each_item_once_from_any_step(triplets):
    loader = Loader(open_pairs([triplets], Preprocess(8), 0)[0], World(CPU), 2)
    batches = [
        [(e.name, e.seed) for e in b] for b in itertools.islice(loader.shuffled(8, 1, 0), 10)
    ]
    epochs = [[name for batch in half for name, _ in batch] for half in (batches[:5], batches[5:])]
    assert sorted(epochs[0]) == sorted(epochs[1]) == loader.dataset.names and epochs[0] != epochs[1]
    assert [(e.name, e.seed) for e in next(loader.shuffled(8, 1, 7))] == batches[7]


def test_unreadable_items_are_named_counted_and_not_replaced(tmp_path, capsys):
    broken = find_triplets(make_triplets(tmp_path, 10))[:9]
    for triplet in broken:
        triplet.target.write_text("broken")
    dataset = open_pairs([tmp_path], Preprocess(8), 0)[0]
    loader = Loader(dataset, World(CPU), 2, Unreadable(10, 0.9))
    assert len(next(loader.shuffled(10, 0, 0))) == 1 and len(loader.unreadable.problems) == 9
    printed = capsys.readouterr().out
    assert all(triplet.target.name in printed for triplet in broken)
    with pytest.raises(InputError, match="2 of 10 items are unreadable"):
        next(Loader(dataset, World(CPU), 2, Unreadable(10, 0.05)).shuffled(10, 0, 0))


@pytest.mark.parametrize(
    "change", [{"rotation": 20}, {"brightness": 0.3}, {"crop": 0.5}, {"recolor": 1}, {"flip": True}]
)
def test_augmentations_change_the_image_within_range(change):
    plain = Augment().apply(picture(0), 16, random.Random(0))
    changed = torch.stack(
        [Augment(**change).apply(picture(0), 16, random.Random(s)) for s in range(6)]
    )
    assert changed.dtype == torch.float32 and 0 <= changed.min() <= changed.max() <= 1
    assert (changed - plain).abs().mean() > 0.01


def test_rotation_shows_no_empty_corner():
    white = Image.new("RGB", (32, 32), "white")
    assert all(
        Augment(rotation=45).apply(white, 32, random.Random(s)).min() == 1 for s in range(10)
    )


def pack(folder, path, mode="w"):
    with tarfile.open(path, mode) as archive:
        archive.add(folder, folder.name)


@pytest.fixture
def download(triplets, tmp_path):
    """OmniStyle as it is published, with its targets in a split tar."""
    (root := tmp_path / "download").mkdir()
    for name in ("content", "style", "OmniStyle-150K"):
        pack(triplets / name, root / f"{name}.tar")
    whole = (root / "OmniStyle-150K.tar").read_bytes()
    (root / "OmniStyle-150K.tar").unlink()
    for part, suffix in enumerate(("aa", "ab", "ac")):
        piece = whole[part * len(whole) // 3 : (part + 1) * len(whole) // 3]
        (root / f"OmniStyle-150K.tar.part_{suffix}").write_bytes(piece)
    return root


def test_a_prepared_copy_trains_as_the_original_does(
    download, triplets, tiny, tmp_path, monkeypatch
):
    before, out = sorted(download.rglob("*")), tmp_path / "prepared"
    assert "stylevar prepare" in failure(
        *smoke("sft", download, tmp_path / "run", "--vae_ckpt", tiny, *FOUR)
    )
    run(
        "prepare",
        "--data",
        download,
        "--out_dir",
        out,
        "--size",
        16,
        "--vae_ckpt",
        tiny,
        "--dtype",
        "float32",
    )
    assert sorted(download.rglob("*")) == before
    assert {Image.open(t.style).size for t in find_triplets(out)} == {(16, 16)}
    for data in (triplets, out):
        if data == out:  # only the cache can serve
            monkeypatch.delattr("stylevar.utils.data.datasets.load_square")
        run(
            *smoke(
                "sft",
                data,
                tmp_path / f"run-{data.name}",
                "--vae_ckpt",
                tiny,
                "--style_augment.crop",
                1,
                *FOUR,
                "--val_fraction",
                0,
            )
        )
    losses = [
        [row["loss"] for row in read_metrics(tmp_path / f"run-{d.name}")] for d in (triplets, out)
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)
    assert "--size 16" in failure("prepare", "--data", download, "--out_dir", out, "--size", 32)


def test_prepare_names_damage_and_continues_once_it_is_repaired(download, tmp_path):
    part, command = (
        download / "OmniStyle-150K.tar.part_ac",
        ["prepare", "--data", download, "--out_dir", tmp_path / "out"],
    )
    middle = shutil.move(part.with_suffix(".part_ab"), tmp_path)
    assert "part_ab: this part is missing" in failure(*command)
    shutil.move(middle, download)
    whole = part.read_bytes()
    part.write_bytes(whole[:3000])
    assert "truncated or damaged" in failure(*command)
    early = {path: path.stat().st_mtime_ns for path in (tmp_path / "out").rglob("*.png")}
    part.write_bytes(whole)
    run(*command)
    assert len(find_triplets(tmp_path / "out")) == 40
    assert early and all(path.stat().st_mtime_ns == time for path, time in early.items())


def test_prepare_reads_imagepulse_archives_and_lists_bad_files(tmp_path, capsys):
    imagepulse(tmp_path / "1744")
    (tmp_path / "1744" / "175.png").write_text("broken")
    (tmp_path / "1744" / "189.json").write_text("{")
    (tmp_path / "download" / "data").mkdir(parents=True)
    pack(tmp_path / "1744", tmp_path / "download" / "data" / "1744.tar.gz", "w:gz")
    run("prepare", "--data", tmp_path / "download", "--out_dir", tmp_path / "out", "--size", 8)
    printed = capsys.readouterr().out
    assert "2 of 4 triplets" in printed and "175.png" in printed and "189.json" in printed


def test_archives_cannot_write_outside_the_copy(tmp_path):
    (source := tmp_path / "download").mkdir()
    with tarfile.open(source / "links.tar", "w") as archive:
        link = tarfile.TarInfo("a/link")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("a/link/escaped.png"), io.BytesIO())
    with zipfile.ZipFile(source / "paths.zip", "w") as archive:
        archive.writestr("../escaped.png", b"")
    assert "outside the archive" in failure(
        "prepare", "--data", source, "--out_dir", tmp_path / "out"
    )
    assert not (tmp_path / "escaped.png").exists()
