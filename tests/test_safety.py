"""Data is known by what it is, work is never overwritten, and a failed run says that it failed."""

import csv
import io
import math
import os
import shutil
import sys
import zipfile

import pytest
import torch
import yaml
from helpers import (
    EXAMPLES,
    ROOT,
    difference,
    failure,
    from_tiny,
    make_domains,
    make_triplets,
    picture,
    read_metrics,
    reference_weights,
    run,
    save_tiny_model,
    smoke,
)
from PIL import Image

from stylevar import InputError
from stylevar.models.checkpoints.format import read_stored
from stylevar.utils.checkpoint import fingerprint, read_file, release_pages
from stylevar.utils.data.layouts import find_triplets
from stylevar.utils.data.token_cache import TokenCache
from stylevar.utils.identity import identify
from stylevar.utils.listing import find_images

ROLES = ("content", "style", "target")


def numbered(root, seed, count=12, suffix="png"):
    """Triplets whose names say nothing of their pixels."""
    for place, role in enumerate(ROLES):
        (root / role).mkdir(parents=True, exist_ok=True)
        for item in range(count):
            picture(seed + 3 * item + place).save(root / role / f"{item:03d}.{suffix}")
    return root


@pytest.fixture
def sft(tiny, tmp_path):
    return lambda data, *flags, out=tmp_path / "run": smoke(
        "sft", data, out, *from_tiny(tiny), "--max_steps", 1, *flags
    )


def evaluation(ckpt, data, out, *flags):
    return [
        "eval",
        "--ckpt",
        ckpt,
        "--omnistyle_root",
        data,
        "--metrics",
        "l1",
        "--out_dir",
        out,
        *flags,
    ]


def scored(out, column="item"):
    return {row[column] for row in csv.DictReader((out / "items.csv").read_text().splitlines())}


def test_training_items_are_never_scored_as_held_out(sft, tmp_path):
    data, out, model = numbered(tmp_path / "a", 0), tmp_path / "out", tmp_path / "run/latest.pth"
    (data / "train_files.txt").write_text("\n".join(f"{item:03d}" for item in range(10)))
    (data / "val_files.txt").write_text("010\n011")
    run(*sft(data))
    (data / "train_files.txt").write_text("010\n011")
    (data / "val_files.txt").write_text("000\n001")
    assert "trained on the images of every" in failure(*evaluation(model, data, out))
    for path in data.glob("*.txt"):
        path.unlink()
    run("prepare", "--data", data, "--out_dir", tmp_path / "small", "--size", 16)
    for same in (data, tmp_path / "small"):
        run(*evaluation(model, same, out, "--val_fraction", 1))
        assert (
            scored(out) == {"010", "011"}
            and "10 more were left out" in (out / "table.md").read_text()
        )
    run(*evaluation(model, numbered(tmp_path / "b", 100), out, "--val_fraction", 1))
    assert len(scored(out)) == 12 and "left out" not in (out / "table.md").read_text()


def test_held_out_means_a_new_content_image_unless_items_are_asked_for(sft, triplets, tmp_path):
    out, model, share = tmp_path / "out", tmp_path / "run/latest.pth", ["--val_fraction", 0.4]
    run(*sft(triplets, *share))
    run(*evaluation(model, triplets, out, *share))
    seen = read_stored(model).history[-1]["files"]
    assert not any(identify(triplets / path).own in seen for path in scored(out, "content"))
    shutil.rmtree(tmp_path / "run")
    run(*sft(triplets, "--val_fraction", 0.1, "--split_by", "item"))
    assert "--split_by" in failure(*evaluation(model, triplets, out, *share))
    run(*evaluation(model, triplets, out, *share, "--split_by", "item"))
    assert "may have been trained on their content" in (out / "table.md").read_text()


def test_the_bundled_model_is_scored_on_images_that_it_never_saw(triplets, tmp_path):
    run(*evaluation("mini", triplets, tmp_path, "--val_fraction", 1, "--num", 2))
    assert len(scored(tmp_path)) == 2


def test_a_model_that_lists_no_images_needs_its_own_split(tmp_path, triplets):
    old = ROOT / "tests/format_1/sft/latest.pth"
    assert "--split_by item --val_fraction 0.05" in failure(*evaluation(old, triplets, tmp_path))
    run(*evaluation(old, triplets, tmp_path, "--split_by", "item"))


