"""Means, their intervals and paired differences."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from stylevar.eval.scoring import Result
from stylevar.models.perceptual.measures import Measure

_RESAMPLES = 2000


@dataclass(frozen=True)
class Estimate:
    """A mean over `count` items and its 95% interval. A score of a whole set has no interval."""

    mean: float
    low: float | None
    high: float | None
    count: int


# benchmark -> method -> metric
Means = dict[str, dict[str, dict[str, Estimate]]]
# benchmark -> (method, the earlier method that it is compared with) -> metric
Differences = dict[str, dict[tuple[str, str], dict[str, Estimate]]]


def estimate(values: Iterable[float], of_logs: bool = False) -> Estimate:
    """The percentile bootstrap over items. It is seeded and ignores the items' order."""
    sample = np.sort(np.fromiter(values, float))
    resampled = sample[
        np.random.default_rng(0).integers(len(sample), size=(_RESAMPLES, len(sample)))
    ]
    found = [float(sample.mean()), *np.percentile(resampled.mean(1), [2.5, 97.5]).tolist()]
    mean, low, high = map(math.exp, found) if of_logs else found
    return Estimate(mean, low, high, len(sample))


def estimate_over_seeds(groups: Sequence[Sequence[float]]) -> Estimate:
    """The mean of fixed groups, such as domains, that each hold one value for each seed.

    There are too few seeds to resample, and some groups are noisier, so it is Welch's t interval.
    """
    values = np.array(groups, float)
    mean, seeds = float(values.mean()), values.shape[1]
    if seeds == 1:
        return Estimate(mean, None, None, values.size)
    shares = values.var(1, ddof=1) / seeds / len(values) ** 2
    freedom = (seeds - 1) * shares.sum() ** 2 / (shares**2).sum() if shares.any() else 1
    margin = float(stdtrit(freedom, 0.975) * math.sqrt(shares.sum()))
    return Estimate(mean, mean - margin, mean + margin, values.size)


def summarize(results: list[Result], measures: Mapping[str, Measure]) -> tuple[Means, Differences]:
    """Rows that share a label, such as a model's training seeds, are averaged item by item.

    A ratio has a geometric mean, and two methods' ratios are divided, not subtracted.
    """
    runs: dict[tuple[str, str, str], dict[int, list[object]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for result in results:
        for metric, value in result.values.items():
            runs[result.benchmark, result.method, metric][result.run].append(value)
    ratios = {key for key, measure in measures.items() if measure.is_ratio}
    means: Means = defaultdict(lambda: defaultdict(dict))
    by_item = {}
    for (benchmark, method, metric), by_run in runs.items():
        values = np.array(list(by_run.values()), float)
        if of_set := metric in measures and measures[metric].of_set:
            found = Estimate(float(np.mean(list(map(of_set, values)))), None, None, values.shape[1])
        else:
            own = (np.log(values.clip(1e-30)) if metric in ratios else values).mean(0)
            by_item[benchmark, method, metric], found = own, estimate(own, metric in ratios)
        means[benchmark][method][metric] = found
    differences: Differences = {
        benchmark: {
            (method, other): {
                metric: estimate(by_item[own] - by_item[benchmark, other, metric], metric in ratios)
                for metric in methods[method]
                if (own := (benchmark, method, metric)) in by_item and metric in methods[other]
            }
            for other, method in itertools.combinations(methods, 2)
        }
        for benchmark, methods in means.items()
    }
    return means, differences
