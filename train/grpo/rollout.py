"""Sampling groups of outputs, and scoring their tokens under a policy."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from stylevar.models.pipeline import Pipeline
from stylevar.models.sampling import Sampling
from stylevar.models.stylevar import Encoded, StyleVAR
from stylevar.train.grpo.reward import Reward
from stylevar.utils.data.datasets import Batch


@dataclass
class Rollouts:
    """G samples for each of B pairs. A group shares its pair's encodings."""

    content: Encoded
    style: Encoded
    tokens: Tensor  # (B, G, length)
    target_input: Tensor  # (B, G, length - 1, latent_channels)
    rewards: Tensor  # (B, G)

    def select(self, pairs: slice, samples: slice) -> "Rollouts":
        content, style = (Encoded(*(t[pairs] for t in side)) for side in (self.content, self.style))
        grouped = (t[pairs, samples] for t in (self.tokens, self.target_input, self.rewards))
        return Rollouts(content, style, *grouped)

    def micro_batches(self, size: int) -> Iterator[tuple[slice, slice]]:
        """Slices of at most `size` samples: whole groups where they fit, else parts of one."""
        pairs, group_size = self.rewards.shape
        together = max(size // group_size, 1)
        for pair in range(0, pairs, together):
            for sample in range(0, group_size, size):
                yield slice(pair, pair + together), slice(sample, sample + size)


@torch.no_grad()
def roll_out(
    pipeline: Pipeline, batch: Batch, reward: Reward, sampling: Sampling, group_size: int
) -> Rollouts:
    """Sample all the groups of `batch` in one decoding loop, then draw and reward them."""
    content, style = pipeline.encode_content(batch.content), pipeline.encode_style(batch.style)
    conditions = pipeline.transformer.conditions(content, style)
    pyramid = pipeline.sample(conditions, batch.seeds, sampling, group_size=group_size)
    rewards = reward(pipeline.tokenizer.decode(pyramid.sums[-1]), batch)
    target_input = pipeline.tokenizer.quantizer.target_input(pyramid)
    return Rollouts(content, style, pyramid.tokens, target_input, rewards)


def token_log_probs(
    model: StyleVAR, rollouts: Rollouts, checkpointing: bool = False
) -> tuple[Tensor, Tensor]:
    """The sampled tokens' log-probabilities, (B, G, length), and the whole distributions'.

    Both are of the untruncated softmax.
    """
    conditions = model.conditions(rollouts.content, rollouts.style)
    logits = model(conditions, rollouts.target_input, model.blend(), None, checkpointing)
    distributions = logits.log_softmax(-1)
    return distributions.gather(-1, rollouts.tokens[..., None]).squeeze(-1), distributions.detach()
