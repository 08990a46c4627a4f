"""Writing an evaluation's files."""

import dataclasses
import json
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from stylevar.eval import tables
from stylevar.eval.benchmarks import Benchmark
from stylevar.eval.figures import draw_figures
from stylevar.eval.intervals import Estimate
from stylevar.eval.items import Item
from stylevar.eval.scoring import SECONDS, Result
from stylevar.eval.summary import Means, summarize
from stylevar.eval.tables import Column
from stylevar.models.perceptual.measure import Measure
from stylevar.utils.files import write_text
from stylevar.utils.listing import ITEMS_HEADER, is_evaluation_folder
from stylevar.utils.outputs import OutputFolder

_PACKAGES = (
    "stylevar",
    "torch",
    "torchvision",
    "pillow",
    "lpips",
    "dreamsim",
    "transformers",
)


_FIGURES = ("samples/grid-*", "samples/matrix-*", "tradeoff")
_WRITTEN = (
    *("items.csv", "per_sample.csv", "summary.csv", "summary.json", "table.md", "table.tex"),
    *(f"{figure}.{kind}" for figure in _FIGURES for kind in ("pdf", "png")),
)


def claim_folder(out_dir: Path) -> OutputFolder:
    return OutputFolder(out_dir, _WRITTEN, unrecorded=is_evaluation_folder(out_dir))


def write_items(out_dir: Path, benchmarks: list[Benchmark]) -> None:
    """The items and their files, so that another system can be run on the same ones."""
    rows = [
        [benchmark.name, item.name, str(item.content), str(item.style), str(item.target or "")]
        for benchmark in benchmarks
        for item in benchmark.items
    ]
    write_text(
        out_dir / "items.csv",
        tables.csv_text([ITEMS_HEADER, *rows]),
    )


def write_report(
    out_dir: Path,
    results: list[Result],
    measures: list[Measure],
    notes: list[str],
    record: dict[str, Any],
    chosen: list[Item],
) -> str:
    """Write every table and picture, and return the main table with its notes, in Markdown."""
    means, differences = summarize(results, {measure.key: measure for measure in measures})
    columns = [*map(_column, measures), Column(SECONDS, "Seconds", False)]
    keys = [column.key for column in columns]
    single = [*(measure.key for measure in measures if not measure.of_set), SECONDS]
    rows = [
        [r.benchmark, r.item.name, r.method, *map(r.values.get, single), r.run] for r in results
    ]
    header = ["dataset", "item", "method", *single, "run"]
    write_text(out_dir / "per_sample.csv", tables.csv_text([header, *rows]))
    write_text(out_dir / "summary.csv", _summary_csv(means, keys))
    summary = record | {
        "versions": {d.name: d.version for name in _PACKAGES for d in distributions(name=name)},
        "notes": notes,
        "means": means,
        "paired_differences": {
            benchmark: [{"method": a, "minus": b, **metrics} for (a, b), metrics in pairs.items()]
            for benchmark, pairs in differences.items()
        },
    }
    write_text(
        out_dir / "summary.json", json.dumps(summary, indent=2, default=dataclasses.asdict) + "\n"
    )
    markdown = tables.markdown(means, differences, columns, notes)
    write_text(out_dir / "table.md", markdown)
    write_text(out_dir / "table.tex", tables.latex(means, columns, notes))
    draw_figures(out_dir, results, means, columns, chosen)
    return markdown.partition("\n## ")[0]


def _summary_csv(means: Means, keys: list[str]) -> str:
    def cells(estimate: Estimate | None) -> list[float | None]:
        return [estimate.mean, estimate.low, estimate.high] if estimate else [None] * 3

    header = [
        "dataset",
        "method",
        "items",
        *(key + end for key in keys for end in ("", "_low", "_high")),
    ]
    rows = [
        [
            benchmark,
            method,
            next(iter(metrics.values())).count,
            *(c for key in keys for c in cells(metrics.get(key))),
        ]
        for benchmark, methods in means.items()
        for method, metrics in methods.items()
    ]
    return tables.csv_text([header, *rows])


def _column(measure: Measure) -> Column:
    title = f"{measure.title} ({measure.substitute})" if measure.substitute else measure.title
    return Column(measure.key, title, measure.higher_is_better, measure.is_ratio)
