"""`stylevar grpo`: stage 2, reinforcement fine-tuning of a LoRA adapter. GRPO.md explains it."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from stylevar.models.checkpoints import catalog
from stylevar.models.checkpoints.load import read_model
from stylevar.models.sampling import Sampling
from stylevar.train.grpo.loss import group_advantages, k3, rollout_losses
from stylevar.train.grpo.merge_policy import MergeConfig, MergeState
from stylevar.train.grpo.reward import RewardConfig, load_reward
from stylevar.train.grpo.rollout import Rollouts, roll_out, token_log_probs
from stylevar.train.loop import train
from stylevar.train.optim import OptimConfig, Optimizer
from stylevar.train.trainer import Tally, Validation, chunked
from stylevar.train.transformer_trainer import TransformerRunConfig, TransformerTrainer
from stylevar.utils.checkpoint import Weights
from stylevar.utils.config import parse_config
from stylevar.utils.data.datasets import Batch, Example, Preprocess, UnpairedSet, open_pairs
from stylevar.utils.device import mixed_precision
from stylevar.utils.distributed import World
from stylevar.utils.errors import require, require_between, require_positive, run_command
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
    merge: MergeConfig = field(default_factory=MergeConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.ckpt and self.lora_rank, "GRPO needs a --ckpt and a --lora_rank")
        require_positive(self, "rollout_batch_size", "std_floor", "max_kl")
        require_positive(self.sampling, "temperature")
        require_between(self, 2, math.inf, "group_size")
        require_between(self, 0, 1, "clip_range", "panw_gamma")
        require_between(self, 0, math.inf, "kl_coef")


class GRPOTrainer(TransformerTrainer):
    def __init__(self, config: GRPOConfig, world: World) -> None:
        assert config.ckpt is not None
        path = catalog.locate(config.ckpt)
        super().__init__(config, world, read_model(path, config.vae_ckpt), path)
        self.config = config
        self.train_set, self.val_set = open_pairs(
            config.data, Preprocess(self.pipeline.size), config.val_fraction, config.split_by
        )
        require(
            not (config.reward.needs_target and isinstance(self.train_set, UnpairedSet)),
            f"the {config.reward.name} reward needs targets; use --reward.name content_style",
        )
        self.reward = load_reward(config.reward, self.device, self.dtype)
        self.token_weights = self.transformer.scales.token_weights(config.panw_gamma).to(
            self.device
        )
        self.optimizer = Optimizer(self.transformer, config.optim, world)
        self.merge_state = MergeState()
        self.peak_adapter: Weights = {}

    def step(self, batch: list[Example], step: int, lr: float) -> dict[str, float]:
        config, tally = self.config, Tally()
        work = []
        for rollouts in self._roll_out(
            chunked(batch, config.rollout_batch_size), config.group_size
        ):
            advantages, spread = group_advantages(rollouts.rewards, config.std_floor)
            tally.add(reward=rollouts.rewards[rollouts.rewards.isfinite()], reward_spread=spread)
            tally.add(flat_groups=spread < config.std_floor)
            parts = rollouts.micro_batches(config.micro_batch_size)
            work += [(rollouts.select(*part), advantages[part]) for part in parts]
        self.optimizer.accumulate(work, lambda part: self._loss(*part, tally))
        totals = tally.gather(self.world)
        metrics = totals.means() | {name: sum(totals[name]) for name in ("flat_groups", "skipped")}
        # The peak belongs to the adapter that earned these rewards, the one before the update.
        if self.merge_state.observe(totals.mean("reward"), config.merge) and config.merge.enabled:
            assert self.adapter is not None
            self.peak_adapter = {
                k: t.to("cpu", copy=True) for k, t in self.adapter.weights().items()
            }
        metrics["grad_norm"] = self.optimizer.step(len(totals["loss"]), lr)
        return metrics | self._merge_if_due(totals.mean("kl"), step)

    def _roll_out(self, chunks: Iterable[Sequence[Example]], group_size: int) -> list[Rollouts]:
        assert self.adapter is not None
        batches = (Batch.stack(examples, self.device) for examples in chunks if examples)
        with self.adapter.folded(self.dtype), mixed_precision(self.device, self.dtype):
            return [
                roll_out(self.pipeline, batch, self.reward, self.config.sampling, group_size)
                for batch in batches
            ]

    def _loss(self, rollouts: Rollouts, advantages: Tensor, tally: Tally) -> Tensor:
        """The summed loss of those rollouts of a micro-batch that are kept."""
        assert self.adapter is not None
        config, model = self.config, self.transformer
        with torch.no_grad(), self.adapter.disabled(), mixed_precision(self.device, self.dtype):
            reference = token_log_probs(model, rollouts)[0]
        with mixed_precision(self.device, self.dtype):
            log_probs, distributions = token_log_probs(
                model, rollouts, config.activation_checkpointing
            )
        kl = (k3(log_probs.detach(), reference) @ self.token_weights).nan_to_num(math.inf, math.inf)
        kept = (kl <= config.max_kl) & rollouts.rewards.isfinite()
        if not log_probs.isfinite().all() and kept.numel() > 1:
            # NaN in one sample's activations would reach every gradient, so go one by one.
            parts = rollouts.micro_batches(1)
            return torch.stack(
                [self._loss(rollouts.select(*p), advantages[p], tally) for p in parts]
            ).sum()
        entropy = -(distributions.exp() * distributions).sum(-1).mean(-1)
        tally.add(kl=kl, skipped=~kept, entropy=entropy[entropy.isfinite()])
        if not kept.any():
            return self.optimizer.zero_loss()
        weighting = (self.token_weights, config.clip_range, config.kl_coef)
        losses = rollout_losses(log_probs[kept], reference[kept], advantages[kept], *weighting)
        tally.add(loss=losses)
        return losses.sum()

    def _merge_if_due(self, kl: float, step: int) -> dict[str, float]:
        """All processes see the same totals, so all merge at the same step."""
        assert self.adapter is not None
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

    def validate(self, batches: Iterable[list[Example]]) -> Validation:
        tally, chunks = Tally(), list(filter(None, batches))
        for rollouts in self._roll_out(chunks, group_size=1):
            tally.add(reward=rollouts.rewards[rollouts.rewards.isfinite()])
        grid = self.sample_grid(Batch.stack(chunks[0][:6], self.device)) if chunks else None
        totals = tally.gather(self.world)
        return Validation(totals.means(), -totals.mean("reward"), grid)

    def state_dict(self) -> dict[str, Any]:
        merging = {"merge": dataclasses.asdict(self.merge_state), "peak": self.peak_adapter}
        return super().state_dict() | merging

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.merge_state = MergeState(**state["merge"])
        self.peak_adapter = {name: tensor.clone() for name, tensor in state["peak"].items()}


def main(argv: list[str]) -> None:
    train(parse_config(GRPOConfig, argv, "stylevar grpo"), GRPOTrainer)


if __name__ == "__main__":
    run_command(main)
