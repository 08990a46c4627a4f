"""The tables of `stylevar generalize`: each method's accuracy, and its lead over the others."""

import itertools
import statistics
from pathlib import Path
from typing import NamedTuple

from stylevar.eval.intervals import Estimate, estimate_over_seeds
from stylevar.eval.tables import csv_text, markdown_table
from stylevar.utils.files import write_text
from stylevar.utils.text import markdown_text

# method -> domain -> each seed's accuracy, averaged over that run's targets
Accuracies = dict[str, dict[str, list[float]]]


TABLE_FILES = ("runs.csv", "summary.csv", "differences.csv", "table.md")


class Score(NamedTuple):
    """One run's accuracy on one domain that it was not trained on, in percent."""

    method: str
    domain: str  # the one that was left out, or the single source
    seed: int
    target: str
    accuracy: float


def write_tables(out_dir: Path, protocol: str, scores: list[Score]) -> str:
    """Write the CSV files and `table.md`, and return the last."""
    accuracies = _by_seed(scores)
    summary, markdown = _means(accuracies, protocol)
    leads = _leads(accuracies)
    if leads:
        markdown += _leads_markdown(leads)
    rows = [[*pair, lead.mean, lead.low, lead.high] for pair, lead in leads.items()]
    for name, header, body in (
        ("runs", Score._fields, scores),
        ("summary", ["method", "protocol", "domain", "accuracy", "std", "seeds"], summary),
        ("differences", ["method", "minus", "difference", "low", "high"], rows),
    ):
        write_text(out_dir / f"{name}.csv", csv_text([header, *body]))
    write_text(out_dir / "table.md", markdown)
    return markdown


def _by_seed(scores: list[Score]) -> Accuracies:
    runs: dict[tuple[str, str, int], list[float]] = {}
    for score in scores:
        runs.setdefault((score.method, score.domain, score.seed), []).append(score.accuracy)
    accuracies: Accuracies = {}
    for (method, domain, _), values in sorted(runs.items(), key=lambda run: run[0][2]):
        accuracies.setdefault(method, {}).setdefault(domain, []).append(statistics.fmean(values))
    return accuracies


def _means(accuracies: Accuracies, protocol: str) -> tuple[list[list[object]], str]:
    """The rows of `summary.csv`, and the same in Markdown."""
    summary: list[list[object]] = []
    table = []
    for method, by_domain in accuracies.items():
        overall = list(map(statistics.fmean, zip(*by_domain.values(), strict=True)))
        cells = []
        for name, by_seed in [*by_domain.items(), ("mean", overall)]:
            mean = statistics.fmean(by_seed)
            spread = statistics.stdev(by_seed) if by_seed[1:] else None
            summary.append([method, protocol, name, mean, spread, len(by_seed)])
            cells.append(f"{mean:.1f}" + ("" if spread is None else f" ± {spread:.1f}"))
        table.append([method, *cells])
    role = "the only source" if protocol == "single_source" else "the one left out"
    seeds = f"Mean and standard deviation of {len(overall)} seeds" if overall[1:] else "One seed"
    return summary, (
        markdown_table(["Method"], [*map(markdown_text, by_domain), "Mean"], table)
        + f"\n\nAccuracy on unseen domains, in percent; a column's domain is {role}. {seeds}.\n"
    )


def _leads(accuracies: Accuracies) -> dict[tuple[str, str], Estimate]:
    """Runs with the same domain and seed share their start and their batches, so they pair up."""
    return {
        (method, other): estimate_over_seeds(
            [
                [a - b for a, b in zip(by_seed, accuracies[other][domain], strict=True)]
                for domain, by_seed in accuracies[method].items()
            ]
        )
        for other, method in itertools.combinations(accuracies, 2)
    }


def _leads_markdown(leads: dict[tuple[str, str], Estimate]) -> str:
    rows = [
        [
            " minus ".join(pair),
            f"{lead.mean:+.1f}",
            "needs two seeds" if lead.low is None else f"[{lead.low:+.1f}, {lead.high:+.1f}]",
        ]
        for pair, lead in leads.items()
    ]
    return (
        f"\n{markdown_table(['Methods'], ['Points', '95% interval'], rows)}\n\n"
        "An interval covers the noise between seeds on these domains. "
        "If it includes 0, the difference may be noise.\n"
    )
