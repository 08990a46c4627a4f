"""GRPO's formulas, rollouts, rewards and merge rule."""
