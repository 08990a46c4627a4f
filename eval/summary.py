"""Means, bootstrap intervals and paired differences."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from stylevar.eval.scoring import Result

_RESAMPLES = 2000


@dataclass(frozen=True)
class Estimate:
    """A mean over `count` items and its 95% interval."""

    mean: float
    low: float
    high: float
    count: int


# benchmark -> method -> metric
Means = dict[str, dict[str, dict[str, Estimate]]]
# benchmark -> (method, the earlier method that is subtracted from it) -> metric
Differences = dict[str, dict[tuple[str, str], dict[str, Estimate]]]


def estimate(values: Iterable[float]) -> Estimate:
    """The percentile bootstrap over items. It is seeded and ignores the items' order."""
    sample = np.sort(np.fromiter(values, float))
    rng = np.random.default_rng(0)
    means = [rng.choice(sample, len(sample)).mean() for _ in range(_RESAMPLES)]
    low, high = np.percentile(means, [2.5, 97.5]).tolist()
    return Estimate(float(sample.mean()), low, high, len(sample))


def summarize(results: list[Result]) -> tuple[Means, Differences]:
    values: dict[str, dict[str, dict[str, dict[str, float]]]] = defaultdict(dict)
    for result in results:
        metrics = values[result.benchmark].setdefault(result.method, defaultdict(dict))
        for metric, value in result.values.items():
            metrics[metric][result.item.name] = value
    means: Means = {}
    differences: Differences = {}
    for benchmark, methods in values.items():
        means[benchmark] = {
            method: {metric: estimate(by_item.values()) for metric, by_item in metrics.items()}
            for method, metrics in methods.items()
        }
        differences[benchmark] = {
            (method, baseline): {
                metric: estimate(
                    value - methods[baseline][metric][item] for item, value in by_item.items()
                )
                for metric, by_item in methods[method].items()
                if metric in methods[baseline]
            }
            for baseline, method in itertools.combinations(methods, 2)
        }
    return means, differences
