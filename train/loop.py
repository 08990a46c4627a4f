"""The loop that every trainer runs in: resume, step, log, validate, save."""

import dataclasses
import json
import math
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import torch
from filelock import FileLock, Timeout
from tqdm import tqdm

from stylevar.train.run_folder import RunFolder, training_state
from stylevar.train.trainer import RunConfig, Trainer
from stylevar.utils.allocator import keep_freed_memory
from stylevar.utils.checkpoint import read_file, write_checkpoint
from stylevar.utils.data.history import record_stage
from stylevar.utils.data.index import index_images
from stylevar.utils.data.loader import Loader, Unreadable
from stylevar.utils.device import describe
from stylevar.utils.distributed import World, join_world
from stylevar.utils.errors import InputError, naming, require
from stylevar.utils.identity import digest
from stylevar.utils.images import save_image
from stylevar.utils.run_log import RunLog
from stylevar.utils.seeds import derive_seed

Config = TypeVar("Config", bound=RunConfig)
Trained = TypeVar("Trained", bound=Trainer[Any])

_MAX_FAILED_STEPS = 20
_BAR: dict[str, Any] = {
    "bar_format": "{l_bar}{bar}| step {n} of {total}, {remaining} left, {rate_fmt}{postfix}",
    "unit": "step",
    "mininterval": 1,
    "smoothing": 0,  # the mean of all steps, so that validations and saves count in the time left
}


def train(config: Config, make_trainer: Callable[[Config, World], Trained]) -> Trained:
    """Train to the last step, continuing whatever `config.out_dir` already holds."""
    with join_world(config.device) as world, ExitStack() as stack:
        require(config.batch_size >= world.size, "batch_size is below the number of processes")
        keep_freed_memory(all_of_it=world.device.type == "cpu")
        if stored := RunFolder(Path(config.out_dir), config.keep).stored_settings(config.resume):
            config.adopt(stored)
        torch.manual_seed(config.seed)
        trainer = make_trainer(config, world)
        run = Run(config, trainer, world)
        if world.is_main:
            stack.enter_context(_exclusive(run.folder.path))
        run.resume()
        if world.is_main:
            stack.enter_context(closing(run.open_log()))
        run.step_to_end(stack.enter_context(_stop_signals()))
    return trainer


