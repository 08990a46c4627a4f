"""Making and scoring each row's picture for each item, with a cache of finished work."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from stylevar.eval.benchmarks import Benchmark, Item
from stylevar.eval.rows import Row
from stylevar.models.perceptual.measures import Measure
from stylevar.utils.device import device_name
from stylevar.utils.errors import InputError, require
from stylevar.utils.files import atomic_write, file_stamp
from stylevar.utils.images import open_image, save_image, to_image, to_tensor
from stylevar.utils.seeds import derive_seed

SECONDS = "seconds"


@dataclass
class Result:
    """One row's picture for one item, and its value for each measure's key."""

    benchmark: str
    item: Item
    method: str
    picture: Path
    values: dict[str, float]


@dataclass
class Scorer:
    """A cache entry's name is a digest of all that decides it, so no other run's can be read."""

    cache: Path
    measures: dict[str, Measure]  # by a key that also tells their weights and settings apart
    size: int
    bilinear: bool
    batch_size: int
    device: torch.device

    def score(self, benchmark: Benchmark, rows: Sequence[Row]) -> tuple[list[Result], list[str]]:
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
                for row in rows:
                    results += self._score_batch(benchmark.name, row, loaded)
                bar.update(len(items))
        require(results, f"{benchmark.name}: none of its items can be read")
        return results, skipped

    def _score_batch(
        self, benchmark: str, row: Row, loaded: dict[Item, dict[str, Tensor]]
    ) -> list[Result]:
        paths = {item: self._path(row, item) for item in loaded}
        entries = {item: self._picture(row, item, loaded[item], paths[item]) for item in loaded}
        todo = [item for item in loaded if self.measures.keys() - entries[item].keys()]
        if todo:
            # Scored from the saved 8-bit picture, exactly as another system's would be.
            pictures = torch.stack([to_tensor(open_image(paths[item])) for item in todo])
            for key, measure in self.measures.items():
                references = torch.stack([loaded[item][measure.against] for item in todo])
                values = measure(pictures.to(self.device), references.to(self.device))
                for item, value in zip(todo, values.tolist(), strict=True):
                    entries[item][key] = value
            for item in todo:
                _write_entry(paths[item], entries[item])
        reported = {key: measure.key for key, measure in self.measures.items()} | {SECONDS: SECONDS}
        return [
            Result(
                benchmark,
                item,
                row.label,
                paths[item],
                {name: entry[key] for key, name in reported.items() if key in entry},
            )
            for item, entry in entries.items()
        ]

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
