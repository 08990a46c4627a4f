"""`stylevar eval`: score checkpoints and baselines, and make the paper's tables."""

import dataclasses
from collections import Counter
from pathlib import Path
from typing import Any

from stylevar.eval.benchmarks import Benchmark, find_roots, load_benchmarks
from stylevar.eval.config import EvalConfig
from stylevar.eval.held_out import SeenBy
from stylevar.eval.items import Item
from stylevar.eval.notes import benchmark_note, closing_notes, method_notes
from stylevar.eval.report import claim_folder, write_items, write_report
from stylevar.eval.rows import (
    CONTROLS,
    HISTOGRAM,
    UNCHANGED,
    UNPAIRED_CONTROLS,
    ControlRow,
    MethodRow,
    ReconstructionRow,
    Row,
)
from stylevar.eval.saved_pictures import FolderRow
from stylevar.eval.scoring import Result, Scorer
from stylevar.models.baselines.decoder import trained_rule
from stylevar.models.checkpoints import catalog
from stylevar.models.methods.base import Method
from stylevar.models.methods.function import FunctionMethod
from stylevar.models.methods.load import load_method, note_unused_options
from stylevar.models.methods.stylevar import StyleVARMethod
from stylevar.models.options import RULE_NAMES
from stylevar.models.perceptual.measure import Measure
from stylevar.models.perceptual.measures import Measures
from stylevar.models.upscaler.upscaler import Upscaler
from stylevar.utils.config import parse_config
from stylevar.utils.device import describe, resolve
from stylevar.utils.errors import InputError, require, run_as

AnyMethod = Method[Any, Any]


def main(argv: list[str]) -> None:
    config = parse_config(EvalConfig, argv, "stylevar eval")
    roots, (device, dtype) = find_roots(config), resolve(config)
    require(roots, f"no data set was found under {config.data_dir}; give one, such as --content")
    out, methods = claim_folder(Path(config.out_dir)), _load_methods(config)
    unused = config.upscaler in ("none", "auto")
    upscaler = None if unused else Upscaler(config.upscaler, device, dtype)
    histories = [(method.label, method.history) for method in methods]
    histories += [("the upscaler", upscaler.history)] if upscaler else []
    benchmarks = load_benchmarks(roots, config, SeenBy(histories))
    _label_benchmarks(benchmarks, config.dataset_labels)
    native = next((method.size for method in methods if method.fixed_size), 256)
    size = config.size or (512 if "content" in roots or upscaler else native)
    notes = method_notes(methods, config, roots, size)
    measures = _load_measures(config, benchmarks)
    items = [item for benchmark in benchmarks for item in benchmark.items]
    chosen = [_find_item(items, name) for name in config.figure_rows]
    with out.writing(afresh=False):
        write_items(out.path, benchmarks)
    rows = _make_rows(config, methods, upscaler, items, size)

    print(f"Scoring on {describe(device, dtype)}")
    scorer = Scorer(out.path / "cache", size, config.protocol == "paper", config.batch_size, device)
    results, unreadable = list[Result](), list[str]()
    for benchmark in benchmarks:
        own = [measures[name] for name in config.metrics_for(benchmark)]
        scored, skipped = scorer.score(benchmark, rows + _controls(config, benchmark, methods), own)
        results, unreadable = results + scored, unreadable + skipped
        notes.append(benchmark_note(benchmark, scored, len(skipped), own))
    notes += closing_notes(rows, size, describe(device, dtype))
    record = {
        "settings": dataclasses.asdict(config),
        "methods": {row.label: row.identity for row in rows},
        "runs": [row.identity for row in rows],
        "metrics": {measure.key: measure.setup for measure in measures.values()},
        "unreadable": unreadable,
    }
    with out.writing():
        write_items(out.path, benchmarks)
        print(write_report(out.path, results, list(measures.values()), notes, record, chosen))
    print(f"Wrote {out.path}")


