"""GRPO's formulas against exact cases, its merges, and its step."""

import copy
import math

import numpy as np
import pytest
import torch
from helpers import CPU, failure, read_metrics, run, smoke
from torch.testing import assert_close

from stylevar.models.checkpoints.format import read_stored
from stylevar.models.options import Networks
from stylevar.models.sampling import Sampling
from stylevar.train import train_grpo
from stylevar.train.grpo.loss import clipped_surrogate, group_advantages, k3, rollout_losses
from stylevar.train.grpo.merge_policy import MergeConfig, MergeState
from stylevar.train.grpo.reward import RewardConfig, load_reward
from stylevar.train.optim import OptimConfig
from stylevar.train.train_grpo import GRPOConfig, GRPOTrainer
from stylevar.train.trainer import Tally
from stylevar.utils.data.datasets import Batch
from stylevar.utils.distributed import World


def test_advantages():
    rewards = torch.tensor([[1.0, 2, 3], [5, 5, 5], [0, 0.003, 0.006], [1, math.nan, 3]])
    advantages, spread = group_advantages(rewards, std_floor=0.01)
    half = math.sqrt(0.5)
    assert_close(
        advantages, torch.tensor([[-1, 0, 1], [0, 0, 0], [-0.3, 0, 0.3], [-half, 0, half]])
    )
    assert_close(spread, torch.tensor([1, 0, 0.003, math.sqrt(2)]))


@pytest.mark.parametrize("seed", range(5))
def test_k3_averages_to_the_exact_kl(seed):
    logits = 2 * torch.randn(
        2, 6, generator=torch.Generator().manual_seed(seed), dtype=torch.double
    )
    policy, reference = logits.log_softmax(-1)
    estimates = k3(policy, reference)
    assert_close(policy.exp() @ estimates, policy.exp() @ (policy - reference))
    assert (estimates >= 0).all()


def test_the_surrogate_clips_only_where_that_lowers_the_objective():
    log_probs = torch.tensor([[0.5, 1.0, 1.5]] * 2).log().requires_grad_()
    loss = clipped_surrogate(log_probs, torch.zeros(2, 3), torch.tensor([1.0, -1.0]), clip=0.2)
    loss.sum().backward()
    assert_close(loss, torch.tensor([[-0.5, -1, -1.2], [0.8, 1, 1.5]]))
    assert_close(log_probs.grad, torch.tensor([[-0.5, -1, 0], [0, 1, 1.5]]))


def test_the_loss_has_the_weighted_policy_gradient():
    log_probs, weights = (
        torch.tensor([[0.5, 0.25]]).log().requires_grad_(),
        torch.tensor([0.75, 0.25]),
    )
    reference = torch.tensor([[0.5, 0.5]]).log()
    rollout_losses(
        log_probs, log_probs.detach(), reference, torch.tensor([2.0]), weights, 0.2, kl_coef=0.1
    ).sum().backward()
    assert_close(log_probs.grad, torch.tensor([[0.75 * -2, 0.25 * (-2 + 0.1 * (1 - 2))]]))


def merges(rewards, kls=None):
    config = MergeConfig(average_decay=0, cooldown=5, patience=2, emergency_cooldown=3)
    state, found = MergeState(), []
    for step, reward in enumerate(rewards, 1):
        state.observe(reward, config)
        if reason := state.due(kls[step - 1] if kls else 0, config):
            state.record_merge()
            found.append((step, reason, state.baseline))
    return found


def test_scripted_rewards_trigger_each_merge():
    assert merges([0, 1, 0, 0, 0, 0]) == [(5, "peak", 1)]  # waits for the cooldown
    assert merges([0, 1, 2, 3, 4, 5, 4, 4]) == [(8, "peak", 5)]  # and for the peak to pass
    assert merges([0, 0.04] + [0] * 10) == []  # too small a gain
    assert merges([0, 1, 0, 0, 0] + [1.02] * 10) == [(5, "peak", 1)]  # the peak is the new baseline
    assert merges([0, -1, -2, -3], kls=[9, 9, 1, 9]) == [(4, "emergency", 0)]
    assert merges([math.nan] * 5, kls=[9] * 5) == []