def test_other_files_under_the_same_names_do_not_resume_a_run(sft, tiny, tmp_path):
    first, base = numbered(tmp_path / "a", 0), shutil.copy(tiny, tmp_path / "base.pth")
    run(*sft(first, "--ckpt", base))
    assert "training files" in failure(*sft(numbered(tmp_path / "b", 100), "--ckpt", base))
    moved = shutil.copytree(first, tmp_path / "moved", copy_function=shutil.copy)
    run(*sft(moved, "--ckpt", base, "--max_steps", 2))
    shutil.copytree(tmp_path / "b/style", moved / "style", dirs_exist_ok=True)
    assert "training files" in failure(*sft(moved, "--ckpt", base))
    save_tiny_model(base, seed=1)
    assert "starting weights" in failure(*sft(first, "--ckpt", base))


def test_other_domains_do_not_resume_a_comparison(tmp_path):
    command = smoke("generalize", make_domains(tmp_path / "d", ["a", "b"]), tmp_path / "out")
    run(*command, "--methods", "none", "--max_steps", 1)
    for path in find_images(tmp_path / "d"):
        Image.open(path).rotate(180).save(path)
    assert "training files" in failure(*command, "--methods", "none")


def test_a_stored_run_keeps_its_split_under_the_same_command(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests/format_1", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    make_triplets(tmp_path / "data", 10)
    for steps in (3, 4):
        flags = ["--split_by", "null", "--optim.warmup_steps", 1, "--max_steps", steps]
        run("sft", "--config", "sft/config.yaml", *flags)
    assert {split["by"] for split in read_stored(tmp_path / "sft/latest.pth").history} == {"item"}
    assert len(read_metrics(tmp_path / "sft")) == 4


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "tif", "webp"])
def test_one_changed_patch_changes_an_images_identity(suffix, tmp_path):
    image, path = Image.effect_noise((400, 400), 60).convert("RGB"), tmp_path / f"a.{suffix}"
    image.save(path)
    before = identify(path)
    image.paste("red", (200, 200, 204, 204))
    image.save(path)
    assert identify(path) != before


def test_archives_whose_members_share_names_are_refused(tmp_path):
    (source := tmp_path / "download").mkdir()
    for name, seed in (("a", 0), ("b", 100)):
        shutil.make_archive(source / name, "zip", numbered(tmp_path / name, seed, 2))
    message = failure("prepare", "--data", source, "--out_dir", tmp_path / "out")
    assert "a.zip and b.zip hold different files" in message


def test_a_prepared_copy_follows_its_source(tiny, tmp_path):
    data, out = numbered(tmp_path / "a", 0, 3, "bmp"), tmp_path / "out"
    command = ["prepare", "--data", data, "--out_dir", out, "--vae_ckpt", tiny]

    def tokens():
        cache = TokenCache(out, fingerprint(read_stored(tiny).tokenizer.weights))
        return cache.get(find_triplets(out)[0])

    run(*command)
    before, target = tokens(), data / "target/000.bmp"
    times = target.stat()
    picture(99).save(target)
    os.utime(target, ns=(times.st_atime_ns, times.st_mtime_ns))
    run(*command)
    assert difference(Image.open(out / "target/000.bmp"), picture(99)) == 0
    assert not torch.equal(tokens(), before)
    picture(98).save(out / "target/000.bmp")
    assert tokens() is None
    (data / "target/002.bmp").unlink()
    assert "--removed" in failure(*command)
    run(*command, "--removed", "keep")
    assert len(find_triplets(out)) == 3
    run(*command, "--removed", "delete")
    assert len(find_triplets(out)) == 2
    assert "another data set" in failure(*command, "--data", numbered(tmp_path / "b", 50, 3, "bmp"))
    run(*command, "--data", shutil.move(data, tmp_path / "moved"))


def test_prepare_never_writes_among_other_images(tmp_path):
    data, other = numbered(tmp_path / "a", 0, 2), numbered(tmp_path / "b", 9, 2)
    assert "holds --data" in failure("prepare", "--data", data, "--out_dir", data, "--size", 8)
    assert "other images" in failure("prepare", "--data", data, "--out_dir", other)
    for _ in range(2):
        run("prepare", "--data", data, "--out_dir", data / "small", "--size", 8)
    assert len(find_images(data)) == len(find_images(data / "small")) == 6


