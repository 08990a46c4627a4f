"""Which items a method is scored on."""

import itertools
import math
import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Literal, TypeVar

from stylevar.eval.held_out import SeenBy
from stylevar.eval.items import Item
from stylevar.utils.data.datasets import require_triplets
from stylevar.utils.data.layouts import find_triplets
from stylevar.utils.data.splits import USUAL_FRACTION, SplitBy, split_images, split_triplets
from stylevar.utils.errors import InputError, require
from stylevar.utils.seeds import derive_seed

T = TypeVar("T")

_USUAL_PLACES = {
    "omnistyle_root": "omnistyle-150k",
    "imagepulse_root": "imagepulse",
    "coco_root": "coco2017",
    "wikiart_root": "wikiart",
}


@dataclass
class Benchmark:
    name: str
    items: list[Item] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def paired(self) -> bool:
        return self.items[0].target is not None


@dataclass
class BenchmarkConfig:
    """The data sets and how items are drawn from them."""

    omnistyle_root: str | None = None
    """OmniStyle-150K."""
    imagepulse_root: str | None = None
    """ImagePulse-StyleTransfer."""
    coco_root: str | None = None
    """COCO, or any folder of content images of which a share is held out."""
    wikiart_root: str | None = None
    """WikiArt, or any such folder of style images to pair with them."""
    content: str | None = None
    """A folder whose every image is paired with every image of --style, with no split."""
    style: str | None = None
    """That folder of styles."""
    data_dir: str = "data"
    """Where to look for the data sets if no folder is given."""
    protocol: Literal["held_out", "paper"] = "held_out"
    """`paper` draws from whole folders, training items too, and resizes and pads as it does."""
    num: int | None = None
    """Items per data set. Unset: 200, or 50 in the paper's protocol, or all for --content."""
    seed: int = 42
    """Decides the methods' draws and, in the paper's protocol, the items."""
    val_fraction: float = USUAL_FRACTION
    """The share that is held out."""
    split_by: SplitBy | None = None
    """As in training. Unless it is `item`, no item's content image may have been trained on."""

    @property
    def count(self) -> int:
        return self.num or (50 if self.protocol == "paper" else 200)


def find_roots(config: BenchmarkConfig) -> dict[str, Path]:
    """The roots that were given, which must exist, or else those found under `data_dir`."""
    flags = (*_USUAL_PLACES, "content", "style")
    given = {name: Path(root) for name in flags if (root := getattr(config, name))}
    for name, root in given.items():
        require(root.is_dir(), f"{root}: no such folder (--{name})")
    for first, second in (("coco_root", "wikiart_root"), ("content", "style")):
        require((first in given) == (second in given), f"give --{first} and --{second} together")
    if given:
        return given
    halves = {"coco_root", "wikiart_root"}
    present = {path.name.lower(): path for path in Path(config.data_dir).glob("*/")}
    found = {name: present[place] for name, place in _USUAL_PLACES.items() if place in present}
    if "coco_root" in found and (train := found["coco_root"] / "images/train2017").is_dir():
        found["coco_root"] = train
    if not halves <= found.keys():
        found = {name: root for name, root in found.items() if name not in halves}
    for name, root in found.items():
        print(f"Using {root} as --{name}")
    return found


def load_benchmarks(
    roots: dict[str, Path], config: BenchmarkConfig, seen: SeenBy | None = None
) -> list[Benchmark]:
    """The same items in the same order for every method, less those that one has `seen`."""
    seen = SeenBy() if seen is None or config.protocol == "paper" else seen
    benchmarks = [
        _triplets(Benchmark(name), roots[key], config, seen)
        for key, name in (("omnistyle_root", "OmniStyle"), ("imagepulse_root", "ImagePulse"))
        if key in roots
    ]
    if "coco_root" in roots:
        benchmarks.append(_held_out_pairs(roots["coco_root"], roots["wikiart_root"], config, seen))
    if "content" in roots:
        benchmarks.append(_grid(roots["content"], roots["style"], config.num, seen))
    for benchmark in benchmarks:
        require(benchmark.items, f"{benchmark.name}: no item is held out; raise --val_fraction")
    return benchmarks


