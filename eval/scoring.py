"""Making and scoring each row's picture for each item, with a cache of finished work."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from stylevar.eval.benchmarks import Benchmark, Item
from stylevar.eval.rows import Row
from stylevar.models.perceptual.measures import Measure
from stylevar.utils.data.datasets import Batch, Example
from stylevar.utils.decoding import open_image
from stylevar.utils.device import device_name
from stylevar.utils.errors import InputError, require
from stylevar.utils.files import atomic_write, file_stamp
from stylevar.utils.images import save_image, to_image, to_tensor
from stylevar.utils.seeds import derive_seed

SECONDS = "seconds"


@dataclass
class Result:
    """One row's picture for one item, and its value for each measure's key."""

    benchmark: str
    item: Item
    method: str
    picture: Path
    values: dict[str, Any]  # a number, or a list for a measure of the whole set
    run: int  # tells rows with the same label apart


@dataclass
class Scorer:
    """A cache entry's name is a digest of all that decides it, so no other run's can be read."""

    cache: Path
    size: int
    bilinear: bool
    batch_size: int
    device: torch.device

    def score(
        self, benchmark: Benchmark, rows: Sequence[Row], measures: list[Measure]
    ) -> tuple[list[Result], list[str]]:
        """The results, and why any items were left out, which they are for every row."""
        results, skipped = [], []
        with tqdm(desc=benchmark.name, total=len(benchmark.items), unit="item") as bar:
            for start in range(0, len(benchmark.items), self.batch_size):
                items, loaded = benchmark.items[start : start + self.batch_size], {}
                for item in items:
                    try:
                        loaded[item] = item.load(self.size, self.bilinear)
                    except InputError as error:
                        skipped.append(str(error))
                        bar.write(f"skipping {error}")
                for run, row in enumerate(rows):
                    results += self._score_batch(benchmark, row, run, loaded, measures)
                bar.update(len(items))
        require(results, f"{benchmark.name}: none of its items can be read")
        return results, skipped

    def _score_batch(
        self,
        benchmark: Benchmark,
        row: Row,
        run: int,
        loaded: dict[Item, dict[str, Tensor]],
        measures: list[Measure],
    ) -> list[Result]:
        paths = {item: self._path(row, item) for item in loaded}
        entries = {item: self._picture(row, item, loaded[item], paths[item]) for item in loaded}
        by_key = {f"{measure.name} {measure.setup}": measure for measure in measures}
        if todo := [item for item in loaded if by_key.keys() - entries[item].keys()]:
            # Scored from the saved 8-bit picture, exactly as another system's would be.
            pictures = torch.stack([to_tensor(open_image(paths[item])) for item in todo])
            examples = [Example(item.name, 0, **loaded[item]) for item in todo]
            batch, pictures = Batch.stack(examples, self.device), pictures.to(self.device)
            for key, measure in by_key.items():
                if any(key not in entries[item] for item in todo):
                    for item, value in zip(todo, measure(pictures, batch).tolist(), strict=True):
                        entries[item][key] = value
            for item in todo:
                _write_entry(paths[item], entries[item])
        reported = {key: measure.key for key, measure in by_key.items()} | {SECONDS: SECONDS}
        results = []
        for item, entry in entries.items():
            values = {name: entry[key] for key, name in reported.items() if key in entry}
            results.append(Result(benchmark.name, item, row.label, paths[item], values, run))
        return results

    def _picture(
        self, row: Row, item: Item, images: dict[str, Tensor], path: Path
    ) -> dict[str, float]:
        """Make the picture at `path` unless it is finished, and return what is known of it."""
        if path.exists() and path.with_suffix(".json").exists():
            return json.loads(path.with_suffix(".json").read_bytes())
        picture, seconds = row.output(item, images)
        save_image(to_image(picture), path)
        entry = {} if seconds is None else {SECONDS: seconds}
        _write_entry(path, entry)
        return entry

    def _path(self, row: Row, item: Item) -> Path:
        files = [file_stamp(path) for path in (item.content, item.style, item.target) if path]
        setup = (self.size, self.bilinear, device_name(self.device))
        digest = derive_seed(row.identity, row.stamp(item), item.name, files, setup)
        return self.cache / f"{digest:016x}.png"


def _write_entry(picture: Path, entry: dict[str, float]) -> None:
    with atomic_write(picture.with_suffix(".json")) as file:
        file.write(json.dumps(entry).encode())
