"""Sampling groups of outputs, and scoring their tokens under a policy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from stylevar.models.pipeline import Pipeline
from stylevar.models.sampling import Sampling
from stylevar.models.stylevar import Encoded, StyleVAR
from stylevar.train.grpo.reward import Reward
from stylevar.utils.data.datasets import Batch


@dataclass
class Rollouts:
    """G samples for each of B pairs. A group shares its pair's encodings.

    The last three are filled in as the step goes on. A part is a view, so it writes to the whole.
    """

    content: Encoded
    style: Encoded
    tokens: Tensor  # (B, G, length)
    target_input: Tensor  # (B, G, length - 1, latent_channels)
    rewards: Tensor  # (B, G)
    advantages: Tensor  # (B, G)
    old_log_probs: Tensor  # (B, G, length), under the policy that drew the tokens
    reference_log_probs: Tensor  # (B, G, length)

    @classmethod
    def joined(cls, several: Sequence["Rollouts"]) -> "Rollouts":
        fields = (list(vars(rollouts).values()) for rollouts in several)
        return cls(*pytree.tree_map(lambda *parts: torch.cat(parts), *fields))

    def extremes(self, count: int) -> "Rollouts":
        """Each group's `count` lowest and highest advantages, which teach the most."""
        content, style, *grouped = vars(self).values()
        order = self.advantages.argsort(dim=1, stable=True)
        chosen = torch.cat([order[:, :count], order[:, -count:]], 1)
        pairs = torch.arange(len(chosen), device=chosen.device)[:, None]
        return Rollouts(content, style, *(tensor[pairs, chosen] for tensor in grouped))

    def parts(self, size: int) -> Iterator["Rollouts"]:
        """Views of at most `size` samples: whole groups where they fit, else parts of one."""
        content, style, *grouped = vars(self).values()
        count, group_size = self.rewards.shape
        together = max(size // group_size, 1)
        for first in range(0, count, together):
            pairs = slice(first, first + together)
            sides = [Encoded(*(t[pairs] for t in side)) for side in (content, style)]
            for start in range(0, group_size, size):
                yield Rollouts(
                    sides[0], sides[1], *(t[pairs, start : start + size] for t in grouped)
                )


@torch.no_grad()
def sample_groups(
    pipeline: Pipeline, batch: Batch, reward: Reward, sampling: Sampling, group_size: int
) -> Rollouts:
    """Sample all the groups of `batch` in one decoding loop, then draw and reward them."""
    content, style = pipeline.encode_content(batch.content), pipeline.encode_style(batch.style)
    conditions = pipeline.transformer.conditions(content, style)
    pyramid = pipeline.sample(conditions, batch.seeds, sampling, group_size=group_size)
    rewards = reward(pipeline.draw(pyramid), batch)
    target_input = pipeline.tokenizer.quantizer.target_input(pyramid)
    blanks = (rewards.new_zeros(like.shape) for like in (rewards, pyramid.tokens, pyramid.tokens))
    return Rollouts(content, style, pyramid.tokens, target_input, rewards, *blanks)


def token_log_probs(
    model: StyleVAR, rollouts: Rollouts, temperature: float, checkpointing: bool = False
) -> tuple[Tensor, Tensor]:
    """The sampled tokens' log-probabilities, (B, G, length), and each rollout's mean entropy.

    Both are of the untruncated softmax at the temperature at which the tokens were drawn.
    """
    conditions = model.conditions(rollouts.content, rollouts.style)
    logits = model(conditions, rollouts.target_input, model.blend(), None, checkpointing)
    distributions = (logits / temperature).log_softmax(-1)
    entropy = torch.special.entr(distributions.detach().exp()).sum(-1).mean(-1)
    return distributions.gather(-1, rollouts.tokens[..., None]).squeeze(-1), entropy
