"""GRPO's formulas, with PANW. Rollouts are (..., G) and tokens (..., G, length)."""

import torch
from torch import Tensor

from stylevar.models.scales import Scales


def group_advantages(rewards: Tensor, std_floor: float) -> tuple[Tensor, Tensor]:
    """A = (R - mean) / max(std, floor) within each group, and each group's unbiased std.

    A reward that is not finite is left out of its group and gets an advantage of zero.
    """
    valid = rewards.isfinite()
    count = valid.sum(-1, keepdim=True)
    mean = rewards.where(valid, 0).sum(-1, keepdim=True) / count.clamp_min(1)
    centred = (rewards - mean).where(valid, 0)
    std = (centred.square().sum(-1, keepdim=True) / (count - 1).clamp_min(1)).sqrt()
    return centred / std.clamp_min(std_floor), std.squeeze(-1)


def panw_weights(scales: Scales, gamma: float) -> Tensor:
    """Per-Action Normalization Weighting: a token of a scale with n tokens weighs n^-gamma.

    The weights, (length,), sum to 1. Without them the fine scales, which have most of the tokens,
    would drown out the coarse ones, which decide the picture.
    """
    weights = torch.tensor(scales.counts, dtype=torch.float64)[scales.levels()] ** -gamma
    return (weights / weights.sum()).float()


def k3(log_probs: Tensor, reference_log_probs: Tensor) -> Tensor:
    """r - 1 - log r with r = reference / policy. Its mean under the policy is KL(policy || ref)."""
    log_ratio = reference_log_probs - log_probs
    return log_ratio.expm1() - log_ratio


def clipped_surrogate(
    log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, clip: float
) -> Tensor:
    """-min(p A, clip(p) A) for each token, with p = policy / the policy that drew the token."""
    ratio, advantages = (log_probs - old_log_probs).exp(), advantages[..., None]
    return -torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages)


def rollout_losses(
    log_probs: Tensor,
    old_log_probs: Tensor,
    reference_log_probs: Tensor,
    advantages: Tensor,
    token_weights: Tensor,
    clip: float,
    kl_coef: float,
) -> Tensor:
    """Each rollout's loss: the sum over tokens of PANW's weight x (surrogate + kl_coef x KL)."""
    surrogate = clipped_surrogate(log_probs, old_log_probs, advantages, clip)
    return (surrogate + kl_coef * k3(log_probs, reference_log_probs)) @ token_weights
