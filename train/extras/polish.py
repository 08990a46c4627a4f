"""`stylevar polish`: beyond the paper, train on the reward's own gradient.

GRPO learns one number from a picture. A reward made of networks also says how each of the
picture's code vectors should move, which is thousands of numbers for twice the cost.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from stylevar.models.sampling import Sampling
from stylevar.models.stylevar import Conditions
from stylevar.models.tokenizer.quantizer import Pyramid
from stylevar.train.grpo.reward import RewardConfig, load_reward
from stylevar.train.loop import train
from stylevar.train.transformer_trainer import Start, TransformerRunConfig, TransformerTrainer
from stylevar.utils.config import parse_config
from stylevar.utils.data.augment import Augment
from stylevar.utils.data.datasets import Batch, Example, Preprocess
from stylevar.utils.device import mixed_precision
from stylevar.utils.distributed import World
from stylevar.utils.errors import require, require_between


@dataclass
class PolishConfig(TransformerRunConfig):
    """Fine-tune a model on the gradient of the content-plus-style reward of its own samples."""

    content_augment: Augment = field(default_factory=Augment)
    style_augment: Augment = field(default_factory=Augment)
    sampling: Sampling = field(default_factory=Sampling)
    reward: RewardConfig = field(default_factory=lambda: RewardConfig("content_style", 1.0))
    scale_decay: float = 0.7
    """Each scale gets this share of the next one's gradient, as later scales undo its changes."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.ckpt, "give the model to polish with --ckpt")
        require(
            not self.reward.needs_target, "polishing needs the content_style reward or your own"
        )
        require_between(self, 0, 1, "scale_decay")


class PolishTrainer(TransformerTrainer):
    kind = "PolishTrainer"

    def __init__(self, config: PolishConfig, world: World) -> None:
        super().__init__(config, world, Start.read(config))
        self.config, self.pipeline.sampling = config, config.sampling
        preprocess = Preprocess(self.pipeline.size, config.content_augment, config.style_augment)
        self.train_set, self.val_set = config.open_pairs(preprocess, self.history)
        self.reward = load_reward(config.reward, self.device, self.dtype, self.identity)
        later_scales = len(self.transformer.scales) - 1 - self.transformer.levels
        self.shares = (config.scale_decay**later_scales)[:, None]
        self.start(config)

    def step(self, batch: list[Example], step: int, lr: float) -> dict[str, float]:
        return self.update_on_mean_loss(batch, self.measure, lr)

    def measure(self, samples: Sequence[Example]) -> dict[str, Tensor]:
        batch, model = self.stack(samples), self.transformer
        quantizer = self.pipeline.tokenizer.quantizer
        with mixed_precision(self.device, self.dtype):
            conditions = self.pipeline.conditions(batch.content, batch.style)
        pyramid = self._sample(conditions, batch)
        with mixed_precision(self.device, self.dtype):
            logits = model(
                conditions,
                quantizer.target_input(pyramid),
                model.blend(),
                checkpointing=self.config.activation_checkpointing,
            )
        probabilities = logits.softmax(-1)
        expected = quantizer.compose(self.shares * (probabilities @ quantizer.codebook))
        # The picture is the sampled one; its gradient goes to each token's mean code vector.
        rewards = self._rewards(pyramid.sums[-1] + (expected - expected.detach()), batch)
        differentiable = rewards.requires_grad or not torch.is_grad_enabled()
        require(differentiable, "polishing needs a reward that has a gradient; GRPO does not")
        return {"loss": -rewards, "confidence": probabilities.detach().amax(-1).mean((1, 2))}

    def _sample(self, conditions: Conditions, batch: Batch) -> Pyramid:
        # Its own context: weights that autocast caches without gradients would stay without.
        with mixed_precision(self.device, self.dtype):
            return self.pipeline.sample(conditions, batch.seeds)

    def _rewards(self, latent: Tensor, batch: Batch) -> Tensor:
        with mixed_precision(self.device, self.dtype):
            return self.reward(self.pipeline.tokenizer.decode(latent), batch)[:, 0]


def main(argv: list[str]) -> None:
    train(parse_config(PolishConfig, argv, "stylevar polish"), PolishTrainer)
