"""Writing an evaluation's files."""

import dataclasses
import json
import re
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from stylevar.eval import tables
from stylevar.eval.benchmarks import Benchmark
from stylevar.eval.scoring import Result
from stylevar.eval.summary import Estimate, Means, summarize
from stylevar.eval.tables import Column
from stylevar.utils.files import atomic_write, write_text
from stylevar.utils.grid import labelled_grid
from stylevar.utils.images import open_image, save_image, squash

_PACKAGES = (
    "stylevar",
    "torch",
    "torchvision",
    "pillow",
    "scikit-image",
    "lpips",
    "dreamsim",
    "transformers",
)
_GRID_ROWS = 8


def write_items(out_dir: Path, benchmarks: list[Benchmark]) -> None:
    """The items and their files, so that another system can be run on the same ones."""
    rows = [
        [benchmark.name, item.name, str(item.content), str(item.style), str(item.target or "")]
        for benchmark in benchmarks
        for item in benchmark.items
    ]
    write_text(
        out_dir / "items.csv",
        tables.csv_text([["dataset", "item", "content", "style", "target"], *rows]),
    )


def write_report(
    out_dir: Path,
    results: list[Result],
    columns: list[Column],
    notes: list[str],
    record: dict[str, Any],
) -> str:
    """Write every table and picture, and return the main table with its notes, in Markdown."""
    means, differences = summarize(results)
    keys = [column.key for column in columns]
    per_sample = [[r.benchmark, r.item.name, r.method, *map(r.values.get, keys)] for r in results]
    write_text(
        out_dir / "per_sample.csv",
        tables.csv_text([["dataset", "item", "method", *keys], *per_sample]),
    )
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
    for stale in [*out_dir.glob("samples/grid-*.jpg"), out_dir / "tradeoff.png"]:
        stale.unlink(missing_ok=True)
    for benchmark in means:
        name = re.sub(r"[^\w+]+", "-", benchmark)
        _draw_samples(
            [r for r in results if r.benchmark == benchmark],
            out_dir / "samples" / f"grid-{name}.jpg",
        )
    _draw_tradeoff(means, columns, out_dir / "tradeoff.png")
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
            metrics[keys[0]].count,
            *(c for key in keys for c in cells(metrics.get(key))),
        ]
        for benchmark, methods in means.items()
        for method, metrics in methods.items()
    ]
    return tables.csv_text([header, *rows])


def _draw_samples(results: list[Result], path: Path) -> None:
    """The first items, not chosen ones, with every method's picture."""
    items = list(dict.fromkeys(result.item for result in results))[:_GRID_ROWS]
    files = {
        role: [getattr(item, role) for item in items] for role in ("content", "style", "target")
    }
    for result in results:
        if result.item in items and result.method != tables.CONTROL:
            files.setdefault(result.method, []).append(result.picture)
    shown = {
        label: [squash(open_image(p), 256) for p in paths]
        for label, paths in files.items()
        if all(paths)
    }
    save_image(labelled_grid(shown), path)


def _draw_tradeoff(means: Means, columns: list[Column], path: Path) -> None:
    """Style loss against content loss, with their intervals, if both were measured."""
    by_name = {column.key.partition("[")[0]: column for column in columns}
    if not {"content_loss", "style_loss"} <= by_name.keys():
        return
    across, up = by_name["content_loss"], by_name["style_loss"]
    figure = Figure(figsize=(5.5 * len(means), 5.5), layout="constrained")
    for place, (benchmark, methods) in enumerate(means.items(), 1):
        axes = figure.add_subplot(1, len(means), place)
        points = [
            axes.errorbar(x.mean, y.mean, _error_bar(y), _error_bar(x), "o", capsize=3)
            for x, y in ((metrics[across.key], metrics[up.key]) for metrics in methods.values())
        ]
        axes.set(title=_plain(benchmark), xlabel=_plain(across.title), ylabel=_plain(up.title))
        axes.legend(
            points,
            [f" {_plain(method)}" for method in methods],
            fontsize=8,
            loc="upper center",
            bbox_to_anchor=(0.5, -0.14),
        )
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=110)


def _error_bar(estimate: Estimate) -> list[list[float]]:
    return [[max(estimate.mean - estimate.low, 0)], [max(estimate.high - estimate.mean, 0)]]


def _plain(text: str) -> str:
    """Keep Matplotlib from reading a name as mathematics."""
    return text.replace("$", r"\$")
