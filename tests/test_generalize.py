"""MixStyle, EFDMix and `stylevar generalize`."""

import csv
import shutil

import numpy as np
import pytest
import torch
from helpers import failure, make_domains, picture, read_metrics, run, smoke, tensors_in

from stylevar.eval.accuracy import Score, write_tables
from stylevar.eval.intervals import estimate_over_seeds
from stylevar.models.baselines.mixing import EFDMix, MixStyle
from stylevar.utils.checkpoint import read_file

DOMAINS = ("art", "=photo", "sketch|s")


def mixstyle_by_definition(x, y, own):
    def statistics(maps):
        variance = maps.var((2, 3), keepdim=True)
        return maps.mean((2, 3), keepdim=True).detach(), (variance + 1e-6).sqrt().detach()

    (mean, std), (other_mean, other_std) = statistics(x), statistics(y)
    mixed_std, mixed_mean = own * std + (1 - own) * other_std, own * mean + (1 - own) * other_mean
    return (x - mean) / std * mixed_std + mixed_mean


def efdmix_by_definition(x, y, own):
    ranks = x.flatten(2).argsort().argsort()
    matched = y.flatten(2).sort().values.gather(-1, ranks).view_as(x)
    return x + (1 - own) * (matched - x.detach())


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("partners", ["random", "crossdomain"])
@pytest.mark.parametrize(
    ("kind", "definition"), [(MixStyle, mixstyle_by_definition), (EFDMix, efdmix_by_definition)]
)
def test_values_and_gradients_follow_the_definition(kind, definition, partners, seed):
    torch.manual_seed(seed)
    x = (torch.randn(6, 3, 4, 5) * torch.rand(6, 3, 1, 1) / 50).double().requires_grad_()
    upstream, layer = torch.randn_like(x), kind(partners, probability=1, alpha=2.0)
    torch.manual_seed(seed)
    ours = layer(x)
    torch.manual_seed(seed)
    torch.rand(())
    own = torch.distributions.Beta(2.0, 2.0).sample([6, 1, 1, 1]).double()
    wanted = definition(x, x[layer.draw_partners(6)], own)
    assert not torch.allclose(wanted, x)
    torch.testing.assert_close(ours, wanted)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, upstream) for y in (ours, wanted)))


@pytest.mark.parametrize("kind", [MixStyle, EFDMix])
def test_a_layer_acts_on_half_of_the_calls_and_never_in_eval_mode(kind):
    torch.manual_seed(0)
    x, layer = torch.randn(4, 2, 3, 3).bfloat16(), kind()
    outputs = [layer(x) for _ in range(200)]
    assert 80 < sum(y is x for y in outputs) < 120 and {y.dtype for y in outputs} == {x.dtype}
    assert all(layer.eval()(x) is x for _ in range(20))