def test_a_folder_with_only_a_best_model_is_not_taken_over(sft, triplets, tmp_path):
    run(*sft(triplets, "--val_fraction", 0.4))
    (tmp_path / "run/latest.pth").unlink()
    assert "another run's best.pth" in failure(*sft(triplets))


def test_a_run_that_died_before_its_first_save_starts_again(sft, triplets, tmp_path):
    assert "diverged" in failure(
        *sft(triplets, "--optim.lr", 1e30, "--max_steps", 9, "--save_every", 9, "--val_every", 9)
    )
    run(*sft(triplets))
    assert len(read_metrics(tmp_path / "run")) == 1


def test_a_users_config_is_kept(sft, triplets, tmp_path):
    (tmp_path / "run").mkdir()
    (own := tmp_path / "run/config.yaml").write_text("seed: 3\n")
    run(*sft(triplets, "--config", own))
    assert own.read_text() == "seed: 3\n"
    assert yaml.safe_load(own.with_suffix(".resolved.yaml").read_text())["seed"] == 3


def test_export_and_merge_replace_nothing_unasked(sft, tiny, triplets, tmp_path):
    base, adapter = shutil.copy(tiny, tmp_path / "base.pth"), tmp_path / "adapter.pth"
    run(*sft(triplets, "--ckpt", base, "--lora_rank", 2))
    run("export", "--ckpt", tmp_path / "run/latest.pth", "--adapter", "--out", adapter)
    assert str(tmp_path).encode() not in adapter.read_bytes()
    (other := tmp_path / "other.pth").write_bytes(b"another model")
    for command in (
        ["export", "--ckpt", adapter],
        ["merge", "--sft_ckpt", base, "--grpo_ckpt", adapter],
    ):
        assert "also an input" in failure(*command, "--out", base, "--overwrite")
        assert "training run" in failure(
            *command, "--out", tmp_path / "run/latest.pth", "--overwrite"
        )
        assert "--overwrite" in failure(*command, "--out", other)
    run(*command, "--out", other, "--overwrite")
    assert read_stored(other).transformer


def test_output_inside_an_image_folder_is_never_input(sft, tiny, unpaired, tmp_path):
    photos = shutil.copytree(unpaired[0], tmp_path / "photos")
    (photos / "samples").mkdir()
    picture(0).save(photos / "samples" / "mine.png")
    before, folders = find_images(photos), [photos, unpaired[1]]
    run(*sft(folders, "--teacher", "palette", "--val_fraction", 0.3, out=photos / "run"))
    grid = ["--content", photos, "--style", unpaired[1], "--num", 1, "--size", 32]
    run("eval", "--ckpt", tiny, *grid, "--metrics", "l1", "--out_dir", photos / "eval")
    run(
        "stylize",
        "--ckpt",
        tiny,
        "--content",
        photos,
        "--style",
        before[0],
        "--out",
        photos / "out",
    )
    assert find_images(photos) == before and len(find_images(photos / "out")) == len(before)


@pytest.mark.parametrize("value", [math.nan, 0.0])
def test_grpo_with_a_useless_reward_fails(value, tiny, triplets, tmp_path, monkeypatch, capsys):
    reward = lambda outputs, _: torch.full(outputs.shape[:2], value)  # noqa: E731
    monkeypatch.setattr("stylevar.train.train_grpo.load_reward", lambda *_: reward)
    assert "no update" in failure(*smoke("grpo", triplets, tmp_path, "--ckpt", tiny))
    printed = capsys.readouterr().out
    assert "Step 1 made no update" in printed and "Finished" not in printed


def test_grpo_with_every_rollout_above_max_kl_fails(tiny, triplets, tmp_path):
    flags = ["--ckpt", tiny, "--max_kl", 1e-12, "--optim.lr", 0.1, "--merge.enabled", "false"]
    assert "max_kl" in failure(*smoke("grpo", triplets, tmp_path, *flags))


def test_shared_files_count_for_every_item_that_they_cost(sft, unpaired, tmp_path):
    data = make_triplets(tmp_path / "data", 200)
    for path in (data / "style").iterdir():
        path.write_text("broken")
    assert "items are unreadable" in failure(*sft(data, "--max_steps", 10))
    (styles := tmp_path / "styles").mkdir()
    picture(0).save(styles / "good.png")
    (styles / "bad.png").write_text("broken")
    flags = ["--teacher", "palette", "--val_fraction", 0, "--max_steps", 5]
    assert "15 of 30" in failure(*sft([unpaired[0], styles], *flags))


