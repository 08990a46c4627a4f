"""`stylevar prepare`: unpack, check, shrink and tokenize a data set, once."""

import functools
import io
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from tqdm import tqdm

from stylevar.models.checkpoints.load import build_tokenizer, read_tokenizer
from stylevar.train.trainer import chunked
from stylevar.utils.checkpoint import fingerprint
from stylevar.utils.config import parse_config
from stylevar.utils.data import archives
from stylevar.utils.data.datasets import require_triplets
from stylevar.utils.data.layouts import Triplet, find_triplets
from stylevar.utils.data.token_cache import TokenCache
from stylevar.utils.device import pick_device, pick_dtype
from stylevar.utils.errors import InputError, first_line, require, require_positive
from stylevar.utils.files import atomic_write
from stylevar.utils.images import (
    IMAGE_SUFFIXES,
    find_files,
    find_images,
    load_square,
    open_image,
    squash,
)

_RECORDS = {".json", ".txt"}
_SHARD = 2048


@dataclass
class PrepareConfig:
    """Unpack and check a data set. Running the same command again continues."""

    data: str = ""
    """The download: a folder of archives, images or both. Nothing in it is changed."""
    out_dir: str | None = None
    """Where the usable copy goes. Without it, the files are only checked."""
    size: int | None = None
    """Squash the copy's images to this side, 256 for the released tokenizer."""
    vae_ckpt: str | None = None
    """Also store the targets' tokens for this VQ-VAE: vae, mini or a path."""
    workers: int = 8
    """Threads that decode images."""
    device: str = "auto"
    """For the tokens: auto, cpu, mps, cuda or cuda:N."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """For the tokens: the encoder's precision."""

    def __post_init__(self) -> None:
        require(self.data, "give the data set's folder with --data")
        require(self.out_dir or not (self.size or self.vae_ckpt), "give an --out_dir to write into")
        require_positive(self, "size", "workers")


class Copier:
    """Mirrors a data set's files, so that the copy has the same layout, names and split."""

    def __init__(self, out: Path, size: int | None, pool: ThreadPoolExecutor) -> None:
        self.out, self.size, self.pool = out, size, pool
        self.problems: list[str] = []

    def mirror(self, source: Path) -> None:
        settings = self.out / ".prepared" / "size"
        before = settings.read_text() if settings.exists() else str(self.size)
        require(before == str(self.size), f"{self.out}: was prepared with --size {before}")
        with atomic_write(settings) as file:
            file.write(str(self.size).encode())
        out = self.out.resolve()
        nested = out != source.resolve() and out.is_relative_to(source.resolve())
        paths = [p for p in find_files(source) if not (nested and p.resolve().is_relative_to(out))]
        for parts in archives.group_parts(list(filter(archives.is_archive, paths))):
            self._unpack(parts, parts[0].relative_to(source))
        self._copy(((path.relative_to(source), path.read_bytes) for path in paths), source)

    def _unpack(self, parts: list[Path], place: Path) -> None:
        done = self.out / ".prepared" / f"{place}.{sum(part.stat().st_size for part in parts)}"
        if done.exists():
            return
        # An archive without a top folder gets one of its own name.
        own = Path(place.name.partition(".")[0])
        files = (
            (place.parent / (name if len(name.parts) > 1 else own / name), read)
            for name, read in archives.members(parts)
        )
        try:
            self._copy(files, parts[0])
        except archives.DAMAGED as error:
            self.problems.append(f"{parts[0]}: truncated or damaged: {first_line(error)}")
        else:
            with atomic_write(done):
                pass

    def _copy(self, files: Iterable[tuple[Path, Callable[[], bytes]]], origin: Path) -> None:
        writing: deque[Future[None]] = deque()
        try:
            for place, read in tqdm(files, desc=origin.name, unit="file", delay=1):
                wanted = place.suffix.lower() in IMAGE_SUFFIXES | _RECORDS
                if wanted and not (self.out / place).exists():
                    writing.append(self.pool.submit(self._write, self.out / place, read()))
                if len(writing) > 64:  # bounds the bytes held in memory
                    writing.popleft().result()
        finally:
            for future in writing:
                future.result()

    def _write(self, path: Path, data: bytes) -> None:
        if self.size and path.suffix.lower() in IMAGE_SUFFIXES:
            # Lossless, under the old name: names link the items, and images are read by content.
            # An unreadable image is copied as it is, for the check to name.
            with suppress(InputError):
                image, buffer = squash(open_image(io.BytesIO(data)), self.size), io.BytesIO()
                image.save(buffer, "PNG", compress_level=1)
                data = buffer.getvalue()
        with atomic_write(path) as file:
            file.write(data)


def check(root: Path, pool: ThreadPoolExecutor) -> tuple[list[Triplet], list[str]]:
    """Decode every image once. Returns the readable triplets and all that is wrong."""
    triplets = find_triplets(root)
    whole = [triplet for triplet in triplets if not triplet.problem]
    paths = sorted({p for t in whole for p in (t.content, t.style, t.target)}) or find_images(root)
    if not paths:
        require_triplets(root, triplets)
    causes = tqdm(pool.map(_problem, paths), "checking", len(paths), unit="image", delay=1)
    bad = {path: cause for path, cause in zip(paths, causes, strict=True) if cause}
    good = [t for t in whole if bad.keys().isdisjoint((t.content, t.style, t.target))]
    counts = f"{len(good)} of {len(triplets)} triplets" if triplets else "no triplets"
    print(f"{root}: {counts} and {len(paths) - len(bad)} of {len(paths)} images are readable")
    return good, [triplet.problem for triplet in triplets if triplet.problem] + list(bad.values())


def _problem(path: Path) -> str:
    try:
        open_image(path)
    except InputError as error:
        return str(error)
    return ""


def cache_tokens(
    root: Path, triplets: list[Triplet], config: PrepareConfig, pool: ThreadPoolExecutor
) -> None:
    assert config.vae_ckpt is not None
    stored, device = read_tokenizer(config.vae_ckpt), pick_device(config.device)
    tokenizer = build_tokenizer(stored, device, pick_dtype(config.dtype, device))
    cache = TokenCache(root, fingerprint(stored.weights))
    missing = [triplet for triplet in triplets if cache.get(triplet) is None]
    load = functools.partial(load_square, size=stored.config.image_size)
    with tqdm(desc="tokens", total=len(missing), unit="image") as bar:
        for shard in chunked(missing, _SHARD):
            tokens = []
            for batch in chunked(shard, 32):
                images = torch.stack(list(pool.map(load, [triplet.target for triplet in batch])))
                tokens.append(tokenizer.tokenize(images.to(device)).tokens)
                bar.update(len(batch))
            cache.add(shard, torch.cat(tokens))


def main(argv: list[str]) -> None:
    config = parse_config(PrepareConfig, argv, "stylevar prepare")
    source, root = Path(config.data), Path(config.out_dir or config.data)
    require(source.is_dir(), f"{source}: no such folder")
    with ThreadPoolExecutor(config.workers) as pool:
        copier = Copier(root, config.size, pool)
        if config.out_dir:
            copier.mirror(source)
        triplets, problems = check(root, pool)
        for problem in problems:
            print(f"unreadable: {problem}")
        if config.vae_ckpt:
            require(triplets, f"{root}: has no targets to tokenize")
            cache_tokens(root, triplets, config, pool)
    require(not copier.problems, "; ".join(copier.problems))
