"""`stylevar eval`: score checkpoints and baselines, and make the paper's tables."""

import dataclasses
from collections import Counter
from pathlib import Path
from typing import Any

from stylevar.eval.benchmarks import Benchmark, Item, find_roots, load_benchmarks
from stylevar.eval.config import EvalConfig
from stylevar.eval.held_out import Seen, check_unrecorded
from stylevar.eval.report import write_items, write_report
from stylevar.eval.rows import CONTROLS, HISTOGRAM, UNCHANGED, ControlRow, FolderRow, MethodRow, Row
from stylevar.eval.scoring import Result, Scorer
from stylevar.models.baselines.decoder import trained_rule
from stylevar.models.checkpoints import catalog
from stylevar.models.methods.base import Method
from stylevar.models.methods.function import FunctionMethod
from stylevar.models.methods.load import load_method
from stylevar.models.options import RULE_NAMES, Controls
from stylevar.models.perceptual.measures import Measure, Measures
from stylevar.models.upscaler.finishing import Finisher
from stylevar.utils.config import parse_config
from stylevar.utils.device import describe, resolve
from stylevar.utils.errors import InputError, require, run_command

AnyMethod = Method[Any, Any]

_PROTOCOLS = {
    "content": "Held-out items have content images that no method here is known to have seen.",
    "item": "Items are held out singly, so a method may have been trained on their content images.",
    "paper": "The paper's protocol: items come from whole folders, training items included, "
    "resizing is bilinear, and SSIM is zero-padded.",
}


def main(argv: list[str]) -> None:
    config = parse_config(EvalConfig, argv, "stylevar eval")
    roots, out_dir, (device, dtype) = find_roots(config), Path(config.out_dir), resolve(config)
    require(roots, f"no data set was found under {config.data_dir}; give one, such as --content")
    methods = _load_methods(config)
    finisher = (
        None if config.upscaler in ("none", "auto") else Finisher(config.upscaler, device, dtype)
    )
    histories = [*(m.splits for m in methods), finisher.splits if finisher else []]
    benchmarks = load_benchmarks(roots, config, Seen([s for own in histories for s in own]))
    _label_benchmarks(benchmarks, config.dataset_labels)
    native = next((method.size for method in methods if method.fixed_size), 256)
    size = config.size or (512 if "content" in roots or finisher else native)
    notes = _method_notes(methods, config, roots, size)
    measures = _load_measures(config, benchmarks)
    items = [item for benchmark in benchmarks for item in benchmark.items]
    chosen = [_find_item(items, name) for name in config.figure_rows]
    write_items(out_dir, benchmarks)
    rows = _make_rows(config, methods, finisher, items, size)

    print(f"Scoring on {describe(device, dtype)}")
    scorer = Scorer(out_dir / "cache", size, config.protocol == "paper", config.batch_size, device)
    results, unreadable = list[Result](), list[str]()
    for benchmark in benchmarks:
        controls = map(ControlRow, [UNCHANGED] if benchmark.paired else CONTROLS)
        own = [measures[name] for name in config.metrics_for(benchmark)]
        scored, skipped = scorer.score(benchmark, [*rows, *controls], own)
        results, unreadable = results + scored, unreadable + skipped
        notes.append(_benchmark_note(benchmark, len(skipped), own))
    notes.append(
        f"Scored at {size} px. Seconds are for one image, warm, on {describe(device, dtype)}."
    )
    notes.append("Best is bold and second underlined. The controls at the end do not compete.")
    record = {
        "settings": dataclasses.asdict(config),
        "methods": {row.label: row.identity for row in rows},
        "runs": [row.identity for row in rows],
        "metrics": {measure.key: measure.setup for measure in measures.values()},
        "unreadable": unreadable,
    }
    print(write_report(out_dir, results, list(measures.values()), notes, record, chosen))
    print(f"Wrote {out_dir}")


def _load_methods(config: EvalConfig) -> list[AnyMethod]:
    ckpts = [] if config.skip_stylevar else config.ckpt or [catalog.default_checkpoint()]
    asked = {"adain": config.also_adain, "efdm": config.also_efdm, "gatys": config.also_gatys}
    names = [name for name, also in asked.items() if also] + config.method
    decoders: dict[str, str | None] = dict.fromkeys(RULE_NAMES, config.adain_decoder)
    decoders["efdm"] = config.efdm_decoder or config.adain_decoder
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
    finisher: Finisher | None,
    items: list[Item],
    size: int,
) -> list[Row]:
    given = Controls(**{f.name: getattr(config, f.name) for f in dataclasses.fields(Controls)})
    paper = config.protocol == "paper"

    def method_row(method: AnyMethod, finisher: Finisher | None = None) -> MethodRow:
        controls = method.papers_controls(given) if paper else given
        return MethodRow(method, controls, config.seed, paper, finisher)

    rows: list[Row] = [
        *map(method_row, methods),
        *(FolderRow(Path(f), items) for f in config.images),
    ]
    _label_rows(rows, config.labels)
    if finisher:
        small = [(m, row.label) for m, row in zip(methods, rows, strict=False) if m.fixed_size]
        matching = FunctionMethod(HISTOGRAM, CONTROLS[HISTOGRAM], size, finisher.device)
        for method, label in [*small, (matching, HISTOGRAM)]:
            rows.append(method_row(method, finisher))
            rows[-1].label = f"{label}, upscaled"
    return rows


def _label_rows(rows: list[Row], labels: list[str]) -> None:
    """Results are grouped by label, so rows share one only if the user says so."""
    require(len(labels) in (0, len(rows)), f"give {len(rows)} --labels, not {len(labels)}")
    require(not CONTROLS.keys() & labels, f"the labels {', '.join(CONTROLS)} are the controls'")
    counts = Counter(CONTROLS.keys())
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


def _method_notes(
    methods: list[AnyMethod], config: EvalConfig, roots: dict[str, Path], size: int
) -> list[str]:
    """What a reader must know of the methods. One that may have seen the items is refused."""
    paper, by = config.protocol == "paper", config.split_by or "content"
    triplets = bool(roots.keys() & {"omnistyle_root", "imagepulse_root"})
    held_out = not paper and (triplets or "coco_root" in roots)
    notes = [_PROTOCOLS["paper" if paper else by if triplets else "content"]] * (paper or held_out)
    if config.blend_weights:
        notes.append(
            f"StyleVAR uses the blend weights {', '.join(map(str, config.blend_weights))}."
        )
    for method, label in zip(methods, config.labels or [m.label for m in methods], strict=False):
        if method.fixed_size and method.size != size:
            notes.append(f"{label} draws at {method.size} px and was resized.")
        if method.unusual and not (paper or config.blend_weights):
            notes.append(f"{label} {method.unusual}.")
        if held_out:
            rule = (by if triplets else None, config.val_fraction, "coco_root" in roots)
            notes += check_unrecorded(label, method.splits, *rule)
    return notes


def _benchmark_note(benchmark: Benchmark, unreadable: int, measures: list[Measure]) -> str:
    lost = f", and {unreadable} unreadable ones left out" if unreadable else ""
    sentences = [f"{benchmark.name}: {len(benchmark.items) - unreadable} items{lost}."]
    if not benchmark.paired and any(measure.against == "target" for measure in measures):
        sentences.append("The content stands in for the target.")
    return " ".join(sentences + benchmark.notes)


if __name__ == "__main__":
    run_command(main, to_save_memory="lower --batch_size or --size")
