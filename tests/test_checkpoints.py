"""Reading every released form strictly, and exporting and merging."""

import argparse
import collections
import json
import shutil

import pytest
import torch
from helpers import (
    CPU,
    ROOT,
    failure,
    load_pipeline,
    reference,
    reference_weights,
    run,
    save_tiny_model,
    smoke,
)
from test_parity import close, teacher_forced

from stylevar import InputError
from stylevar.models.checkpoints import catalog
from stylevar.models.checkpoints.format import read_stored
from stylevar.models.checkpoints.load import whole_transformer
from stylevar.models.scales import PAPER_BLEND_WEIGHTS

VAE = "vae_ch160v4096z32.pth"
LORA_ARGS = {"lora_rank": 4, "lora_alpha": 8.0, "var_ckpt": "ckpt/sft.pth"}


def saved(folder, name, contents):
    torch.save(contents, folder / name)
    return folder / name


def load(path, vae=None):
    return load_pipeline(path, vae, CPU, torch.float32)


def adapter_only():
    return {"step": 3, "model": reference_weights("stylevar_d2_lora4_only"), "args": LORA_ARGS}


def after_a_merge():
    weights = reference_weights("stylevar_d2") | reference_weights("stylevar_d2_lora4_only")
    layout = reference_weights("stylevar_d2_lora4_full")
    return {
        "model": {name: weights[name.replace(".base_", ".")] for name in layout},
        "args": LORA_ARGS,
    }


def test_the_full_sft_wrapper_brings_its_vae_and_blend_weights(released, tmp_path):
    vae = reference_weights("vae_ch32") | {"quantize.ema_vocab_hit_SV": torch.zeros(1, 4096)}
    trainer = {
        "config": {},
        "var_wo_ddp": reference_weights("stylevar_d2"),
        "vae_local": vae,
        "var_opt": {},
    }
    args = collections.OrderedDict(alpha_nums="_".join(["0.5"] * 10), patch_nums=(1, 2))
    pipeline = load(saved(tmp_path, "full.pth", {"epoch": 1, "args": args, "trainer": trainer}))
    assert pipeline.transformer.config.blend_weights == (0.5,) * 10
    assert (
        read_stored(tmp_path / "full.pth").fingerprint()
        == read_stored(released / "sft.pth").fingerprint()
    )


def test_the_merged_wrapper_is_the_bare_state_dict(released, tmp_path):
    wrapped = saved(tmp_path, "m.pth", {"model": reference_weights("stylevar_d2"), "note": "x"})
    assert read_stored(wrapped).fingerprint() == read_stored(released / "sft.pth").fingerprint()


def without(prefix):
    return {k: t for k, t in reference_weights("stylevar_d2").items() if not k.startswith(prefix)}


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (lambda: without("blocks.1.ffn.fc2.bias"), "lacks blocks.1.ffn.fc2.bias"),
        (lambda: without("blocks.1."), "lacks blocks.1."),
        (lambda: without("blocks.0.attn.q_bias_target"), "lacks blocks.0.attn.q_bias_target"),
        (lambda: without("style_encoder"), "lacks style_encoder"),
        (lambda: without("head.weight"), "lacks head.weight"),
        (lambda: without("-") | {"extra": torch.zeros(1)}, "does not: extra"),
        (lambda: without("-") | {"pos_1LC": torch.zeros(1, 5, 128)}, "pos_1LC has shape"),
        (lambda: without("-") | {"head.bias": torch.full((4096,), torch.nan)}, "NaN"),
        (adapter_only, "only a LoRA adapter"),
        (lambda: reference_weights("var_d2"), "plain VAR"),
        (lambda: reference_weights("vae_ch32"), "only a VQ-VAE"),
        (lambda: reference_weights("adain_decoder"), "not a StyleVAR checkpoint"),
        (lambda: {"model": "text"}, "not a StyleVAR checkpoint"),
        (lambda: [1, 2], "not a checkpoint"),
        (lambda: {"args": argparse.Namespace()}, "unsafe"),
        (lambda: {"stylevar_format": 2}, "format version 2"),
        (lambda: {"stylevar_format": 1, "transformer": {"config": {"nope": 1}}}, "damaged"),
    ],
)
def test_unusable_checkpoints_are_refused_by_name(released, tmp_path, contents, cause):
    path = saved(tmp_path, "bad.pth", contents())
    with pytest.raises(InputError, match=f"bad.pth: .*{cause}"):
        load(path, released / VAE)


