"""Content and style pairs, with or without targets, for both training stages and evaluation."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from stylevar.utils.data.archives import is_archive
from stylevar.utils.data.augment import Augment
from stylevar.utils.data.layouts import Triplet, find_triplets
from stylevar.utils.data.loader import SharedFileError
from stylevar.utils.data.splits import SplitBy, split_images, split_triplets
from stylevar.utils.data.token_cache import TokenCache
from stylevar.utils.decoding import open_image
from stylevar.utils.errors import InputError, require
from stylevar.utils.images import load_square
from stylevar.utils.listing import find_files


@dataclass
class Example:
    """One item. Images are (3, size, size); `seed` decides every draw that is made for it."""

    name: str
    seed: int
    content: Tensor
    style: Tensor
    target: Tensor | None = None
    target_tokens: Tensor | None = None  # cached, in place of `target`


@dataclass
class Batch:
    """Examples stacked on a device. Images are (B, 3, size, size)."""

    seeds: list[int]
    content: Tensor
    style: Tensor
    target: Tensor | None

    @classmethod
    def stack(cls, examples: Sequence[Example], device: torch.device) -> "Batch":
        targets = [example.target for example in examples if example.target is not None]
        return cls(
            seeds=[example.seed for example in examples],
            content=torch.stack([example.content for example in examples]).to(device),
            style=torch.stack([example.style for example in examples]).to(device),
            target=torch.stack(targets).to(device) if len(targets) == len(examples) else None,
        )

    def select(self, items: slice) -> "Batch":
        target = None if self.target is None else self.target[items]
        return Batch(self.seeds[items], self.content[items], self.style[items], target)


@dataclass
class Preprocess:
    """How a pair's files become tensors."""

    size: int
    content: Augment = field(default_factory=Augment)
    style: Augment = field(default_factory=Augment)

    def example(self, name: str, seed: int, content: Image.Image, style: Image.Image) -> Example:
        rng = random.Random(seed)
        return Example(
            name,
            seed,
            content=self.content.apply(content, self.size, rng),
            style=self.style.apply(style, self.size, rng),
        )


class TripletSet:
    """Pairs with targets. Each triplet comes with the token cache of its folder, if any."""

    def __init__(
        self, items: list[tuple[Triplet, TokenCache | None]], preprocess: Preprocess
    ) -> None:
        require(
            preprocess.content.crop == 1
            and not (preprocess.content.flip or preprocess.content.window),
            "content_augment may crop or flip only unpaired data: a target would no longer align",
        )
        self.items, self.preprocess = items, preprocess
        self.names = [triplet.name for triplet, _ in items]
        self.files = [path for t, _ in items for path in (t.content, t.style, t.target)]

    def load(self, index: int, seed: int) -> Example:
        triplet, cache = self.items[index]
        require(not triplet.problem, triplet.problem)
        content, style = open_image(triplet.content), open_image(triplet.style)
        example = self.preprocess.example(triplet.name, seed, content, style)
        example.target_tokens = cache.get(triplet) if cache else None
        if example.target_tokens is None:
            example.target = load_square(triplet.target, self.preprocess.size)
        return example


class UnpairedSet:
    """Each content image, with a style image that the seed picks."""

    def __init__(self, contents: list[Path], styles: list[Path], preprocess: Preprocess) -> None:
        self.contents, self.styles, self.preprocess = contents if styles else [], styles, preprocess
        self.names = [path.stem for path in self.contents]
        self.files = [*self.contents, *styles]

    def load(self, index: int, seed: int) -> Example:
        content, style = self.contents[index], self.styles[seed % len(self.styles)]
        photograph = open_image(content)
        try:
            painting = open_image(style)
        except InputError as error:
            raise SharedFileError(str(error), len(self.contents) / len(self.styles)) from error
        return self.preprocess.example(f"{content.name}&&{style.name}", seed, photograph, painting)


PairSet = TripletSet | UnpairedSet


def open_pairs(
    folders: Sequence[str | Path],
    preprocess: Preprocess,
    fraction: float,
    by: SplitBy | None = None,
    tokenizer: str | None = None,
    names_only: bool = False,
) -> tuple[PairSet, PairSet]:
    """The training and held-out parts of triplet data sets, or of a content and a style folder.

    Held-out items are never augmented. `tokenizer`, a fingerprint, turns on cached target tokens.
    """
    roots = [Path(folder) for folder in folders]
    found = [find_triplets(root) for root in roots]
    plain = Preprocess(preprocess.size)
    if len(roots) == 2 and not any(found):
        contents, styles = (split_images(root, fraction, names_only) for root in roots)
        return (
            UnpairedSet(contents.train, styles.train, preprocess),
            UnpairedSet(contents.held_out, styles.held_out, plain),
        )
    train: list[tuple[Triplet, TokenCache | None]] = []
    held_out: list[tuple[Triplet, TokenCache | None]] = []
    for root, triplets in zip(roots, found, strict=True):
        require_triplets(root, triplets)
        split = split_triplets(root, triplets, fraction, by, names_only)
        cache = TokenCache(root, tokenizer) if tokenizer else None
        train += [(triplet, cache) for triplet in split.train]
        held_out += [(triplet, None) for triplet in split.held_out]
    return TripletSet(train, preprocess), TripletSet(held_out, plain)


def require_triplets(root: Path, triplets: list[Triplet]) -> None:
    """Say what to do about a folder in which no triplets were found."""
    if not triplets:
        packed = any(map(is_archive, find_files(root)))
        require(not packed, f"{root}: holds archives; unpack them with `stylevar prepare`")
        raise InputError(
            f"{root}: holds no triplets in a known layout (see docs/data.md); unpaired images "
            "are given as exactly two folders, content and then style"
        )
