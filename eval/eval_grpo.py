"""`stylevar eval`: score checkpoints and baselines, and make the paper's tables."""

import dataclasses
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stylevar.eval.benchmarks import BenchmarkConfig, find_roots, load_benchmarks
from stylevar.eval.report import write_items, write_report
from stylevar.eval.rows import FolderRow, MethodRow, Row, Unchanged
from stylevar.eval.scoring import SECONDS, Result, Scorer
from stylevar.eval.tables import Column
from stylevar.models.checkpoints import catalog
from stylevar.models.checkpoints.format import UNKNOWN_SPLIT
from stylevar.models.methods.base import Method
from stylevar.models.methods.load import load_method
from stylevar.models.methods.stylevar import StyleVARMethod
from stylevar.models.options import Controls, ModelOptions, Networks
from stylevar.models.perceptual.measures import MEASURE_NAMES, Measure, Measures
from stylevar.utils.config import parse_config
from stylevar.utils.device import device_name, pick_device
from stylevar.utils.errors import (
    InputError,
    require,
    require_between,
    require_positive,
    run_command,
)
from stylevar.utils.files import file_stamp
from stylevar.utils.seeds import derive_seed

_PROTOCOLS = {
    "held_out": "Items are held out from this project's training split.",
    "paper": "The paper's protocol: items come from whole folders, training items included, "
    "resizing is bilinear, and SSIM is zero-padded.",
}


@dataclass
class EvalConfig(ModelOptions, Controls, BenchmarkConfig):
    """Score checkpoints and baselines on the same items. Running it again continues."""

    ckpt: list[str] = field(
        default_factory=list, metadata={"help": "StyleVAR checkpoints: mini, sft, grpo or paths."}
    )
    out_dir: str = "eval_out"
    """Where the tables, pictures and cache go."""
    metrics: list[str] = field(
        default_factory=lambda: list(MEASURE_NAMES[:6]),
        metadata={"help": f"Any of {', '.join(MEASURE_NAMES)}."},
    )
    networks: Networks = field(default_factory=Networks)
    skip_stylevar: bool = False
    """Score no StyleVAR checkpoint."""
    also_adain: bool = False
    """Add AdaIN."""
    also_efdm: bool = False
    """Add EFDM."""
    also_gatys: bool = False
    """Add Gatys."""
    adain_decoder: str | None = None
    """Unset: the published one."""
    efdm_decoder: str | None = None
    """Unset: AdaIN's, which the tables then say."""
    images: list[str] = field(
        default_factory=list, metadata={"help": "Folders of other systems' <item>.png to score."}
    )
    size: int | None = None
    """The side at which all are scored. Unset: the first checkpoint's own, or 256."""
    batch_size: int = 8
    """Images per pass of a metric's network."""

    def __post_init__(self) -> None:
        ModelOptions.__post_init__(self)
        Controls.__post_init__(self)
        require_positive(self, "num", "batch_size", "val_fraction")
        require_between(self, 0, 1, "val_fraction")
        require((self.size or 0) % 8 == 0, f"size must be a multiple of 8, not {self.size}")
        self.metrics = list(dict.fromkeys(n for names in self.metrics for n in names.split(",")))
        for name in self.metrics:
            require(
                name in MEASURE_NAMES,
                f"no metric is called {name!r}; there are {', '.join(MEASURE_NAMES)}",
            )