@pytest.fixture
def make_trainer(tiny, triplets):
    def make(**settings):
        defaults = {
            "lora_rank": 2,
            "group_size": 4,
            "dtype": "float32",
            "reward": RewardConfig("l1"),
        }
        config = GRPOConfig(
            data=[str(triplets)], out_dir="-", ckpt=str(tiny), **defaults | settings
        )
        trainer = GRPOTrainer(config, World(CPU))
        return trainer, [trainer.train_set.load(index, seed=index) for index in range(2)]

    return make


@pytest.mark.parametrize("fault", [-20.0, math.nan], ids=["KL spike", "not finite"])
def test_a_skipped_rollout_costs_only_its_own_gradient(make_trainer, monkeypatch, fault):
    trainer, batch = make_trainer()
    (rollouts,) = trainer.roll_out(batch[:1], 4)
    rollouts.advantages = torch.tensor([[1.0, -1, 2, -2]])
    trainer.score_reference([rollouts])
    tally, real = Tally(), train_grpo.token_log_probs

    def gradient(samples):
        loss = trainer._loss(next(rollouts.parts(samples)), tally)
        return torch.autograd.grad(loss, trainer.optimizer.parameters)

    def faulty(model, part, *args):
        log_probs, distributions = real(model, part, *args)
        hit = (part.tokens == rollouts.tokens[0, 3]).all(-1, keepdim=True) & torch.is_grad_enabled()
        return log_probs * torch.where(hit, -fault, 1.0), distributions

    expected = gradient(3)
    monkeypatch.setattr(train_grpo, "token_log_probs", faulty)
    tally = Tally()
    assert_close(gradient(4), expected)
    totals = tally.gather(World(CPU))
    assert totals["skipped"] == [0, 0, 0, 1] and len(totals["loss"]) == 3
    assert [kl > 5 for kl in totals["kl"]] == [False] * 3 + [True] * (not math.isnan(fault))


def test_a_rollout_that_scores_nan_forces_no_merge(make_trainer, monkeypatch):
    trainer, batch = make_trainer(merge=MergeConfig(average_decay=0, emergency_cooldown=1))
    spoilt, real = trainer.roll_out(batch, 4)[0].tokens[0, 0], train_grpo.token_log_probs

    def faulty(model, part, *args):
        log_probs, entropy = real(model, part, *args)
        return log_probs.where((part.tokens != spoilt).any(-1, True), math.nan), entropy

    monkeypatch.setattr(train_grpo, "token_log_probs", faulty)
    metrics = trainer.step(batch, 1, lr=1e-3)
    assert (metrics["skipped"], metrics["kl"], metrics["merges"]) == (1, 0, 0)
    assert metrics["grad_norm"] > 0


def test_the_extremes_are_each_groups_worst_and_best(make_trainer):
    trainer, batch = make_trainer(extremes=1, group_size=6, rollout_batch_size=1)
    trainer.set_advantages(groups := trainer.roll_out(batch, 6))
    (part,) = trainer.choose(groups)
    for pair, group in enumerate(groups):
        ends = [int(group.rewards.argmin()), int(group.rewards.argmax())]
        assert torch.equal(part.tokens[pair], group.tokens[0, ends])
        assert torch.equal(part.advantages[pair], group.advantages[0, ends])
        assert torch.equal(part.style.vector[pair], group.style.vector[0])
    whole, halves = (make_trainer(extremes=count)[0].step(batch, 1, 0) for count in (None, 2))
    assert halves == pytest.approx(whole, rel=1e-4, abs=1e-6)


def test_rollouts_are_decoded_outside_autocast(make_trainer):
    (trainer, batch), seen = make_trainer(dtype="bfloat16"), []
    trainer.pipeline.tokenizer.decoder.norm_out.register_forward_hook(
        lambda _, __, out: seen.append((torch.is_autocast_enabled("cpu"), out.dtype))
    )
    trainer.roll_out(batch, 2)
    assert set(seen) == {(False, torch.bfloat16)}


