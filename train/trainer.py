"""What the loop asks of a trainer, and the settings that all trainers share."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from PIL import Image
from torch import Tensor

from stylevar.train.optim import OptimConfig, Optimizer
from stylevar.utils.config import Hardware
from stylevar.utils.data.datasets import PairSet, Preprocess, open_pairs
from stylevar.utils.data.history import UNKNOWN_STAGE, Stage
from stylevar.utils.data.loader import Dataset, Loader
from stylevar.utils.data.splits import USUAL_FRACTION, SplitBy
from stylevar.utils.device import pick_dtype
from stylevar.utils.distributed import World
from stylevar.utils.errors import notice, require, require_between, require_positive

Sample = TypeVar("Sample")
Sizes = TypeVar("Sizes")


@dataclass
class RunConfig(Hardware):
    """Settings of any training run."""

    data: list[str] = field(default_factory=list, metadata={"help": "Folders to train on."})
    out_dir: str = ""
    """The run's folder. Running the same command again resumes from it."""
    resume: str | None = None
    """A run's checkpoint to continue from, even with changed settings."""
    epochs: float = 10
    """Passes over the training items. The learning-rate schedule spans them."""
    max_steps: int | None = None
    """Stop at this step and not after `epochs`. It does not change the schedule."""
    batch_size: int = 128
    """Items per update, over all processes."""
    micro_batch_size: int = 4
    """Samples per forward pass. Lower it to save memory."""
    optim: OptimConfig = field(default_factory=OptimConfig)
    seed: int = 0
    """Decides the initial weights, the order of the items and every other draw."""
    val_fraction: float | None = None
    """Share of the items that is held out. Unset: as the starting model was trained, or 0.05."""
    split_by: SplitBy | None = None
    """Hold out content images, or single triplets. Unset: likewise, or by lists or by content."""
    val_items: int = 512
    """Most held-out items to score at each validation."""
    val_every: int = 1000
    """Steps between validations. There is also one at the end."""
    save_every: int = 200
    """Steps between checkpoints."""
    keep: int = 2
    """Resumable checkpoints to keep, `latest.pth` included."""
    max_unreadable: float = 0.05
    """Share of the items that may be unreadable before the run stops."""
    workers: int = 8
    """Threads that load images."""

    # The rules under which the run began, which it keeps. Under those of revision 1, Muon has no
    # weight decay, data is split by names alone, and some draws depend on the micro-batch.
    revision = 2
    continues = False
    given_keys = frozenset[str]()  # those that the flags or the files named

    def __post_init__(self) -> None:
        require(self.data, "give the folders to train on with --data")
        require(self.out_dir, "give the run's folder with --out_dir")
        require_positive(self, "epochs", "max_steps", "batch_size", "micro_batch_size")
        require_positive(self, "val_items", "val_every", "save_every", "keep", "workers")
        require_between(self, 0, 1, "val_fraction", "max_unreadable")

    def adopt(self, stored: Mapping[str, Any]) -> None:
        """Take over what a run with the `stored` settings decided for itself, to continue it."""
        self.revision, self.continues = stored.get("revision", 1), True
        self.optim.decays_under_muon = self.revision > 1
        self.split_by = self.split_by or stored.get("split_by")
        if self.val_fraction is None:
            self.val_fraction = stored["val_fraction"]

    def comparable(self) -> dict[str, Any]:
        """The settings as a checkpoint stores them, and as resuming compares them."""
        return dataclasses.asdict(self) | {"revision": self.revision}

    def settle_split(self, history: Sequence[Stage] = ()) -> float:
        """Keep to the split of the model's last stage, where none was given. Returns the share."""
        last = next((stage for stage in reversed(history) if stage != UNKNOWN_STAGE), None)
        if last and not self.continues:
            by = last.get("split_by", "item" if last["by"] == "item" else None)
            self.split_by = self.split_by or by
            self.val_fraction = last["fraction"] if self.val_fraction is None else self.val_fraction
            if self.val_fraction < last["fraction"] or (by and self.split_by != by):
                notice("with this split the run may train on items that its model had held out")
        if self.val_fraction is None:
            self.val_fraction = USUAL_FRACTION
        return self.val_fraction

    def checked_sizes(self, asked: Sizes, stored: Sizes) -> Sizes:
        """The checkpoint's sizes. Any other that was given under `model` is refused."""
        if self.revision < 2:
            return asked
        for name, value in vars(asked).items():
            given = f"model.{name}" in self.given_keys or value != getattr(type(asked), name)
            own = getattr(stored, name)
            require(
                not given or value == own, f"has {name} {own}, but model.{name} asks for {value}"
            )
        return stored

    def open_pairs(
        self, preprocess: Preprocess, history: Sequence[Stage], tokenizer: str | None = None
    ) -> tuple[PairSet, PairSet]:
        """The training and the held-out part of `data`, for a model with this history."""
        fraction, names_only = self.settle_split(history), self.revision < 2
        return open_pairs(self.data, preprocess, fraction, self.split_by, tokenizer, names_only)


