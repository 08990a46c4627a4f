"""GRPO's formulas. Rollouts are (..., G) and tokens (..., G, length)."""

import torch
from torch import Tensor


def group_advantages(rewards: Tensor, std_floor: float) -> tuple[Tensor, Tensor]:
    """(R - mean) / max(std, floor) within each group, and each group's unbiased std.

    A reward that is not finite is left out of its group and gets an advantage of zero.
    """
    valid = rewards.isfinite()
    count = valid.sum(-1, keepdim=True)
    mean = rewards.where(valid, 0).sum(-1, keepdim=True) / count.clamp_min(1)
    centred = (rewards - mean).where(valid, 0)
    std = (centred.square().sum(-1, keepdim=True) / (count - 1).clamp_min(1)).sqrt()
    return centred / std.clamp_min(std_floor), std.squeeze(-1)


def k3(log_probs: Tensor, reference_log_probs: Tensor) -> Tensor:
    """r - 1 - log r with r = reference / policy. Its mean under the policy is KL(policy || ref)."""
    log_ratio = reference_log_probs - log_probs
    return log_ratio.expm1() - log_ratio


def clipped_surrogate(
    log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, clip: float
) -> Tensor:
    """-min(p A, clip(p) A) for each token, with p = policy / old policy."""
    ratio, advantages = (log_probs - old_log_probs).exp(), advantages[..., None]
    return -torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages)


def rollout_losses(
    log_probs: Tensor,
    reference_log_probs: Tensor,
    advantages: Tensor,
    token_weights: Tensor,
    clip: float,
    kl_coef: float,
) -> Tensor:
    """Each rollout's loss: the surrogate and the KL penalty, summed with PANW's weights.

    There is one update per rollout, so the old policy is this one, detached. The ratio is then
    exactly 1 at any precision, and no second forward pass is needed.
    """
    surrogate = clipped_surrogate(log_probs, log_probs.detach(), advantages, clip)
    return (surrogate + kl_coef * k3(log_probs, reference_log_probs)) @ token_weights