def test_runaway_kl_is_logged_and_merges_the_peak(make_trainer):
    trainer, batch = make_trainer(
        merge=MergeConfig(average_decay=0, emergency_cooldown=2), max_kl=1e-3
    )
    trainer.step(batch, 1, lr=1e-3)
    trainer.merge_state.peak = math.inf  # keep the first step's adapter, which is zero, as the peak
    base = {name: tensor.clone() for name, tensor in trainer._base_weights().items()}
    for factor in trainer.adapter.weights().values():
        factor.normal_(std=3)
    trainer.config.merge.emergency_kl = 0.01
    metrics = trainer.step(batch, 2, lr=1e-3)
    assert metrics["skipped"] == 8 and metrics["kl"] > 0.01 and metrics["merges"] == 1
    assert_close(trainer._base_weights(), base, rtol=0, atol=0)
    assert (
        not trainer.optimizer.state_dict()["optimizer"]
        and not trainer.adapter.weights()["blocks.0.fc1.lora_B"].any()
    )


def test_the_merged_base_survives_a_resume_and_the_next_save(tiny, triplets, tmp_path):
    saved = []
    for steps in (4, 5):
        run(
            *smoke(
                "grpo",
                triplets,
                tmp_path,
                "--ckpt",
                tiny,
                "--max_steps",
                steps,
                "--merge.average_decay",
                0,
            )
        )
        saved.append(
            {
                k: t.clone()
                for k, t in read_stored(tmp_path / "latest.pth").transformer.weights.items()
            }
        )
    assert_close(*saved, rtol=0, atol=0)
    assert not torch.equal(
        saved[0]["blocks.0.fc1.weight"],
        read_stored(tiny).transformer.weights["blocks.0.fc1.weight"],
    )


@pytest.mark.parametrize("sign", [1, -1])
def test_the_policy_follows_the_rewards_sign(make_trainer, sign):
    trainer, batch = make_trainer(group_size=16, micro_batch_size=32, kl_coef=0)
    trainer.reward = lambda outputs, _: sign * 100 * outputs[:, :, 0].mean((2, 3))
    rewards = []
    for step in range(1, 26):
        for example in batch:
            example.seed += 2
        rewards.append(trainer.step(batch, step, lr=2e-2)["reward"])
    assert sum(rewards[-5:]) / 5 > sum(rewards[:5]) / 5 + 0.2


def test_groups_without_spread_are_counted(make_trainer):
    trainer, batch = make_trainer(dtype="bfloat16", activation_checkpointing=True)
    trainer.reward = lambda outputs, _: torch.zeros(outputs.shape[:2])
    metrics = trainer.step(batch, 1, lr=1e-3)
    assert (metrics["flat_groups"], metrics["kl"], metrics["grad_norm"]) == (2, 0, 0)
    assert 0 < metrics["entropy"] <= math.log(32)


def test_unpaired_folders_need_the_reward_that_has_no_target(tiny, unpaired, networks, tmp_path):
    command = smoke("grpo", unpaired, tmp_path, "--ckpt", "mini", "--max_steps", 1)
    assert "content_style" in failure(*command)
    run(
        *command,
        "--reward.name",
        "content_style",
        "--reward.networks.vgg",
        networks / "resnet18.pth",
    )
    assert read_metrics(tmp_path)[0]["grad_norm"] > 0


def test_rewards_prefer_what_they_should(networks):
    content, style, target, noise = torch.rand(
        4, 1, 3, 32, 32, generator=torch.Generator().manual_seed(0)
    )
    batch, resnet = (
        Batch([0], content, style / 2, target),
        Networks(vgg=str(networks / "resnet18.pth")),
    )
    outputs = torch.stack([content, style / 2, target, noise], 1)
    for settings, best in [
        ({"name": "l1"}, 2),
        ({"content_weight": 0}, 1),
        ({"content_weight": 9}, 0),
        ({"content_weight": 9, "palette_weight": 500}, 1),
        ({"content_weight": 0, "layout_weight": 50}, 0),
    ]:
        config = RewardConfig(**{"name": "content_style"} | settings, networks=resnet)
        assert load_reward(config, CPU, torch.float32)(outputs, batch).argmax() == best