class Validation(NamedTuple):
    """The result of one validation. The lowest `score` makes `best.pth`."""

    metrics: dict[str, float]
    score: float
    grid: Image.Image | None


class Tally:
    """Per-sample values, added up over micro-batches and then over processes."""

    def __init__(self) -> None:
        self.values: dict[str, list[Tensor]] = defaultdict(list)

    def add(self, **values: Tensor) -> None:
        for name, value in values.items():
            self.values[name].append(value.detach().float().flatten())

    def gather(self, world: World) -> "Totals":
        """Every process must call this, and each gets the same totals."""
        own = {name: [x for t in parts for x in t.tolist()] for name, parts in self.values.items()}
        totals = Totals(list)
        for share in world.gather(own):
            for name, values in share.items():
                totals[name] += values
        return totals


class Totals(defaultdict[str, list[float]]):
    """Each metric's values for all the samples of all processes."""

    def mean(self, name: str) -> float:
        values = self.get(name)
        return sum(values) / len(values) if values else math.nan

    def means(self) -> dict[str, float]:
        return {name: self.mean(name) for name in self}


class Trainer(ABC, Generic[Sample]):
    """A model, its data and its loss. A step depends only on the saved state and its batch."""

    train_set: Dataset[Sample]
    val_set: Dataset[Sample]
    optimizer: Optimizer
    kind: str  # the name by which a stored run knows its trainer
    trains_transformer = False
    best_by = "loss"  # the validation metric that decides `best.pth`
    higher_is_better = False
    why_empty = "none of its items could be read"

    def __init__(self, config: RunConfig, world: World) -> None:
        self.world, self.device = world, world.device
        self.micro_batch_size = config.micro_batch_size
        self.dtype = pick_dtype(config.dtype, world.device)
        self.identity: dict[str, str] = {}  # digests of what the settings name only by a path
        self.history: list[Stage] = []

    @abstractmethod
    def step(self, batch: list[Sample], step: int, lr: float) -> dict[str, float]:
        """Make update number `step`, counted from 1, and return its metrics, with `loss`."""

    @abstractmethod
    def measure(self, samples: Sequence[Sample]) -> dict[str, Tensor]:
        """Each held-out sample's metrics. The trainer's state does not change."""

    def sample_grid(self, samples: Sequence[Sample]) -> Image.Image | None:
        """A picture of what the model makes of `samples`."""
        return None

    @torch.no_grad()
    def validate(self, batches: Iterable[list[Sample]]) -> Validation:
        tally, grid = Tally(), None
        for samples in filter(None, batches):
            tally.add(**self.measure(samples))
            grid = grid or self.sample_grid(samples[:6])
        totals = tally.gather(self.world)
        score = totals.mean(self.best_by)
        return Validation(totals.means(), -score if self.higher_is_better else score, grid)

    @abstractmethod
    def export(self) -> dict[str, Any]:
        """The checkpoint sections that hold the model."""

    @abstractmethod
    def restore(self, checkpoint: dict[str, Any]) -> None:
        """Take the model back from the sections that `export` made."""

    def open_folder(self, folder: Path) -> None:
        """Write whatever else the run's checkpoints need, once the folder is the run's own."""
        return

    def batches(
        self, loader: Loader[Sample], config: RunConfig, first_step: int
    ) -> Iterator[list[Sample]]:
        """The training batches from the zero-based `first_step` on."""
        return loader.shuffled(config.batch_size, config.seed, first_step)

    def update_on_mean_loss(
        self,
        batch: list[Sample],
        losses: Callable[[Sequence[Sample]], dict[str, Tensor]],
        lr: float,
    ) -> dict[str, float]:
        """One update on the mean of `loss`, among the per-sample values that `losses` gives."""
        tally = Tally()

        def total(chunk: Sequence[Sample]) -> Tensor:
            tally.add(**(values := losses(chunk)))
            return values["loss"].sum()

        self.optimizer.accumulate(chunked(batch, self.micro_batch_size), total)
        totals = tally.gather(self.world)
        return totals.means() | {"grad_norm": self.optimizer.step(len(totals["loss"]), lr)}

    def state_dict(self) -> dict[str, Any]:
        """Everything besides the model that affects the next step."""
        return self.optimizer.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state)


def chunked(samples: Sequence[Sample], size: int) -> list[Sequence[Sample]]:
    """Split `samples` into runs of at most `size`."""
    return [samples[start : start + size] for start in range(0, len(samples), size)]
