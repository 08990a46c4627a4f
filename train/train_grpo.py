"""`stylevar grpo`: stage 2, reinforcement fine-tuning of a LoRA adapter. GRPO.md explains it."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from stylevar.models.sampling import Sampling
from stylevar.train.grpo.loss import group_advantages, k3, panw_weights, rollout_losses
from stylevar.train.grpo.merge_policy import MergeConfig, MergeState
from stylevar.train.grpo.reward import RewardConfig, load_reward
from stylevar.train.grpo.rollout import Rollouts, sample_groups, token_log_probs
from stylevar.train.loop import train
from stylevar.train.optim import OptimConfig
from stylevar.train.trainer import Tally, chunked
from stylevar.train.transformer_trainer import Start, TransformerRunConfig, TransformerTrainer
from stylevar.utils.checkpoint import Weights
from stylevar.utils.config import Precision, parse_config
from stylevar.utils.data.datasets import Example, Preprocess, UnpairedSet
from stylevar.utils.device import mixed_precision, pick_dtype
from stylevar.utils.distributed import World
from stylevar.utils.errors import notice, require, require_between, require_positive, run_as
from stylevar.utils.lora import Adapter
from stylevar.utils.seeds import derive_seed


@dataclass
class GRPOConfig(TransformerRunConfig):
    """Fine-tune a LoRA adapter on a reward. `batch_size` counts pairs, each with a whole group."""

    ckpt: str | None = "sft"
    """The model to start from: mini, sft, grpo or a path."""
    batch_size: int = 16
    """Pairs per update, over all processes."""
    optim: OptimConfig = field(
        default_factory=lambda: OptimConfig(1e-5, "constant", weight_decay=0.01, clip=1.0)
    )
    lora_rank: int | None = 256
    """The adapter's rank."""
    group_size: int = 16
    """Samples per pair."""
    rollout_batch_size: int = 2
    """Pairs whose groups are sampled together. Lower it to save memory."""
    sampling: Sampling = field(default_factory=Sampling)
    reward: RewardConfig = field(default_factory=RewardConfig)
    std_floor: float = 0.01
    """A group's reward spread counts as at least this much in its advantages."""
    clip_range: float = 0.2
    """The surrogate clips the probability ratio to within this of 1."""
    kl_coef: float = 0.1
    """Weight of the KL penalty."""
    max_kl: float = 5.0
    """A rollout whose raw KL is above this is left out of the update."""
    panw_gamma: float = 0.7
    """A token of a scale with n tokens weighs n^-gamma; 0 weighs all alike."""
    updates_per_rollout: int = 1
    """Updates on each step's samples. With 1, as in the paper, the ratio is 1 and never clipped."""
    blend_weights: tuple[float, ...] | None = None
    """The style query's share at each scale. Unset: the checkpoint's own."""
    loss_dtype: Precision = "float32"
    """Precision of the loss; --dtype is the sampler's. bfloat16 rounds a young adapter away."""
    extremes: int | None = None
    """Beyond the paper: learn only from this many of each group's best, and of its worst."""
    merge: MergeConfig = field(default_factory=MergeConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.ckpt and self.lora_rank, "GRPO needs a --ckpt and a --lora_rank")
        require_positive(self, "rollout_batch_size", "std_floor", "max_kl", "updates_per_rollout")
        require_positive(self.sampling, "temperature")
        require_between(self, 2, math.inf, "group_size")
        require_between(self, 1, self.group_size // 2, "extremes")
        require_between(self, 0, 1, "clip_range", "panw_gamma")
        require_between(self, 0, math.inf, "kl_coef")

    def adopt(self, stored: Mapping[str, Any]) -> None:
        super().adopt(stored)
        if self.blend_weights and not stored.get("blend_weights"):
            notice("this run began with its checkpoint's own blend weights, and keeps them")
            self.blend_weights = None


class GRPOTrainer(TransformerTrainer):
    adapter: Adapter
    kind, best_by, higher_is_better = "GRPOTrainer", "reward", True
    why_empty = "every rollout had a reward that is not finite, or a KL above max_kl"

    def __init__(self, config: GRPOConfig, world: World) -> None:
        super().__init__(config, world, Start.read(config))
        self.config, model = config, self.transformer
        if config.blend_weights:
            model.config = dataclasses.replace(model.config, blend_weights=config.blend_weights)
        self.train_set, self.val_set = config.open_pairs(
            Preprocess(self.pipeline.size), self.history
        )
        require(
            not (config.reward.needs_target and isinstance(self.train_set, UnpairedSet)),
            f"the {config.reward.name} reward needs targets; use --reward.name content_style",
        )
        self.reward = load_reward(config.reward, self.device, self.dtype, self.identity)
        self.loss_dtype = pick_dtype(config.loss_dtype, self.device)
        self.token_weights = panw_weights(model.scales, config.panw_gamma).to(self.device)
        self.merge_state = MergeState()
        self.peak_adapter: Weights = {}
        self.start(config)

    def step(self, batch: list[Example], step: int, lr: float) -> dict[str, float]:
        groups = self.roll_out(batch, self.config.group_size)
        metrics = self.set_advantages(groups)
        parts = self.choose(groups)
        self.score_reference(parts)
        for _ in range(self.config.updates_per_rollout):
            metrics |= self.update(parts, lr)
        return metrics | self.maybe_merge(metrics.get("kl", math.nan), step)

    def roll_out(self, batch: Sequence[Example], group_size: int) -> list[Rollouts]:
        """Sample a group of pictures for each pair, and reward them."""
        config = self.config
        with self.adapter.folded(self.dtype), mixed_precision(self.device, self.dtype):
            return [
                sample_groups(
                    self.pipeline, self.stack(pairs), self.reward, config.sampling, group_size
                )
                for pairs in chunked(batch, config.rollout_batch_size)
            ]

    def set_advantages(self, groups: list[Rollouts]) -> dict[str, float]:
        """Compare each rollout with its group. Also keep the adapter if its rewards are a peak."""
        config, tally = self.config, Tally()
        for rollouts in groups:
            rollouts.advantages, spread = group_advantages(rollouts.rewards, config.std_floor)
            tally.add(reward=rollouts.rewards[rollouts.rewards.isfinite()], reward_spread=spread)
            tally.add(flat_groups=spread < config.std_floor)
        totals = tally.gather(self.world)
        if self.merge_state.observe(totals.mean("reward"), config.merge) and config.merge.enabled:
            self.peak_adapter = {
                k: t.to("cpu", copy=True) for k, t in self.adapter.weights().items()
            }
        return totals.means() | {"flat_groups": sum(totals["flat_groups"])}

    def choose(self, groups: list[Rollouts]) -> list[Rollouts]:
        """The rollouts to learn from, in micro-batches. In the paper those are all of them."""
        if self.config.extremes and groups:
            groups = [Rollouts.joined([own.extremes(self.config.extremes) for own in groups])]
        return [part for rollouts in groups for part in rollouts.parts(self.micro_batch_size)]

    @torch.no_grad()
    def score_reference(self, parts: list[Rollouts]) -> None:
        """Score the tokens under the base model and, for several updates, the present policy."""
        for part in parts:
            with self.adapter.disabled():
                part.reference_log_probs.copy_(self._log_probs(part)[0])
            if self.config.updates_per_rollout > 1:
                part.old_log_probs.copy_(self._log_probs(part)[0])

    def update(self, parts: list[Rollouts], lr: float) -> dict[str, float]:
        """One optimiser step on the mean gradient of the rollouts that are kept."""
        tally = Tally()
        self.optimizer.accumulate(parts, lambda part: self._loss(part, tally))
        totals = tally.gather(self.world)
        metrics = totals.means() | {"skipped": sum(totals["skipped"])}
        return metrics | {"grad_norm": self.optimizer.step(len(totals["loss"]), lr)}

    def maybe_merge(self, kl: float, step: int) -> dict[str, float]:
        """Bake the peak's adapter into the base, which moves the reference, if that is due.

        All processes see the same totals, so all merge at the same step.
        """
        state = self.merge_state
        if reason := state.due(kl, self.config.merge):
            self.world.say(f"Step {step}: {reason} merge, at an average reward of {state.peak:.4f}")
            self.adapter.load(self.peak_adapter)
            self.adapter.merge(derive_seed(self.config.seed, step))
            self.optimizer.reset()
            state.record_merge()
            self.base_changed, self.peak_adapter = True, {}
        average = math.nan if state.average is None else state.average
        return {"reward_average": average, "merges": state.merges}

    def _loss(self, rollouts: Rollouts, tally: Tally) -> Tensor:
        """The summed loss of those rollouts of a micro-batch that are kept."""
        config, reference = self.config, rollouts.reference_log_probs
        log_probs, entropy = self._log_probs(rollouts)
        if not log_probs.isfinite().all() and entropy.numel() > 1:
            # NaN in one sample's activations would reach every gradient, so go one by one.
            return torch.stack([self._loss(one, tally) for one in rollouts.parts(1)]).sum()
        # With one update, the policy is still the one that drew the tokens.
        old = rollouts.old_log_probs if config.updates_per_rollout > 1 else log_probs.detach()
        kl = k3(log_probs.detach(), reference) @ self.token_weights
        scored = (log_probs + old + reference).isfinite().all(-1)
        kept = scored & (kl <= config.max_kl) & rollouts.rewards.isfinite()
        tally.add(kl=kl[scored], skipped=~kept, entropy=entropy[entropy.isfinite()])
        if not kept.any():
            return self.optimizer.zero_loss()
        terms = (log_probs[kept], old[kept], reference[kept], rollouts.advantages[kept])
        losses = rollout_losses(*terms, self.token_weights, config.clip_range, config.kl_coef)
        tally.add(loss=losses)
        return losses.sum()

    def _log_probs(self, rollouts: Rollouts) -> tuple[Tensor, Tensor]:
        config = self.config
        recompute = config.activation_checkpointing and torch.is_grad_enabled()
        with mixed_precision(self.device, self.loss_dtype):
            return token_log_probs(
                self.transformer, rollouts, config.sampling.temperature, recompute
            )

    def measure(self, samples: Sequence[Example]) -> dict[str, Tensor]:
        rewards = torch.cat([rollouts.rewards for rollouts in self.roll_out(samples, 1)])
        return {"reward": rewards[rewards.isfinite()]}

    def sample_grid(self, samples: Sequence[Example]) -> Image.Image:
        with self.adapter.folded(self.dtype):
            return super().sample_grid(samples)

    def state_dict(self) -> dict[str, Any]:
        merging = {"merge": dataclasses.asdict(self.merge_state), "peak": self.peak_adapter}
        return super().state_dict() | merging

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        # An average that was stored without its count of steps is taken as settled.
        self.merge_state = MergeState(**{"observed": 10**9} | state["merge"])
        self.peak_adapter = {name: tensor.clone() for name, tensor in state["peak"].items()}


def main(argv: list[str]) -> None:
    train(parse_config(GRPOConfig, argv, "stylevar grpo"), GRPOTrainer)


if __name__ == "__main__":
    run_as("grpo")