@pytest.mark.parametrize(("temperature", "updates"), [(1.0, 1), (0.6, 1), (1.0, 2)])
def test_a_whole_step_equals_the_papers_formula_worked_by_hand(make_trainer, temperature, updates):
    settings = {"sampling": Sampling(temperature=temperature), "updates_per_rollout": updates}
    optim = OptimConfig(method="sgd", betas=(0, 0), weight_decay=0, clip=1e9)
    trainer, batch = make_trainer(optim=optim, clip_range=0.003, micro_batch_size=3, **settings)
    reference, images = copy.deepcopy(trainer.transformer), trainer.stack(batch)
    for factor in trainer.adapter.weights().values():
        factor.normal_(std=0.1, generator=torch.Generator().manual_seed(0))
    policy, quantizer = copy.deepcopy(trainer.transformer), trainer.pipeline.tokenizer.quantizer
    tokens = trainer.roll_out(batch, 4)[0].tokens
    pyramid = quantizer.replay(tokens)
    pictures = trainer.pipeline.tokenizer.decode(pyramid.sums[-1])
    rewards = -5 * (pictures - images.target[:, None]).abs().mean((2, 3, 4))
    advantages = (rewards - rewards.mean(1, True)) / rewards.std(1, keepdim=True).clamp_min(0.01)
    weights = torch.tensor([n**-0.7 for n in (1, 4, 9, 16) for _ in range(n)])

    def probabilities(model):
        conditions = trainer.pipeline.conditions(images.content, images.style)
        logits = model(
            conditions, quantizer.target_input(pyramid), torch.tensor([0.2, 0.4, 0.6, 0.8])
        )
        return (logits / temperature).softmax(-1).gather(-1, tokens[..., None])[..., 0]

    old, base = probabilities(policy).detach(), probabilities(reference).detach()
    factors = [weight for weight in policy.parameters() if weight.requires_grad]
    for _ in range(updates):
        ratio, r = probabilities(policy) / old, base / probabilities(policy)
        gain = torch.minimum(
            ratio * advantages[..., None], ratio.clamp(0.997, 1.003) * advantages[..., None]
        )
        loss = ((-gain + 0.1 * (r - 1 - r.log())) @ weights / weights.sum()).mean()
        for factor, gradient in zip(factors, torch.autograd.grad(loss, factors), strict=True):
            factor.data -= 2 * gradient
    assert ((ratio - 1).abs() > 0.003).any() == (updates > 1)
    metrics = trainer.step(batch, 1, lr=2)
    assert metrics["loss"] == pytest.approx(loss.item(), abs=1e-6, rel=1e-3)
    assert metrics["reward"] == pytest.approx(rewards.mean().item())
    assert_close(trainer.optimizer.parameters, factors, atol=1e-5, rtol=1e-3)


def test_a_young_adapters_kl_is_float32s_at_the_default_precision(make_trainer):
    found = []
    for dtype in ("float32", "bfloat16"):
        trainer, batch = make_trainer(
            dtype=dtype, group_size=64, micro_batch_size=128, lora_rank=16
        )
        for name, factor in trainer.adapter.weights().items():
            if name.endswith("B"):
                factor.normal_(std=1e-3, generator=torch.Generator().manual_seed(0))
        found.append(trainer.step(batch, 1, lr=0)["kl"])
    assert found[0] > 0 and found[1] == pytest.approx(found[0], rel=0.1)


def test_noise_alone_seldom_merges_and_no_early_peak_is_kept():
    config, noise = MergeConfig(), np.random.default_rng(0).normal(0, 0.11, (200, 1000))
    merged = early = 0
    for rewards in noise.tolist():
        flat, rising, due, last_peak = MergeState(), MergeState(), False, 0
        for step, reward in enumerate(rewards):
            flat.observe(reward, config)
            due |= flat.due(0, config) is not None
            last_peak = step if rising.observe(reward + 1e-4 * step, config) else last_peak
        merged, early = merged + due, early + (last_peak < 100)
    assert merged < 0.05 * 200 and not early


def test_the_papers_blend_weights_follow_an_adapter_into_its_merge(tiny, triplets, tmp_path):
    flags = ["--ckpt", tiny, "--max_steps", 1, "--blend_weights", "[0.1, 0.1, 0.1, 0.1]"]
    run(*smoke("grpo", triplets, tmp_path, *flags))
    run(
        "merge",
        "--sft_ckpt",
        tiny,
        "--grpo_ckpt",
        tmp_path / "latest.pth",
        "--out",
        tmp_path / "m.pth",
    )
    assert read_stored(tmp_path / "m.pth").transformer.config.blend_weights == (0.1,) * 4


def test_the_best_adapter_has_the_highest_reward(make_trainer):
    trainer, batch = make_trainer()
    metrics, score, _ = trainer.validate([batch])
    assert score == -metrics["reward"] != 0
