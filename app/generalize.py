"""`stylevar generalize`: how MixStyle and EFDMix change a classifier's accuracy on new domains."""

import dataclasses
import functools
import itertools
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from stylevar.eval.accuracy import TABLE_FILES, Score, write_tables
from stylevar.train.extras.classifier import (
    ClassifierConfig,
    ClassifierRun,
    ClassifierTrainer,
    MixingName,
)
from stylevar.train.loop import train
from stylevar.utils.checkpoint import read_file
from stylevar.utils.config import parse_config
from stylevar.utils.data.augment import Augment
from stylevar.utils.data.domains import Domains, LabelledSet, find_domains
from stylevar.utils.data.loader import Loader, Unreadable
from stylevar.utils.errors import require, require_positive
from stylevar.utils.outputs import OutputFolder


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


def main(argv: list[str]) -> None:
    config = parse_config(GeneralizeConfig, argv, "stylevar generalize")
    domains = find_domains(Path(config.data[0]))
    out_dir = Path(config.out_dir)
    ran_before = any(out_dir.glob("*/*/*/metrics.jsonl"))
    out = OutputFolder(out_dir, TABLE_FILES, unrecorded=ran_before)
    seeds = range(config.seed, config.seed + config.seeds)
    scores = [
        score
        for seed, domain, method in itertools.product(seeds, domains.items, config.methods)
        for score in _train_and_test(config, domains, method, domain, seed)
    ]
    with out.writing():
        print(write_tables(out.path, config.protocol, scores))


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
        print(f"{folder}: {metrics['accuracy']:.1%} on {target}", flush=True)
    return scores