def _triplets(benchmark: Benchmark, root: Path, config: BenchmarkConfig, seen: SeenBy) -> Benchmark:
    triplets = find_triplets(root)
    require_triplets(root, triplets)
    if config.protocol == "paper":
        triplets = random.Random(config.seed).sample(triplets, min(config.count, len(triplets)))
    else:
        held_out = split_triplets(root, triplets, config.val_fraction, config.split_by).held_out
        role = "target" if config.split_by == "item" else "content"
        ordered = sorted(held_out, key=lambda triplet: derive_seed(triplet.name))
        triplets = _unseen(benchmark, ordered, attrgetter(role), seen, config.count)
        _note_namesakes(benchmark, sum(seen.name(triplet.name) for triplet in triplets))
    benchmark.items = [
        Item(t.name, t.content, t.style, t.target, Path(t.name).parent.parts) for t in triplets
    ]
    return benchmark


def _held_out_pairs(
    contents: Path, styles: Path, config: BenchmarkConfig, seen: SeenBy
) -> Benchmark:
    usual = "coco" in str(contents).lower() and "wikiart" in str(styles).lower()
    benchmark = Benchmark("COCO+WikiArt" if usual else _joined_name(contents, styles))
    paper, rng, sides = config.protocol == "paper", random.Random(config.seed), []
    for root in (contents, styles):
        paths = split_images(root, 1 if paper else config.val_fraction).held_out
        unique = {path.name: path for path in paths}
        names = (
            rng.sample(sorted(unique), len(unique)) if paper else sorted(unique, key=derive_seed)
        )
        kept = _unseen(benchmark, [unique[name] for name in names], Path, seen, config.count)
        sides.append([(Path(path.name), path) for path in kept])
    _note_namesakes(benchmark, sum(seen.name(path.stem) for _, path in sides[0]))
    benchmark.items = _pair_up(sides[0], sides[1], config.count)
    return benchmark


def _grid(contents: Path, styles: Path, count: int | None, seen: SeenBy) -> Benchmark:
    benchmark, sides = Benchmark(_joined_name(contents, styles)), []
    for root in (contents, styles):
        paths = split_images(root, 1).held_out
        sides.append([(path.relative_to(root), path) for path in paths])
    benchmark.items = _pair_up(sides[0], sides[1], count or len(sides[0]) * len(sides[1]))
    benchmark.notes.append("Its folders are scored with no split.")
    if trained_on := sum(seen.image(path) for side in sides for _, path in side):
        benchmark.notes.append(f"A method was trained on {trained_on} of their images.")
    return benchmark


def _pair_up(
    contents: list[tuple[Path, Path]], styles: list[tuple[Path, Path]], count: int
) -> list[Item]:
    """Distinct pairs, which reuse an image only once all of its kind have been used.

    Each image comes as its place within its folder, and its path.
    """
    items = []
    for index in range(min(count, len(contents) * len(styles))):
        # Walking both lists together repeats after their least common multiple; then shift one.
        lap = index // math.lcm(len(contents), len(styles))
        content, style = contents[index % len(contents)], styles[(index + lap) % len(styles)]
        name = "&&".join("-".join(place.parts) for place, _ in (content, style))
        items.append(Item(name, content[1], style[1], folder=content[0].parent.parts))
    return items


def _unseen(
    benchmark: Benchmark,
    candidates: Iterable[T],
    image: Callable[[T], Path],
    seen: SeenBy,
    count: int,
) -> list[T]:
    """The first `count` candidates that no method was trained on."""
    kept, images = list[T](), list[Path]()
    for candidate in itertools.takewhile(lambda _: len(kept) < count, candidates):
        if seen.image(path := image(candidate)):
            images.append(path)
        else:
            kept.append(candidate)
    if images:
        if not kept:
            raise InputError(f"{benchmark.name}: {seen.advice(images)}")
        benchmark.notes.append(
            f"{len(images)} more were left out, as a method was trained on them."
        )
    return kept


def _note_namesakes(benchmark: Benchmark, count: int) -> None:
    if count:
        benchmark.notes.append(
            f"{count} have the names of training items but other files; if they are re-saved "
            "copies of those, they are not held out."
        )


def _joined_name(contents: Path, styles: Path) -> str:
    return f"{contents.resolve().name}+{styles.resolve().name}"
