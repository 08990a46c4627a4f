"""Each method's means, and the paired differences between methods."""

import itertools
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from stylevar.eval.intervals import Estimate, Variance, between_seeds, estimate
from stylevar.eval.scoring import Result
from stylevar.models.perceptual.measure import Measure

# benchmark -> method -> metric
Means = dict[str, dict[str, dict[str, Estimate]]]
# benchmark -> (method, the earlier method that it is compared with) -> metric
Differences = dict[str, dict[tuple[str, str], dict[str, Estimate]]]


class _Scores(NamedTuple):
    """One method's values for one metric, averaged over its runs. A ratio's are logarithms."""

    by_item: np.ndarray
    seeds: list[Variance]
    results: list[Result]  # of one run
    is_ratio: bool

    def minus(self, other: "_Scores") -> "_Scores":
        return self._replace(by_item=self.by_item - other.by_item, seeds=self.seeds + other.seeds)

    def estimate(self) -> Estimate:
        contents, styles = zip(*(result.origins for result in self.results), strict=True)
        found = estimate(self.by_item, contents, styles, self.seeds)
        return found.exp() if self.is_ratio else found


def summarize(results: list[Result], measures: Mapping[str, Measure]) -> tuple[Means, Differences]:
    """Rows that share a label, such as a model's training seeds, are averaged item by item.

    A ratio has a geometric mean, and two methods' ratios are divided, not subtracted.
    """
    runs: dict[tuple[str, str, str], dict[int, list[Result]]] = defaultdict(dict)
    for result in results:
        for metric in result.values:
            runs[result.benchmark, result.method, metric].setdefault(result.run, []).append(result)
    means: Means = defaultdict(lambda: defaultdict(dict))
    scores = {}
    for (benchmark, method, metric), by_run in runs.items():
        values = np.array([[r.values[metric] for r in own] for own in by_run.values()], float)
        if of_set := metric in measures and measures[metric].of_set:
            found = Estimate(float(np.mean(list(map(of_set, values)))), None, None, values.shape[1])
        else:
            is_ratio = metric in measures and measures[metric].is_ratio
            values = np.log(values.clip(1e-30)) if is_ratio else values
            own = _Scores(values.mean(0), between_seeds(values), by_run[min(by_run)], is_ratio)
            scores[benchmark, method, metric], found = own, own.estimate()
        means[benchmark][method][metric] = found
    differences: Differences = {
        benchmark: {
            (method, other): {
                metric: scores[key].minus(scores[benchmark, other, metric]).estimate()
                for metric in methods[method]
                if (key := (benchmark, method, metric)) in scores and metric in methods[other]
            }
            for other, method in itertools.combinations(methods, 2)
        }
        for benchmark, methods in means.items()
    }
    return means, differences