def _load_methods(config: EvalConfig) -> list[AnyMethod]:
    ckpts = [] if config.skip_stylevar else config.ckpt or [catalog.default_checkpoint()]
    asked = {"adain": config.also_adain, "efdm": config.also_efdm, "gatys": config.also_gatys}
    names = [name for name, also in asked.items() if also] + config.method
    decoders: dict[str, str | None] = dict.fromkeys(RULE_NAMES, config.adain_decoder)
    decoders["efdm"] = config.efdm_decoder or config.adain_decoder
    every = ["stylevar"] * len(ckpts) + names + ["adain"] * len(config.decoders)
    note_unused_options(every, dataclasses.replace(config, size=None))
    for flag, rules in (("adain_decoder", RULE_NAMES), ("efdm_decoder", ["efdm"])):
        used = not getattr(config, flag) or set(rules) & set(names)
        require(used, f"--{flag} has no row to paint; add --also_{flag.removesuffix('_decoder')}")
    methods = [load_method("stylevar", ckpt, config) for ckpt in ckpts]
    methods += [load_method(n, decoders.get(n), config) for n in names if n != "stylevar"]
    return methods + [load_method(trained_rule(path), path, config) for path in config.decoders]


def _load_measures(config: EvalConfig, benchmarks: list[Benchmark]) -> dict[str, Measure]:
    """All of them, before any image is made."""
    loader, measures = Measures(config.networks, resolve(config)[0], config.protocol == "paper"), {}
    for name in dict.fromkeys(name for b in benchmarks for name in config.metrics_for(b)):
        try:
            measures[name] = loader.load(name)
        except InputError as error:
            raise InputError(f"{error}; or leave {name} out of --metrics") from error
    return measures


def _make_rows(
    config: EvalConfig,
    methods: list[AnyMethod],
    upscaler: Upscaler | None,
    items: list[Item],
    size: int,
) -> list[Row]:
    def method_row(method: AnyMethod, upscaler: Upscaler | None = None) -> MethodRow:
        own_size = None if isinstance(method, FunctionMethod) else config.paint_size
        return MethodRow(
            method, config, config.seed, config.protocol == "paper", upscaler, own_size
        )

    rows: list[Row] = [
        *map(method_row, methods),
        *(FolderRow(Path(f), items) for f in config.images),
    ]
    _label_rows(rows, config.labels)
    if upscaler:
        small = [(m, row.label) for m, row in zip(methods, rows, strict=False) if m.fixed_size]
        matching = FunctionMethod(HISTOGRAM, UNPAIRED_CONTROLS[HISTOGRAM], size, upscaler.device)
        for method, label in [*small, (matching, HISTOGRAM)]:
            rows.append(method_row(method, upscaler))
            rows[-1].label = f"{label}, upscaled"
    return rows


def _controls(config: EvalConfig, benchmark: Benchmark, methods: list[AnyMethod]) -> list[Row]:
    if not benchmark.paired:
        return [ControlRow(label) for label in UNPAIRED_CONTROLS]
    first = [m for m in methods[: config.also_reconstruction] if isinstance(m, StyleVARMethod)]
    return [*map(ReconstructionRow, first), ControlRow(UNCHANGED)]


def _label_rows(rows: list[Row], labels: list[str]) -> None:
    """Results are grouped by label, so rows share one only if the user says so."""
    require(len(labels) in (0, len(rows)), f"give {len(rows)} --labels, not {len(labels)}")
    require(
        CONTROLS.isdisjoint(labels), f"the labels {', '.join(sorted(CONTROLS))} are the controls'"
    )
    counts = Counter(CONTROLS)
    for row, label in zip(rows, labels or [""] * len(rows), strict=True):
        counts[own := row.label] += 1
        row.label = label or (f"{own} ({counts[own]})" if counts[own] > 1 else own)


def _label_benchmarks(benchmarks: list[Benchmark], labels: list[str]) -> None:
    count = len(benchmarks)
    require(len(labels) in (0, count), f"give {count} --dataset_labels, not {len(labels)}")
    for benchmark, label in zip(benchmarks, labels, strict=False):
        benchmark.name = label
    distinct = len({benchmark.name for benchmark in benchmarks}) == count
    require(distinct, "two data sets have the same name; give each its own with --dataset_labels")


def _find_item(items: list[Item], name: str) -> Item:
    numbered = {str(number): item for number, item in enumerate(items, 1)}
    known = numbered | {item.name: item for item in items}
    require(name in known, f"figure_rows: no item is called {name!r}, and there are {len(items)}")
    return known[name]


if __name__ == "__main__":
    run_as("eval")