@pytest.mark.parametrize("length", [0, 10, 5000, -100])
def test_truncated_files_are_refused(tiny, tmp_path, length):
    (tmp_path / "cut.pth").write_bytes(tiny.read_bytes()[:length])
    with pytest.raises(InputError, match=r"cut\.pth: .*truncated"):
        load(tmp_path / "cut.pth")


def test_a_missing_or_foreign_vae_is_refused(released, tiny, tmp_path):
    with pytest.raises(InputError, match="stylevar download vae"):
        load(shutil.copy(released / "sft.pth", tmp_path))
    for foreign in (released / VAE, save_tiny_model(tmp_path / "other.pth", seed=1)):
        with pytest.raises(InputError, match="is not the VQ-VAE"):
            load(tiny, foreign)


def test_export_writes_the_released_layout_and_reads_back(released, tmp_path):
    run("export", "--ckpt", released / "sft.pth", "--out", tmp_path / "ours.pth")
    run("export", "--ckpt", tmp_path / "ours.pth", "--out", tmp_path / "theirs.pth", "--released")
    original, model = reference_weights("stylevar_d2"), torch.load(tmp_path / "theirs.pth")["model"]
    assert {k: (t.shape, t.dtype) for k, t in model.items()} == {
        k: (t.shape, t.dtype) for k, t in original.items()
    }
    for name, tensor in model.items():
        live = tensor != 0
        assert torch.equal(tensor[live], original[name][live])
    assert not model["blocks.0.attn.mat_qkv_guide.weight"][128:].any()
    prints = {
        read_stored(path).fingerprint() for path in (*tmp_path.glob("*.pth"), released / "sft.pth")
    }
    assert len(prints) == 1


def test_the_released_layout_is_refused_for_other_architectures(tiny, tmp_path):
    assert "cannot hold" in failure(
        "export", "--ckpt", tiny, "--out", tmp_path / "x.pth", "--released"
    )
    assert not list(tmp_path.glob("*.pth"))


def merge(base, adapter, out):
    return ["merge", "--sft_ckpt", base, "--grpo_ckpt", adapter, "--out", out]


@pytest.mark.parametrize("form", [adapter_only, after_a_merge])
def test_merging_the_authors_forms_matches_their_output(released, tmp_path, form):
    adapter, out = saved(tmp_path, "grpo.pth", form()), tmp_path / "out.pth"
    run(*merge(released / "sft.pth", adapter, out))
    assert torch.load(out)["model"].keys() == reference_weights("stylevar_d2").keys()
    expected = reference("stylevar_small")
    close(
        teacher_forced(load(out, released / VAE), expected)[1],
        expected["target_log_probs_with_lora"],
    )
    assert "already" in failure(*merge(out, adapter, tmp_path / "twice.pth"))


def test_merging_refuses_what_is_no_adapter_or_no_base(released, tmp_path):
    base, out = released / "sft.pth", tmp_path / "out.pth"
    adapter, whole = (
        saved(tmp_path, "a.pth", adapter_only()),
        saved(tmp_path, "w.pth", after_a_merge()),
    )
    other = saved(tmp_path, "other.pth", reference_weights("stylevar_d2", salt="other"))
    merged = saved(
        tmp_path, "merged.pth", {"model": reference_weights("stylevar_d2"), "note": "merged"}
    )
    assert "no LoRA adapter" in failure(*merge(base, base, out))
    assert "no LoRA adapter" in failure(*merge(base, released / VAE, out))
    assert "only a VQ-VAE" in failure(*merge(released / VAE, adapter, out))
    assert "not the model" in failure(*merge(other, whole, out))
    assert "already has an adapter" in failure(*merge(merged, adapter, out))
    assert "also an input" in failure(*merge(base, adapter, base))
    assert not out.exists()


