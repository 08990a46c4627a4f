"""Means with 95% intervals that hold for other contents, other styles and other training seeds."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit


@dataclass(frozen=True)
class Estimate:
    """A mean over `count` items and its 95% interval, if it has one."""

    mean: float
    low: float | None
    high: float | None
    count: int

    def exp(self) -> "Estimate":
        """From a mean of logarithms to a geometric mean."""
        low, high = (
            end if end is None else math.exp(min(end, 700)) for end in (self.low, self.high)
        )
        return Estimate(math.exp(self.mean), low, high, self.count)


class Variance(NamedTuple):
    """One source's share in the variance of a mean."""

    value: float
    freedom: float


def estimate(
    values: np.ndarray,
    contents: Sequence[Hashable],
    styles: Sequence[Hashable],
    seeds: Sequence[Variance] = (),
) -> Estimate:
    """The mean of items that share contents and styles, by a two-way jackknife.

    Leaving out each content in turn, and then each style, gives two variances. Both include the
    items' own noise, so that is taken off once (Cameron, Gelbach and Miller, 2011).
    """
    sides = [own for side in (contents, styles) if (own := _jackknife(values, side))]
    if sides[1:] and (items := _jackknife(values, list(zip(contents, styles, strict=True)))):
        shares = [side.value for side in sides]
        total = max(sum(shares) - items.value, *shares)
        sides = [Variance(total, max(_freedom(total, sides), min(s.freedom for s in sides)))]
    return _with_interval(float(values.mean()), [*sides, *seeds] if sides else [], len(values))


def between_seeds(by_run: np.ndarray) -> list[Variance]:
    """For values of (runs, items): how far their mean would move with other training seeds."""
    return [own] if (own := _jackknife(by_run.mean(1), range(len(by_run)))) else []


def estimate_over_seeds(groups: Sequence[Sequence[float]]) -> Estimate:
    """The mean of fixed groups, such as domains, that each hold one value for each seed."""
    values = np.array(groups, float)
    shares = [share for group in values for share in between_seeds(group[:, None] / len(values))]
    return _with_interval(float(values.mean()), shares, values.size)


def _jackknife(values: np.ndarray, groups: Sequence[Hashable]) -> Variance | None:
    """The variance of the mean, from leaving out each group in turn. One group alone has none."""
    numbers: dict[Hashable, int] = {}
    labels = [numbers.setdefault(group, len(numbers)) for group in groups]
    if len(numbers) < 2:
        return None
    sizes = np.bincount(labels)
    without = (values.sum() - np.bincount(labels, values)) / (len(values) - sizes)
    effective = len(values) ** 2 / (sizes**2).sum()  # fewer than there are, if some are far larger
    return Variance(float(without.var()) * (len(sizes) - 1), max(effective - 1, 1))


def _freedom(total: float, shares: Sequence[Variance]) -> float:
    """Welch and Satterthwaite's degrees of freedom."""
    spread = sum(share.value**2 / share.freedom for share in shares)
    return total**2 / spread if spread else 1


def _with_interval(mean: float, shares: Sequence[Variance], count: int) -> Estimate:
    if not shares:
        return Estimate(mean, None, None, count)
    total = sum(share.value for share in shares)
    margin = float(stdtrit(_freedom(total, shares), 0.975)) * math.sqrt(total)
    return Estimate(mean, mean - margin, mean + margin, count)
