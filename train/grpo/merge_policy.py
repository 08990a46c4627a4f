"""When GRPO bakes its adapter into the base, which moves the reference policy."""

import math
from dataclasses import dataclass
from typing import Literal

from stylevar.utils.errors import require_between, require_positive


@dataclass
class MergeConfig:
    """Iterative merging. The defaults are the paper's."""

    enabled: bool = True
    """With false, the reference stays the starting model."""
    average_decay: float = 0.99
    """Decay of the reward's moving average."""
    cooldown: int = 300
    """Fewest steps from one merge to a peak merge."""
    min_gain: float = 0.05
    """How far the average's peak must be above the last merge's."""
    patience: int = 50
    """Steps without a new peak before it is merged."""
    emergency_kl: float = 2.0
    """A raw KL above this merges the peak at once, whatever the gain."""
    emergency_cooldown: int = 50
    """Fewest steps from one merge to an emergency merge."""

    def __post_init__(self) -> None:
        require_between(self, 0, 1, "average_decay")
        require_between(self, 0, math.inf, "patience", "emergency_kl")
        require_positive(self, "cooldown", "emergency_cooldown")


@dataclass
class MergeState:
    """Everything that the decision depends on. It is saved with each checkpoint."""

    average: float | None = None
    baseline: float | None = None
    peak: float = -math.inf
    steps_since_peak: int = 0
    steps_since_merge: int = 0
    merges: int = 0
    observed: int = 0

    def observe(self, reward: float, config: MergeConfig) -> bool:
        """Take in a step's mean reward. True at a new peak, when the adapter is to be kept."""
        self.steps_since_merge += 1
        self.steps_since_peak += 1
        if not math.isfinite(reward):
            return False
        # The average starts as a plain mean, and only one of enough steps can be the baseline.
        self.observed += 1
        rate, previous = 1 - config.average_decay, self.average or 0.0
        self.average = previous + max(rate, 1 / self.observed) * (reward - previous)
        if self.observed <= min(round(1 / max(rate, 1e-9)), config.cooldown):
            self.baseline = self.average
            self.peak = -math.inf
        if self.average <= self.peak:
            return False
        self.peak, self.steps_since_peak = self.average, 0
        return True

    def due(self, kl: float, config: MergeConfig) -> Literal["peak", "emergency"] | None:
        """Which merge, if any, follows a step with this raw KL."""
        if not config.enabled or self.baseline is None or self.peak == -math.inf:
            return None
        if (
            self.steps_since_merge >= config.cooldown
            and self.peak - self.baseline >= config.min_gain
            and self.steps_since_peak >= config.patience
        ):
            return "peak"
        runaway = kl > config.emergency_kl and self.steps_since_merge >= config.emergency_cooldown
        return "emergency" if runaway else None

    def record_merge(self) -> None:
        self.baseline, self.peak = self.peak, -math.inf
        self.steps_since_peak = self.steps_since_merge = 0
        self.merges += 1
