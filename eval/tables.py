"""The paper's table in Markdown and LaTeX, and CSV files. Names stay text in all three."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from stylevar.eval.intervals import Estimate
from stylevar.eval.rows import CONTROLS
from stylevar.eval.summary import Differences, Means
from stylevar.utils.text import markdown_text

Mark = Literal["best", "second", "plain"]


@dataclass(frozen=True)
class Column:
    key: str
    title: str
    higher_is_better: bool
    is_ratio: bool = False

    @property
    def heading(self) -> str:
        return f"{self.title} {'↑' if self.higher_is_better else '↓'}"


def marks(methods: dict[str, dict[str, Estimate]], column: Column) -> dict[str, Mark]:
    """Rank the methods by their means as printed. The controls do not compete."""
    shown = {
        method: float(_number(metrics[column.key].mean))
        for method, metrics in methods.items()
        if method not in CONTROLS and column.key in metrics
    }
    leaders = sorted(set(shown.values()), reverse=column.higher_is_better) if len(shown) > 1 else []
    ranks: dict[float, Mark] = dict(zip(leaders, ("best", "second"), strict=False))
    return {method: ranks.get(value, "plain") for method, value in shown.items()}


def markdown(
    means: Means, differences: Differences, columns: list[Column], notes: list[str]
) -> str:
    styles = {"best": "**{}**", "second": "<u>{}</u>", "plain": "{}"}
    titles = [markdown_text(column.heading) for column in columns]

    def table(rows: Iterable[Sequence[str]]) -> str:
        return markdown_table(["Data set", "Method"], titles, rows)

    def intervals(
        benchmark: str, label: str, metrics: dict[str, Estimate], ratio_mark: str = ""
    ) -> list[str]:
        cells = [
            _interval(metrics[column.key], ratio_mark * column.is_ratio)
            if column.key in metrics
            else ""
            for column in columns
        ]
        return [markdown_text(benchmark), label, *cells]

    main = (
        [markdown_text(name), markdown_text(method), *cells]
        for name, method, cells in _rows(means, columns, styles)
    )
    spread = (
        intervals(b, markdown_text(m), metrics) for b in means for m, metrics in means[b].items()
    )
    paired = (
        intervals(b, f"{markdown_text(method)} against {markdown_text(baseline)}", metrics, "x")
        for b in differences
        for (method, baseline), metrics in differences[b].items()
    )
    parts = [table(main), "\n".join(f"- {markdown_text(note)}" for note in notes)]
    parts += ["## Means with 95% intervals", table(spread)]
    parts += ["## Paired differences with 95% intervals", table(paired)]
    parts += [
        "A cell is the first method's value minus the second's. A cell marked x is for a ratio, "
        "which has a geometric mean: it is the first divided by the second, so 1x is no difference."
    ]
    return "\n\n".join(parts) + "\n"


def markdown_table(labels: list[str], titles: list[str], rows: Iterable[Sequence[str]]) -> str:
    """Columns of names under `labels`, then columns of numbers under `titles`."""
    lines = [[*labels, *titles], ["---"] * len(labels) + ["---:"] * len(titles), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def latex(means: Means, columns: list[Column], notes: list[str]) -> str:
    """A whole document, so that it compiles alone. Its `table` needs booktabs and graphicx."""
    styles = {"best": r"\textbf{{{}}}", "second": r"\underline{{{}}}", "plain": "{}"}
    arrows = {True: r"$\uparrow$", False: r"$\downarrow$"}
    titles = [f"{_tex(column.title)} {arrows[column.higher_is_better]}" for column in columns]
    body = [" & ".join(["Data set", "Method", *titles]) + r" \\"]
    for name, method, cells in _rows(means, columns, styles):
        body += [r"\midrule"] * bool(name)
        # In braces, or a name that starts with [ or * would be read as part of the line before.
        body.append(" & ".join([f"{{{_tex(name)}}}", _tex(method), *cells]) + r" \\")
    lines = [
        r"\documentclass{article}",
        r"\usepackage[T1]{fontenc}",
        r"\usepackage{lmodern,booktabs,graphicx}",
        r"\begin{document}",
        r"\begin{table}",
        r"\centering",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{ll{'r' * len(columns)}}}",
        r"\toprule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\caption{{{_tex(' '.join(notes))}}}",
        r"\end{table}",
        r"\end{document}",
    ]
    return "\n".join(lines) + "\n"


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\r\n").writerows(
        [re.sub(r"^(?=[=+\-@\t\r])", "'", cell) if isinstance(cell, str) else cell for cell in row]
        for row in rows
    )
    return buffer.getvalue()


def _rows(
    means: Means, columns: list[Column], styles: dict[str, str]
) -> Iterator[tuple[str, str, list[str]]]:
    """The data set's name on its first row only, the method, and its marked means."""
    for benchmark, methods in means.items():
        ranked = {column.key: marks(methods, column) for column in columns}
        for place, (method, metrics) in enumerate(methods.items()):
            cells = [
                styles[ranks.get(method, "plain")].format(_number(metrics[key].mean))
                if key in metrics
                else ""
                for key, ranks in ranked.items()
            ]
            yield "" if place else benchmark, method, cells


def _interval(estimate: Estimate, mark: str) -> str:
    ends = [_number(end) for end in (estimate.low, estimate.high) if end is not None]
    return _number(estimate.mean) + mark + (f" [{', '.join(ends)}]" if ends else "")


def _number(value: float) -> str:
    """Four decimals as in the paper, or three digits of a value that those would hide."""
    return f"{value:#.3g}" if 0 < abs(value) < 0.01 else f"{value:.4f}"


def _tex(text: str) -> str:
    """Escape for pdfLaTeX. A character that it has no glyph for is shown by its code point."""

    def escape(character: str) -> str:
        if character in "&%$#_{}":
            return "\\" + character
        if character in '\\~^<>|"`':
            return rf"\symbol{{{ord(character)}}}{{}}"
        known = character.isprintable() and ord(character) < 0x100
        return character if known else f"[U+{ord(character):04X}]"

    return "".join(map(escape, " ".join(text.split()))).replace("--", "-{}-")
