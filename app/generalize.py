"""`stylevar generalize`: how MixStyle and EFDMix change a classifier's accuracy on new domains."""

import dataclasses
import functools
import itertools
import os
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from stylevar.eval.tables import csv_text, markdown_table, markdown_text
from stylevar.train.loop import train
from stylevar.train.train_classifier import (
    ClassifierConfig,
    ClassifierRun,
    ClassifierTrainer,
    MixingName,
)
from stylevar.utils.checkpoint import read_file
from stylevar.utils.config import parse_config
from stylevar.utils.data.augment import Augment
from stylevar.utils.data.domains import Domains, LabelledSet, find_domains
from stylevar.utils.data.loader import Loader, Unreadable
from stylevar.utils.errors import require, require_positive
from stylevar.utils.files import write_text


@dataclass
class GeneralizeConfig(ClassifierConfig):
    """Train on some domains and test on the others, for each method. Running again continues."""

    protocol: Literal["leave_one_out", "single_source"] = "leave_one_out"
    """Train on all domains but one, or on only one."""
    methods: list[MixingName] = field(
        default_factory=lambda: list(get_args(MixingName)),
        metadata={"help": "Any of none, mixstyle and efdmix."},
    )
    seeds: int = 1
    """Runs of each setting, with seeds from --seed on."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "seeds")
        require(self.methods, "give at least one of --methods")
        require(not self.resume, "resume names one run; running again continues all of them")
        require(int(os.environ.get("WORLD_SIZE", 1)) == 1, "run generalize without torchrun")


class Score(NamedTuple):
    """One run's accuracy on one domain that it was not trained on, in percent."""

    method: str
    domain: str  # the one that was left out, or the single source
    seed: int
    target: str
    accuracy: float


def main(argv: list[str]) -> None:
    config = parse_config(GeneralizeConfig, argv, "stylevar generalize")
    domains = find_domains(Path(config.data[0]))
    seeds = range(config.seed, config.seed + config.seeds)
    scores = [
        score
        for seed, domain, method in itertools.product(seeds, domains.items, config.methods)
        for score in _train_and_test(config, domains, method, domain, seed)
    ]
    print(_write_tables(config, scores))


def _train_and_test(
    config: GeneralizeConfig, domains: Domains, method: MixingName, domain: str, seed: int
) -> list[Score]:
    others = tuple(name for name in domains.items if name != domain)
    single = config.protocol == "single_source"
    sources, targets = ((domain,), others) if single else (others, (domain,))
    folder = Path(config.out_dir, config.protocol, domain, f"{method}-{seed}")
    shared = {f.name: getattr(config, f.name) for f in dataclasses.fields(ClassifierConfig)}
    shared.update(out_dir=str(folder), seed=seed, method=method, sources=sources)
    run = ClassifierRun(**shared)
    trainer = train(run, functools.partial(ClassifierTrainer, domains=domains))
    trainer.restore(read_file(folder / "best.pth"))
    scores = []
    for target in targets:
        images = LabelledSet(domains.items[target], config.size, Augment())
        unreadable = Unreadable(len(images.names), config.max_unreadable)
        loader = Loader(images, trainer.world, config.workers, unreadable)
        metrics = trainer.validate(loader.fixed(config.micro_batch_size, len(images.names))).metrics
        scores.append(Score(method, domain, seed, target, 100 * metrics["accuracy"]))
    return scores


def _write_tables(config: GeneralizeConfig, scores: list[Score]) -> str:
    """Write `runs.csv`, `summary.csv` and `table.md`, and return the last."""
    domains = list(dict.fromkeys(score.domain for score in scores))
    summary, table = [], []
    for method in dict.fromkeys(config.methods):
        own = [score for score in scores if score.method == method]
        columns = [(name, [s for s in own if s.domain == name]) for name in domains]
        cells = []
        for name, part in [*columns, ("mean", own)]:
            by_seed = [
                statistics.fmean(s.accuracy for s in part if s.seed == seed)
                for seed in sorted({s.seed for s in part})
            ]
            mean = statistics.fmean(by_seed)
            spread = statistics.stdev(by_seed) if by_seed[1:] else None
            summary.append([method, config.protocol, name, mean, spread, len(by_seed)])
            cells.append(f"{mean:.1f}" + ("" if spread is None else f" ± {spread:.1f}"))
        table.append([method, *cells])
    role = "the only source" if config.protocol == "single_source" else "the one left out"
    markdown = (
        markdown_table(["Method"], [*map(markdown_text, domains), "Mean"], table)
        + f"\n\nAccuracy on unseen domains, in percent; a column's domain is {role}. "
        + (
            f"Mean and standard deviation of {config.seeds} seeds.\n"
            if config.seeds > 1
            else "One seed.\n"
        )
    )
    header = ["method", "protocol", "domain", "accuracy", "std", "seeds"]
    write_text(Path(config.out_dir, "runs.csv"), csv_text([Score._fields, *scores]))
    write_text(Path(config.out_dir, "summary.csv"), csv_text([header, *summary]))
    write_text(Path(config.out_dir, "table.md"), markdown)
    return markdown
