"""`stylevar prepare`: unpack, check, shrink and tokenize a data set, once."""

import functools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch
from tqdm import tqdm

from stylevar.models.checkpoints.load import build_tokenizer, read_tokenizer
from stylevar.train.trainer import chunked
from stylevar.utils.checkpoint import fingerprint
from stylevar.utils.config import Hardware, parse_config
from stylevar.utils.data.datasets import require_triplets
from stylevar.utils.data.layouts import Triplet, find_triplets
from stylevar.utils.data.mirror import Mirror, Removed
from stylevar.utils.data.token_cache import TokenCache
from stylevar.utils.decoding import open_image
from stylevar.utils.device import describe, pick_device
from stylevar.utils.errors import InputError, require, require_positive
from stylevar.utils.images import load_square
from stylevar.utils.listing import find_images

_SHARD = 2048


@dataclass
class PrepareConfig(Hardware):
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
    removed: Removed = "refuse"
    """What becomes of the copies of files and archives that --data no longer has."""

    def __post_init__(self) -> None:
        require(self.data, "give the data set's folder with --data")
        require(self.out_dir or not (self.size or self.vae_ckpt), "give an --out_dir to write into")
        require_positive(self, "size", "workers")
        require(
            self.dtype != "bfloat16", "tokens are always computed in float32; leave out --dtype"
        )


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
    stored, device = read_tokenizer(config.vae_ckpt)[0], pick_device(config.device)
    tokenizer = build_tokenizer(stored, device, torch.float32)
    print(f"Tokenizing on {describe(device, torch.float32)}")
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
        mirror = Mirror(source, root, config.size, pool)
        damaged = mirror.update(config.removed) if config.out_dir else []
        triplets, problems = check(root, pool)
        for problem in problems:
            print(f"unreadable: {problem}")
        if config.vae_ckpt:
            require(triplets, f"{root}: has no targets to tokenize")
            cache_tokens(root, triplets, config, pool)
    require(not damaged, "; ".join(damaged))
