"""An evaluation's figures, each as PDF and PNG."""

import itertools
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from PIL import Image

from stylevar.eval.intervals import Estimate
from stylevar.eval.items import Item
from stylevar.eval.rows import CONTROLS, UNCHANGED
from stylevar.eval.scoring import Result
from stylevar.eval.summary import Means
from stylevar.eval.tables import Column
from stylevar.utils.decoding import open_image
from stylevar.utils.files import atomic_write
from stylevar.utils.images import squash

_SHOWN = 8
_INCHES = 1.3  # a picture's side; seven fill a two-column page at 9 pt
_PIXELS = 384
_AXES = (("content_loss", "style_loss"), ("dino_patch", "gram_ratio"))
# Names are text and never mathematics, and publishers refuse Matplotlib's default Type 3 fonts.
_LOOK = {"text.parse_math": False, "pdf.fonttype": 42, "font.size": 10}


@matplotlib.rc_context(_LOOK)  # type: ignore[arg-type]
def draw_figures(
    out_dir: Path, results: list[Result], means: Means, columns: list[Column], chosen: list[Item]
) -> None:
    """`chosen` are the items to show. A data set with none of them shows its first ones."""
    for benchmark, methods in means.items():
        pictures = {
            (r.method, r.item): r.picture for r in results[::-1] if r.benchmark == benchmark
        }
        items = list(dict.fromkeys(r.item for r in results if r.benchmark == benchmark))
        shown = [item for item in chosen if item in items] or items[:_SHOWN]
        labels = [label for label in methods if label != UNCHANGED]
        roles = ["content", "style"] + ["target"] * all(item.target for item in shown)
        cells = [
            [*(getattr(item, role) for role in roles), *(pictures[m, item] for m in labels)]
            for item in shown
        ]
        headings = [*map(str.capitalize, roles), *labels]
        _save(_pictures(cells, headings), out_dir / "samples" / f"grid-{_slug(benchmark)}")
        for place, label in enumerate(label for label in labels if label not in CONTROLS):
            by_pair = {(item.content, item.style): pictures[label, item] for item in items}
            if matrix := _matrix(by_pair, shown):
                name = f"matrix-{_slug(benchmark)}-{place + 1}-{_slug(label)}"
                _save(_pictures(matrix, []), out_dir / "samples" / name)
    _draw_tradeoff(means, columns, out_dir / "tradeoff")


def _matrix(
    by_pair: dict[tuple[Path, Path], Path], shown: list[Item]
) -> Sequence[Sequence[Path | None]] | None:
    """Contents down and styles across, if every such pair was painted."""
    contents = list(dict.fromkeys(item.content for item in shown))
    styles = list(dict.fromkeys(item.style for item in shown))
    if not by_pair.keys() >= set(itertools.product(contents, styles)):
        return None
    rows: list[Sequence[Path | None]] = [[c, *(by_pair[c, s] for s in styles)] for c in contents]
    return [[None, *styles], *rows]


def _pictures(cells: Sequence[Sequence[Path | None]], headings: list[str]) -> Figure:
    titles = [textwrap.fill(heading, 17) for heading in headings]
    top = max((0.17 * title.count("\n") + 0.28 for title in titles), default=0)
    width, height = _INCHES * len(cells[0]), _INCHES * len(cells) + top
    figure = Figure(figsize=(width, height))
    spacing = {"left": 0, "right": 1, "bottom": 0, "top": 1 - top / height}
    grid = figure.subplots(len(cells), len(cells[0]), squeeze=False, gridspec_kw=spacing)
    figure.subplots_adjust(wspace=0.03, hspace=0.03)
    for axes, path in zip(grid.flat, itertools.chain(*cells), strict=True):
        axes.set_axis_off()
        if path:
            axes.imshow(_square(path), interpolation="none")
    for axes, title in zip(grid[0], titles, strict=False):
        axes.set_title(title, fontsize=9.5, pad=4)
    return figure


def _square(path: Path) -> Image.Image:
    image = open_image(path)
    return squash(image, min(max(image.size), _PIXELS))


def _draw_tradeoff(means: Means, columns: list[Column], path: Path) -> None:
    """A measure of style against one of content, with their intervals, where both were measured."""
    by_name = {column.key.partition("[")[0]: column for column in columns}
    pairs = [(by_name[x], by_name[y]) for x, y in _AXES if {x, y} <= by_name.keys()]
    panels = [
        (benchmark, across, up)
        for benchmark, methods in means.items()
        for across, up in pairs
        if {across.key, up.key} <= next(iter(methods.values())).keys()
    ]
    if not panels:
        return
    figure = Figure(figsize=(5 * len(panels), 5), layout="constrained")
    for place, (benchmark, across, up) in enumerate(panels, 1):
        axes = figure.add_subplot(1, len(panels), place)
        points = [
            axes.errorbar(x.mean, y.mean, _error_bar(y), _error_bar(x), "o", capsize=3)
            for x, y in ((own[across.key], own[up.key]) for own in means[benchmark].values())
        ]
        axes.set(title=benchmark, xlabel=across.heading, ylabel=up.heading)
        labels = [f" {method}" for method in means[benchmark]]  # a leading _ would hide one
        axes.legend(points, labels, fontsize=8, loc="upper center", bbox_to_anchor=(0.5, -0.14))
    _save(figure, path)


def _error_bar(estimate: Estimate) -> list[list[float]]:
    ends = (estimate.low, estimate.high)
    return [[0 if end is None else abs(estimate.mean - end)] for end in ends]


def _slug(name: str) -> str:
    return re.sub(r"[^\w+]+", "-", name).strip("-")[:60]


def _save(figure: Figure, stem: Path) -> None:
    for kind in ("pdf", "png"):
        with atomic_write(stem.with_name(f"{stem.name}.{kind}")) as file:
            quick = {"pil_kwargs": {"compress_level": 1}} if kind == "png" else {}
            figure.savefig(file, format=kind, dpi=200, **quick)  # type: ignore[arg-type]
