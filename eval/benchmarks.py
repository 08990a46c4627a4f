"""Which items a method is scored on."""

import math
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from PIL import Image
from torch import Tensor

from stylevar.utils.data.datasets import require_triplets
from stylevar.utils.data.layouts import find_triplets
from stylevar.utils.data.splits import SplitBy, split_images, split_triplets
from stylevar.utils.errors import require
from stylevar.utils.images import flatten, open_image, to_tensor
from stylevar.utils.seeds import derive_seed

_USUAL_PLACES = {
    "omnistyle_root": "omnistyle-150k",
    "imagepulse_root": "imagepulse",
    "coco_root": "coco2017",
    "wikiart_root": "wikiart",
}


@dataclass(frozen=True)
class Item:
    name: str
    content: Path
    style: Path
    target: Path | None = None

    def load(self, size: int, bilinear: bool) -> dict[str, Tensor]:
        """Each role's image, (3, size, size). The content stands in for a missing target."""
        resampling = Image.Resampling.BILINEAR if bilinear else Image.Resampling.LANCZOS
        roles = {"content": self.content, "style": self.style, "target": self.target}
        images = {
            role: to_tensor(flatten(open_image(path)).resize((size, size), resampling))
            for role, path in roles.items()
            if path
        }
        return {"target": images["content"]} | images


@dataclass
class Benchmark:
    name: str
    items: list[Item]


@dataclass
class BenchmarkConfig:
    """The data sets and how items are drawn from them."""

    omnistyle_root: str | None = None
    """OmniStyle-150K."""
    imagepulse_root: str | None = None
    """ImagePulse-StyleTransfer."""
    coco_root: str | None = None
    """COCO, or any folder of content images."""
    wikiart_root: str | None = None
    """WikiArt, or any folder of style images to pair with them."""
    data_dir: str = "data"
    """Where to look for the data sets if no root is given."""
    protocol: Literal["held_out", "paper"] = "held_out"
    """`paper` draws from whole folders, training items too, and resizes and pads as it does."""
    num: int | None = None
    """Items per data set. Unset: 200, or 50 in the paper's protocol."""
    seed: int = 42
    """Decides the methods' draws and, in the paper's protocol, the items."""
    val_fraction: float = 0.05
    """The share that is held out. At most what training held out."""
    split_by: SplitBy = "item"
    """As in training."""

    @property
    def count(self) -> int:
        return self.num or (50 if self.protocol == "paper" else 200)


def find_roots(config: BenchmarkConfig) -> dict[str, Path]:
    """The roots that were given, which must exist, or else those found under `data_dir`."""
    given = {name: Path(root) for name in _USUAL_PLACES if (root := getattr(config, name))}
    for name, root in given.items():
        require(root.is_dir(), f"{root}: no such folder (--{name})")
    halves = {"coco_root", "wikiart_root"}
    require(len(halves & given.keys()) != 1, "give --coco_root and --wikiart_root together")
    if given:
        return given
    present = {path.name.lower(): path for path in Path(config.data_dir).glob("*/")}
    found = {name: present[place] for name, place in _USUAL_PLACES.items() if place in present}
    if "coco_root" in found and (train := found["coco_root"] / "images/train2017").is_dir():
        found["coco_root"] = train
    if not halves <= found.keys():
        found = {name: root for name, root in found.items() if name not in halves}
    for name, root in found.items():
        print(f"Using {root} as --{name}")
    return found


def load_benchmarks(roots: dict[str, Path], config: BenchmarkConfig) -> list[Benchmark]:
    """The same items in the same order for every method."""
    benchmarks = [
        Benchmark(name, _triplets(roots[key], config))
        for key, name in (("omnistyle_root", "OmniStyle"), ("imagepulse_root", "ImagePulse"))
        if key in roots
    ]
    if "coco_root" in roots:
        contents, styles = roots["coco_root"], roots["wikiart_root"]
        usual = "coco" in str(contents).lower() and "wikiart" in str(styles).lower()
        name = "COCO+WikiArt" if usual else f"{contents.resolve().name}+{styles.resolve().name}"
        benchmarks.append(Benchmark(name, _pairs(contents, styles, config)))
    for benchmark in benchmarks:
        require(benchmark.items, f"{benchmark.name}: no item is held out; it has too few")
    return benchmarks


def _triplets(root: Path, config: BenchmarkConfig) -> list[Item]:
    triplets = find_triplets(root)
    require_triplets(root, triplets)
    if config.protocol == "paper":
        triplets = random.Random(config.seed).sample(triplets, min(config.count, len(triplets)))
    else:
        held_out = split_triplets(root, triplets, config.val_fraction, config.split_by).held_out
        triplets = sorted(held_out, key=lambda triplet: derive_seed(triplet.name))[: config.count]
    return [Item(t.name, t.content, t.style, t.target) for t in triplets]


def _pairs(content_root: Path, style_root: Path, config: BenchmarkConfig) -> list[Item]:
    """Distinct pairs, which reuse an image only once all of its kind have been used."""
    paper, rng = config.protocol == "paper", random.Random(config.seed)
    sides = []
    for root in (content_root, style_root):
        paths = split_images(root, 1 if paper else config.val_fraction).held_out
        unique = {path.name: path for path in paths}
        names = (
            rng.sample(sorted(unique), len(unique)) if paper else sorted(unique, key=derive_seed)
        )
        sides.append([unique[name] for name in names])
    contents, styles = sides
    items = []
    for index in range(min(config.count, len(contents) * len(styles))):
        # Walking both lists together repeats after their least common multiple; then shift one.
        lap = index // math.lcm(len(contents), len(styles))
        content, style = contents[index % len(contents)], styles[(index + lap) % len(styles)]
        items.append(Item(f"{content.name}&&{style.name}", content, style))
    return items