class Run:
    """A trainer's progress through its steps."""

    def __init__(self, config: RunConfig, trainer: Trainer[Any], world: World) -> None:
        self.config, self.trainer, self.world = config, trainer, world
        names = trainer.train_set.names
        require(names, f"{', '.join(config.data)}: no items are left to train on")
        self.schedule_steps = math.ceil(config.epochs * len(names) / config.batch_size)
        self.last_step = config.max_steps or self.schedule_steps
        self.settings = self._identify_data() | _plain(config.comparable()) | trainer.identity
        self.settings["trainer"] = trainer.kind
        self.folder = RunFolder(Path(config.out_dir), config.keep)
        self.unreadable = Unreadable(len(names) + len(trainer.val_set.names), config.max_unreadable)
        self.train_loader, self.val_loader = (
            Loader(dataset, world, config.workers, self.unreadable)
            for dataset in (trainer.train_set, trainer.val_set)
        )
        self.log: RunLog | None = None
        self.step = self.saved_step = self.failed_in_a_row = self.failed_steps = 0
        self.best_score = math.inf

    def _identify_data(self) -> dict[str, Any]:
        """Add the training images to the model's history, and return what tells the data apart."""
        config, dataset = self.config, self.trainer.train_set
        found = index_images(dataset.files)
        by = (config.split_by or "content") if self.trainer.trains_transformer else "image"
        stage = record_stage(by, config.settle_split(), found)
        self.trainer.history.append(
            stage | {"split_by": config.split_by, "trainer": self.trainer.kind}
        )
        return {
            "training data": f"{len(dataset.names)} items, digest {derive_seed(*dataset.names):x}",
            # Runs of 0.2.0 stored only the first of these two.
            "training files": digest(found[path].identity.ends for path in dataset.files),
            "training bytes": digest(found[path].identity.own for path in dataset.files),
        }

    def resume(self) -> None:
        path = self.folder.resume_point(self.settings)
        if path is not None:
            state = training_state(path)
            with naming(path):
                kind = state["settings"]["trainer"]
                require(kind == self.settings["trainer"], f"was written by {kind}")
                self.trainer.restore(read_file(path))
            self.trainer.load_state_dict(state["trainer"])
            self.step = self.saved_step = state["step"]
            if self.folder.best.exists():
                self.best_score = state["best_score"]
            self.failed_steps = state.get("failed_steps", 0)
            if state["settings"].get("training files") == self.settings["training files"]:
                self.unreadable.lost = dict(state["unreadable"])
            self.world.say(f"Resuming {path} at step {self.step}")
        agreed = len(set(self.world.gather(self.step))) == 1
        require(agreed, f"{self.folder.path}: must be one folder that all machines share")

    def open_log(self) -> RunLog:
        self.folder.open(_plain(dataclasses.asdict(self.config)))
        self.trainer.open_folder(self.folder.path)
        self.log = RunLog(self.folder.path, self.step)
        return self.log

    def step_to_end(self, signals: list[int]) -> None:
        """Step until the end, or save and exit once any process has received a signal."""
        config, trainer = self.config, self.trainer
        self.world.say(
            f"Training on {len(trainer.train_set.names)} items with {len(trainer.val_set.names)} "
            f"held out, on {describe(trainer.device, trainer.dtype)}, to step {self.last_step}"
        )
        batches = trainer.batches(self.train_loader, config, self.step)
        hidden = not self.world.is_main
        with tqdm(total=self.last_step, initial=self.step, disable=hidden, **_BAR) as bar:
            while self.step < self.last_step:
                metrics = self._advance(next(batches))
                bar.set_postfix(loss=f"{metrics['loss']:.4f}", refresh=False)
                bar.update()
                stop = max(self.world.gather(max(signals, default=0)))
                due = self._due(config.save_every) or self._due(config.val_every)
                # While steps fail, saving would push the last good checkpoints out.
                if stop or (due and not self.failed_in_a_row) or self.step == self.last_step:
                    self._save()
                if stop:
                    self.world.say(f"Saved step {self.step}. Run the same command to continue.")
                    sys.exit(128 + stop)
        if self.log and self.log.rows:
            self.log.plot()
        if self.failed_steps:
            self.world.say(f"{self.failed_steps} of {self.step} steps made no update")
        require(
            2 * self.failed_steps <= self.step, "most steps made no update, so little was learned"
        )
        self.world.say(f"Finished at step {self.step}: {self.folder.latest}")

    def _advance(self, batch: list[Any]) -> dict[str, float]:
        lr = self.config.optim.learning_rate(self.step, self.schedule_steps)
        self.step += 1
        metrics = {"loss": math.nan} | self.trainer.step(batch, self.step, lr)
        metrics |= {"lr": lr, "unreadable": sum(self.unreadable.lost.values())}
        self._note_failure(metrics)
        if self._due(self.config.val_every) and self.trainer.val_set.names:
            metrics |= self._validate()
        if self.log:
            self.log.add(self.step, metrics)
        return metrics

    def _note_failure(self, metrics: dict[str, float]) -> None:
        """Report a step that made no update, and stop a run that has ceased to learn."""
        norm = metrics["grad_norm"]
        empty, learned = not math.isfinite(metrics["loss"]), self.failed_steps < self.step - 1
        if 0 < norm < math.inf or (norm == 0 and learned and not empty):
            self.failed_in_a_row = 0
            return
        if norm != 0:
            cause = "its gradient is not finite, so training may have diverged; lower optim.lr"
        else:
            cause = self.trainer.why_empty if empty else "its gradient is zero"
        self.failed_in_a_row, self.failed_steps = self.failed_in_a_row + 1, self.failed_steps + 1
        self.world.say(f"Step {self.step} made no update: {cause}")
        limit = _MAX_FAILED_STEPS if self.step < self.last_step else min(self.step, 3)
        require(self.failed_in_a_row < limit, f"no update in the last {limit} steps: {cause}")

    def _validate(self) -> dict[str, float]:
        batches = self.val_loader.fixed(self.config.micro_batch_size, self.config.val_items)
        metrics, score, grid = self.trainer.validate(batches)
        improved = score < self.best_score
        if improved:
            self.best_score = score
        if self.log:
            if improved:
                write_checkpoint(self.trainer.export(), self.folder.best)
            if grid:
                save_image(grid, self.folder.path / "samples" / f"step-{self.step:07d}.jpg")
            if self.log.rows and self.step < self.last_step:
                self.log.plot()
        return {f"val_{name}": value for name, value in metrics.items()}

    def _save(self) -> None:
        if self.world.is_main:
            state = {
                "step": self.step,
                "best_score": self.best_score,
                "settings": self.settings,
                "unreadable": self.unreadable.lost,
                "failed_steps": self.failed_steps,
                "trainer": self.trainer.state_dict(),
            }
            self.folder.save(self.trainer.export() | {"training": state}, self.saved_step)
        self.saved_step = self.step

    def _due(self, every: int) -> bool:
        return self.step % every == 0 or self.step == self.last_step


def _plain(settings: dict[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(settings))  # tuples become lists


@contextmanager
def _exclusive(folder: Path) -> Iterator[None]:
    """Keep a second run out of `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"{folder}: another run is writing there") from error
    with lock:
        yield


@contextmanager
def _stop_signals() -> Iterator[list[int]]:
    """Collect SIGTERM and Ctrl-C in a list, so that the step under way can end and be saved."""
    received: list[int] = []

    def receive(number: int, _frame: object) -> None:
        received.append(number)
        os.write(2, b"\nStopping: this step will be finished and saved first.\n")

    handlers = {n: signal.signal(n, receive) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