@pytest.mark.parametrize("count", [2, 4, 10])
def test_cross_domain_partners_are_a_permutation_into_the_other_half(count):
    partners = EFDMix("crossdomain").draw_partners(count)
    assert sorted(partners.tolist()) == list(range(count))
    assert ((partners < count // 2) != (torch.arange(count) < count // 2)).all()


@pytest.fixture
def data(tmp_path):
    return make_domains(tmp_path / "data", DOMAINS)


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr("stylevar.utils.run_log.RunLog.plot", lambda self: None)


def rows(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def weights(out, name, file="best.pth"):
    return tensors_in(read_file(out / "leave_one_out" / name / file)["classifier"])


def same(first, second):
    return all(torch.equal(first[name], tensor) for name, tensor in second.items())


def test_every_method_is_trained_and_tabled(data, tmp_path):
    run(*smoke("generalize", data, out := tmp_path / "out"))
    summary, runs = rows(out / "summary.csv"), rows(out / "runs.csv")
    assert {row["method"] for row in summary} == {"none", "mixstyle", "efdmix"}
    assert len(summary) == 12 and all(row["domain"] == row["target"] for row in runs)
    by_domain = [float(row["accuracy"]) for row in runs if row["method"] == "efdmix"]
    assert float(summary[-1]["accuracy"]) == pytest.approx(sum(by_domain) / 3)
    assert summary[0]["domain"] == "'=photo" and r"sketch\|s" in (out / "table.md").read_text()
    none, mixstyle, efdmix = (weights(out, f"art/{m}-0") for m in ("none", "mixstyle", "efdmix"))
    assert not same(none, mixstyle) and not same(mixstyle, efdmix)


def test_a_lead_is_paired_by_domain_and_seed(tmp_path):
    gains = {("a", 0): 1, ("b", 1): 6, ("a", 1): 3, ("b", 0): 4}
    scores = [
        Score(method, domain, seed, domain, 40 + 30 * seed + share * gain)
        for (domain, seed), gain in gains.items()
        for method, share in (("none", 0), ("efdmix", 1))
    ]
    # The standard error is sqrt(1/2), and t is 4.3027 with two degrees of freedom.
    assert "| efdmix minus none | +3.5 | [+0.5, +6.5] |" in write_tables(tmp_path, "x", scores)
    (row,) = rows(tmp_path / "differences.csv")
    assert float(row["high"]) == pytest.approx(3.5 + 4.3027 * 0.5**0.5, abs=1e-4)
    single = [score for score in scores if score.seed == 0]
    assert "| +2.5 | needs two seeds |" in write_tables(tmp_path, "x", single)
    assert "minus" not in write_tables(tmp_path, "x", scores[::2])
    assert not rows(tmp_path / "differences.csv")


@pytest.mark.parametrize("seeds", [2, 5])
@pytest.mark.parametrize("noise", [(1, 1, 1, 1), (1, 1, 0.3, 3)])
def test_intervals_over_seeds_cover_the_true_mean(seeds, noise):
    means, stds = np.array([[0], [10], [-4], [2]]), np.array(noise)[:, None]
    draws = np.random.default_rng(0).normal(means, stds, (1000, 4, seeds))
    covered = np.mean([found.low <= 2 <= found.high for found in map(estimate_over_seeds, draws)])
    assert 0.92 < covered < 0.995


def test_seeds_that_agree_give_an_interval_of_no_width():
    found = estimate_over_seeds([[1, 1], [3, 3]])
    assert (found.low, found.mean, found.high) == (2, 2, 2)


def test_a_single_source_is_tested_on_each_other_domain(data, tmp_path):
    flags = ["--protocol", "single_source", "--methods", "efdmix", "--seeds", 2]
    run(*smoke("generalize", data, tmp_path, *flags))
    runs = rows(tmp_path / "runs.csv")
    assert len(runs) == 12 and all(row["domain"] != row["target"] for row in runs)
    assert rows(tmp_path / "summary.csv")[-1]["seeds"] == "2"


def test_the_target_has_no_part_in_training_or_selection_and_runs_resume(data, tmp_path):
    flags = ["--methods", "efdmix", "--val_every", 1]
    run(*smoke("generalize", data, tmp_path / "a", *flags))
    for index, path in enumerate(data.glob("art/*/*.png")):
        picture(900 + index).save(path)
    run(*smoke("generalize", data, tmp_path / "b", *flags, "--max_steps", 2))
    run(*smoke("generalize", data, tmp_path / "b", *flags))
    for file in ("best.pth", "latest.pth"):
        assert same(*(weights(tmp_path / out, "art/efdmix-0", file) for out in "ab"))
    first, second = (read_metrics(tmp_path / out / "leave_one_out/art/efdmix-0") for out in "ab")
    assert first == second


def test_a_missing_class_and_a_wrong_layout_are_named(data, tmp_path):
    assert "domain/class/image" in failure(*smoke("generalize", data / "art", tmp_path / "out"))
    shutil.rmtree(data / "art" / "dog")
    assert "art: has no images of dog" in failure(*smoke("generalize", data, tmp_path / "out"))


def test_an_unreadable_image_is_named_and_left_out(data, tmp_path, capsys):
    (broken := data / "art" / "cat" / "3.png").write_bytes(b"not a picture")
    run(*smoke("generalize", data, tmp_path, "--methods", "none"))
    assert f"skipping {broken}" in capsys.readouterr().out
    assert len(rows(tmp_path / "runs.csv")) == 3