def main(argv: list[str]) -> None:
    config = parse_config(EvalConfig, argv, "stylevar eval")
    roots, out_dir = find_roots(config), Path(config.out_dir)
    require(
        roots, f"no data set was found under {config.data_dir}; give one, such as --omnistyle_root"
    )
    benchmarks, paper = load_benchmarks(roots, config), config.protocol == "paper"
    measures, methods = _load_measures(config), _load_methods(config)
    checkpoints = [method for method in methods if isinstance(method, StyleVARMethod)]
    size = config.size or (checkpoints[0].size if checkpoints else 256)
    notes = [_PROTOCOLS[config.protocol]]
    for model in checkpoints:
        if model.size != size:
            notes.append(f"{model.label} draws at {model.size} px and was resized.")
    for method in () if paper else methods:
        notes += _check_splits(method, config, "coco_root" in roots)
    write_items(out_dir, benchmarks)
    controls = Controls(**{f.name: getattr(config, f.name) for f in dataclasses.fields(Controls)})
    items = [item for benchmark in benchmarks for item in benchmark.items]
    rows: list[Row] = [MethodRow(method, controls, config.seed, paper) for method in methods]
    rows += [*(FolderRow(Path(folder), items) for folder in config.images), Unchanged()]
    _number_twins(rows)

    device = pick_device(config.device)
    scorer = Scorer(out_dir / "cache", measures, size, paper, config.batch_size, device)
    results: list[Result] = []
    unreadable: list[str] = []
    for benchmark in benchmarks:
        scored, skipped = scorer.score(benchmark, rows)
        results, unreadable = results + scored, unreadable + skipped
        lost = f", and {len(skipped)} unreadable ones left out" if skipped else ""
        unpaired = "" if benchmark.items[0].target else " The content stands in for the target."
        notes.append(
            f"{benchmark.name}: {len(benchmark.items) - len(skipped)} items{lost}.{unpaired}"
        )
    notes.append(f"Scored at {size} px. Seconds are for one image, warm, on {device_name(device)}.")
    notes.append("Best is bold and second underlined; the unchanged content does not compete.")
    record = {
        "settings": dataclasses.asdict(config),
        "methods": {row.label: row.identity for row in rows},
        "unreadable": unreadable,
    }
    columns = [*map(_column, measures.values()), Column(SECONDS, "Seconds", False)]
    print(write_report(out_dir, results, columns, notes, record))
    print(f"Wrote {out_dir}")


def _load_measures(config: EvalConfig) -> dict[str, Measure]:
    """All of them, before any image is made, each under a key that tells its set-up apart."""
    paper = config.protocol == "paper"
    loader, measures = Measures(config.networks, pick_device(config.device), paper), {}
    sources = [Path(source or "") for source in dataclasses.astuple(config.networks)]
    setup = derive_seed(config.networks, [file_stamp(path) for path in sources if path.is_file()])
    for name in (known for known in MEASURE_NAMES if known in config.metrics):
        try:
            measures[f"{name} {setup:x}"] = loader.load(name)
        except InputError as error:
            raise InputError(
                f"{name} needs weights: {error}; or leave it out of --metrics"
            ) from error
    return measures


def _load_methods(config: EvalConfig) -> list[Method[Any, Any]]:
    methods = []
    if not config.skip_stylevar:
        for ckpt in config.ckpt or [catalog.default_checkpoint()]:
            methods.append(load_method("stylevar", ckpt, config))
    if config.also_adain:
        methods.append(load_method("adain", config.adain_decoder, config))
    if config.also_efdm:
        methods.append(load_method("efdm", config.efdm_decoder or config.adain_decoder, config))
    if config.also_gatys:
        methods.append(load_method("gatys", None, config))
    return methods


def _check_splits(method: Method[Any, Any], config: EvalConfig, unpaired: bool) -> list[str]:
    """Refuse a method that was trained on our items. Returns a caveat if that is not known."""
    caveats = []
    for split in method.splits:
        if split == UNKNOWN_SPLIT:
            caveats.append(
                f"{method.label} was trained on another split, as the released checkpoints were, "
                "so these items are not held out from it."
            )
            continue
        plain_folders = split["by"] == "image"  # which `split_by` does not affect
        if plain_folders and not unpaired:
            continue
        by = config.split_by if plain_folders else split["by"]
        require(
            by == config.split_by and split["fraction"] >= config.val_fraction,
            f"{method.label}: was trained on some of these items; it held out only those of "
            f"--split_by {by} --val_fraction {split['fraction']}",
        )
    return caveats


def _number_twins(rows: list[Row]) -> None:
    """Results are grouped by label, so no two rows may share one."""
    seen: Counter[str] = Counter()
    for row in reversed(rows):
        seen[label := row.label] += 1
        if seen[label] > 1:
            row.label = f"{label} ({seen[label]})"


def _column(measure: Measure) -> Column:
    title = f"{measure.title} ({measure.substitute})" if measure.substitute else measure.title
    return Column(measure.key, title, measure.higher_is_better)


if __name__ == "__main__":
    run_command(main)