@pytest.mark.parametrize("steps", [2, 4], ids=["before a merge", "after a merge"])
def test_our_adapters_know_their_base(tiny, triplets, tmp_path, steps):
    run(*smoke("grpo", triplets, tmp_path, "--ckpt", tiny, "--max_steps", steps))
    adapter, out = tmp_path / "latest.pth", tmp_path / "merged.pth"
    other = save_tiny_model(tmp_path / "other.pth", seed=1)
    assert "not the model" in failure(*merge(other, adapter, out))
    run(*merge(tiny, adapter, out))
    assert "already" in failure(*merge(out, adapter, tmp_path / "twice.pth"))
    before, after = (read_stored(path).transformer.weights for path in (tiny, out))
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert len(changed) == 10 and all(name.startswith("blocks.") for name in changed)


def test_an_exported_adapter_loads_with_the_base_beside_it(tiny, triplets, tmp_path):
    base, adapter, whole = (tmp_path / f"{name}.pth" for name in ("base", "adapter", "whole"))
    shutil.copy(tiny, base)
    run(*smoke("grpo", triplets, tmp_path, "--ckpt", base, "--max_steps", 2))
    export = [
        "export",
        "--ckpt",
        tmp_path / "latest.pth",
        "--base",
        base,
        "--out",
        adapter,
        "--overwrite",
    ]
    run(*export)
    run(*merge(base, tmp_path / "latest.pth", whole))
    assert adapter.stat().st_size < base.stat().st_size / 4
    weights = (dict(whole_transformer(read_stored(path))[1]) for path in (adapter, whole))
    torch.testing.assert_close(*weights)
    run(*smoke("grpo", triplets, tmp_path, "--ckpt", base, "--max_steps", 4))
    assert "merged into its base" in failure(*export)
    save_tiny_model(base, seed=1)
    assert "not trained on" in failure(*export)
    with pytest.raises(InputError, match="not trained on"):
        load(adapter)
    base.unlink()
    with pytest.raises(InputError, match=r"beside it, as base\.pth"):
        load(adapter)


def test_the_bundled_model_is_small_and_in_format_1():
    files = list((ROOT / "ckpt" / "mini").iterdir())
    assert sum(path.stat().st_size for path in files) <= 25_000_000
    assert {torch.load(path)["stylevar_format"] for path in files if path.suffix == ".pth"} == {1}
    base, tuned = (read_stored(catalog.locate(name)) for name in ("mini-sft", "mini-grpo"))
    assert base.adapter is None and tuned.adapter.base == base.fingerprint()
    pipeline = load("mini")
    assert pipeline.size >= 128 and pipeline.transformer.config.content_skip


def test_the_authors_sft_blend_weights_are_named_and_do_not_reach_the_papers_tables(
    released, triplets, tmp_path
):
    contents = {
        "model": reference_weights("stylevar_d2"),
        "args": {"alpha_nums": "_".join(["0.1"] * 10)},
    }
    base, out = saved(tmp_path, "sft.pth", contents), tmp_path / "out"
    run(*merge(base, saved(tmp_path, "a.pth", adapter_only()), tmp_path / "merged.pth"))
    assert (
        read_stored(tmp_path / "merged.pth").transformer.config.blend_weights == PAPER_BLEND_WEIGHTS
    )
    command = [
        "eval",
        "--ckpt",
        base,
        released / "sft.pth",
        "--vae_ckpt",
        released / VAE,
        "--out_dir",
        out,
    ]
    command += ["--omnistyle_root", triplets, "--val_fraction", 1, "--num", 1, "--metrics", "l1"]
    for protocol in ("held_out", "paper"):
        run(*command, "--protocol", protocol)
        first, second, _ = json.loads((out / "summary.json").read_text())["means"][
            "OmniStyle"
        ].values()
        named = "blend weights 0.1, 0.1" in (out / "table.md").read_text()
        assert named == (first["l1"] != second["l1"]) == (protocol == "held_out")