def test_a_diverged_run_fails_and_keeps_its_last_good_checkpoint(sft, triplets, tmp_path):
    latest = tmp_path / "run/latest.pth"
    run(*sft(triplets, "--max_steps", 2))
    good = read_stored(latest).fingerprint()
    failure(*sft(triplets, "--optim.lr", 1e9, "--max_steps", 10, "--resume", latest))
    assert good in {read_stored(path).fingerprint() for path in latest.parent.glob("*.pth")}
    contents = torch.load(latest)
    contents["transformer"]["weights"]["head.bias"][0] = math.inf
    torch.save(contents, tmp_path / "bad.pth")
    assert "head.bias holds NaN" in failure(
        "export", "--ckpt", tmp_path / "bad.pth", "--out", tmp_path / "x.pth"
    )


def test_merging_keeps_the_adapters_sampling(tiny, unpaired, networks, tmp_path):
    flags = ["--ckpt", tiny, "--lora_rank", 2, "--reward.networks.vgg", networks / "resnet18.pth"]
    run(*smoke("polish", unpaired, tmp_path, *flags, "--max_steps", 1, "--sampling.top_k", 3))
    run(
        "merge",
        "--sft_ckpt",
        tiny,
        "--grpo_ckpt",
        tmp_path / "latest.pth",
        "--out",
        tmp_path / "m.pth",
    )
    assert read_stored(tmp_path / "m.pth").sampling.top_k == 3


def test_a_size_that_equals_the_papers_is_still_checked(sft, triplets):
    assert "has depth 2" in failure(*sft(triplets, "--model.depth", 20))


def test_reading_a_mapped_tensor_leaves_it_as_it_is(released):
    tensor = read_file(released / "sft.pth")["head.weight"].zero_()
    fingerprint({"head": tensor})
    release_pages(tensor)
    assert not tensor.any()


def test_a_checkpoint_that_is_damaged_inside_is_refused(tmp_path):
    data = bytearray((ROOT / "ckpt/mini/sft.pth").read_bytes())
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        start = max(archive.infolist(), key=lambda member: member.file_size).header_offset + 1000
    data[start : start + 300_000] = bytes(300_000)
    (tmp_path / "hole.pth").write_bytes(data)
    with pytest.raises(InputError, match=r"hole\.pth: truncated or damaged: Bad CRC"):
        read_stored(tmp_path / "hole.pth")


@pytest.mark.parametrize(
    ("wrapper", "prefix"),
    [
        ("state_dict", "module."),
        ("model_state_dict", "_orig_mod."),
        ("params", "module._orig_mod."),
    ],
)
def test_other_trainers_wrappers_load(released, tmp_path, wrapper, prefix):
    weights = {prefix + name: t for name, t in reference_weights("stylevar_d2").items()}
    torch.save({wrapper: weights, "epoch": 3}, tmp_path / "w.pth")
    assert (
        read_stored(tmp_path / "w.pth").fingerprint()
        == read_stored(released / "sft.pth").fingerprint()
    )


def test_configs_as_people_write_them(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    pair = ["--content", EXAMPLES / "content/coffee.jpg", "--style", EXAMPLES / "style/harvest.jpg"]
    command, config = ["stylize", *pair, "--native", "--config", "c.yaml"], tmp_path / "c.yaml"
    config.write_text("out: ~/a.png\n")
    run(*command)
    assert (tmp_path / "home/a.png").exists() and not (tmp_path / "~").exists()
    for text, encoding, cause in [
        ("seed: 1\nseed: 2", "utf-8", "seed twice"),
        ("gatys: {steps: 1, steps: 2}", "utf-8", "steps twice"),
        ("out: café.png", "cp1252", "UTF-8"),
        ("out: a.png", "utf-16", "UTF-8"),
    ]:
        config.write_text(text, encoding)
        assert cause in failure(*command)


def test_tables_print_to_a_stream_that_has_no_arrows(tiny, triplets, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    run(*evaluation(tiny, triplets, tmp_path, "--val_fraction", 1, "--num", 1))
    stream.flush()
    assert b"Pixel L1" in stream.buffer.getvalue()
