"""Making and scoring each row's picture for each item, with a cache of finished work."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from stylevar.eval.benchmarks import Benchmark
from stylevar.eval.items import Files, Item, Read
from stylevar.eval.rows import Row
from stylevar.models.perceptual.measure import Measure
from stylevar.utils.data.datasets import Batch, Example
from stylevar.utils.device import device_name
from stylevar.utils.errors import InputError, require
from stylevar.utils.files import write_text
from stylevar.utils.identity import identify
from stylevar.utils.images import save_image, to_image, to_tensor
from stylevar.utils.seeds import derive_seed

SECONDS = "seconds"


@dataclass
class Result:
    """One row's picture for one item, and its value for each measure's key."""

    benchmark: str
    item: Item
    origins: tuple[str, str]  # of its content and its style, which other items may share
    method: str
    picture: Path
    values: dict[str, Any]  # a number, or a list for a measure of the whole set
    run: int  # tells rows with the same label apart


class _Cached(NamedTuple):
    path: Path
    pixels: Tensor  # as saved in 8 bits, exactly as another system's would be
    values: dict[str, Any]  # its seconds, its file's digest, and each measure's value so far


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
                items, read = benchmark.items[start : start + self.batch_size], []
                for item in items:
                    try:
                        read.append(item.read(self.bilinear))
                    except InputError as error:
                        skipped.append(str(error))
                        bar.write(f"skipping {error}")
                examples = [Example(files.item.name, 0, **files.at(self.size)) for files in read]
                for run, row in enumerate(rows):
                    pictures = [self._picture(row, files) for files in read]
                    scored = zip(
                        read, pictures, self._values(pictures, examples, measures), strict=True
                    )
                    for files, picture, values in scored:
                        origins = (files.origin("content"), files.origin("style"))
                        about = (benchmark.name, files.item, origins, row.label)
                        results.append(Result(*about, picture.path, values, run))
                bar.update(len(items))
        require(results, f"{benchmark.name}: none of its items can be read")
        return results, skipped

    def _values(
        self, pictures: list[_Cached], examples: list[Example], measures: list[Measure]
    ) -> list[dict[str, Any]]:
        """Each picture's values. Only those that the cache lacks are computed."""
        by_key = {f"{measure.name} {measure.setup}": measure for measure in measures}
        if todo := [i for i, own in enumerate(pictures) if by_key.keys() - own.values.keys()]:
            pixels = torch.stack([pictures[i].pixels for i in todo]).to(self.device)
            batch = Batch.stack([examples[i] for i in todo], self.device)
            for key, measure in by_key.items():
                if any(key not in pictures[i].values for i in todo):
                    for i, value in zip(todo, measure(pixels, batch).tolist(), strict=True):
                        pictures[i].values[key] = value
            for i in todo:
                _write_values(pictures[i])
        names = {key: measure.key for key, measure in by_key.items()} | {SECONDS: SECONDS}
        return [{names[k]: own.values[k] for k in names if k in own.values} for own in pictures]

    def _picture(self, row: Row, files: Files) -> _Cached:
        """Make the row's picture for the item, unless the cache holds it unchanged."""
        stamp, make = row.plan(files, self.size)
        inputs = [read.identity.own for read in files.by_role.values()]
        setup = (self.size, self.bilinear, device_name(self.device))
        name = derive_seed(row.identity, stamp, files.item.name, inputs, setup)
        path = self.cache / f"{name:016x}.png"
        with suppress(OSError, ValueError):
            image, identity = Read.of(path)
            values = json.loads(path.with_suffix(".json").read_bytes())
            if values.get("picture") == identity.own:
                return _Cached(path, to_tensor(image), values)
        picture, seconds = make()
        require(picture.isfinite().all(), f"{row.label}: painted NaN for {files.item.name}")
        save_image(image := to_image(picture), path)
        values = {"picture": identify(path).own} | ({} if seconds is None else {SECONDS: seconds})
        _write_values(cached := _Cached(path, to_tensor(image), values))
        return cached


def _write_values(picture: _Cached) -> None:
    write_text(picture.path.with_suffix(".json"), json.dumps(picture.values))
