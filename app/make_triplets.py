"""`stylevar make-triplets`: paint targets with any method, and lay them out as OmniStyle is."""

import dataclasses
import itertools
import json
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from PIL import Image
from tqdm import tqdm

from stylevar.jobs import Job
from stylevar.models.methods.load import note_unused_options
from stylevar.models.options import Controls, ModelOptions, check_method
from stylevar.settings import Settings
from stylevar.stylizer import Stylizer
from stylevar.utils.config import parse_config
from stylevar.utils.data.augment import Augment
from stylevar.utils.data.index import index_images
from stylevar.utils.data.splits import LIST_FILES, split_images
from stylevar.utils.decoding import open_image
from stylevar.utils.errors import notice, require, require_between, require_positive
from stylevar.utils.files import atomic_write, write_text
from stylevar.utils.identity import Identity, digest
from stylevar.utils.images import squash, to_image
from stylevar.utils.listing import is_visible, short_stem
from stylevar.utils.seeds import derive_seed

_RECIPE = "recipe.json"
_FREE_SETTINGS = ("content", "style", "out_dir", "num", "ckpt", "vae_ckpt", "device", "compile")


@dataclass
class TripletsConfig(ModelOptions, Controls):
    """Paint a data set for `sft`, `grpo` and `eval`. Running it again continues, or adds more."""

    content: str = ""
    """A folder of photographs."""
    style: str = ""
    """A folder of style images."""
    out_dir: str = ""
    """The data set's folder."""
    num: int = 1000
    """Triplets to make, the held-out ones included."""
    method: str = "stylevar"
    """The teacher: any method of `stylize`, or your module:name."""
    ckpt: str | None = None
    """The teacher's checkpoint or decoder."""
    size: int | None = None
    """The side at which a baseline and the upscaler paint. Unset: their usual ones."""
    image_size: int = 256
    """The side of the images that are written."""
    val_fraction: float = 0.05
    """Share of the photographs, and of the styles, that are paired only with each other."""
    content_augment: Augment = field(default_factory=Augment)
    style_augment: Augment = field(default_factory=Augment)
    reuse: int = 4
    """Images are taken this many photographs and styles at a time, and paired in every way."""
    max_contents: int | None = None
    """Make the training triplets from no more than this many photographs."""
    seed: int = 0
    """Decides the pairs, the changes to the images and the teacher's draws."""

    def __post_init__(self) -> None:
        ModelOptions.__post_init__(self)
        Controls.__post_init__(self)
        given = self.content and self.style and self.out_dir
        require(given, "give --content, --style and --out_dir")
        check_method(self.method)
        require_positive(self, "num", "reuse", "max_contents")
        require_between(self, 16, 4096, "image_size")
        require_between(self, 0, 1, "val_fraction")


class View(NamedTuple):
    """A source image, or one random change of it, and the name of its file in the data set."""

    name: str
    source: Path
    origin: Identity


class Block(NamedTuple):
    """Pairs that share a few images, which then need encoding only once."""

    held_out: bool
    pairs: list[tuple[View, View]]


def main(argv: list[str]) -> None:
    config = parse_config(TripletsConfig, argv, "stylevar make-triplets")
    out, folders = Path(config.out_dir), [Path(config.content), Path(config.style)]
    for folder in folders:
        inside = out.resolve().is_relative_to(folder.resolve())
        require(not inside, f"{out}: lies inside {folder}; name another --out_dir")
    note_unused_options([config.method], dataclasses.replace(config, size=None))
    contents, styles = (_sources(folder, config.val_fraction) for folder in folders)
    contents[0] = contents[0][: config.max_contents]
    blocks = list(_plan(config, contents, styles))
    count = sum(len(block.pairs) for block in blocks)
    require(
        count == config.num,
        f"the folders give only {count} different pairs; lower --num, or add --content_augment",
    )
    teacher = Stylizer.load(config.method, config.ckpt, config, config.size, identified=True)
    settings = Settings(**{f.name: getattr(config, f.name) for f in dataclasses.fields(Controls)})
    _claim(out, config, teacher, [*contents, *styles])
    _write_records(out, config, blocks)
    print(f"Painting with {teacher.summary(settings)}")
    missing = [[pair for pair in b.pairs if not _target(out, *pair).exists()] for b in blocks]
    done = count - sum(map(len, missing))
    with tqdm(total=count, initial=done, unit="triplet", mininterval=1) as bar:
        for pairs in filter(None, missing):
            _paint(pairs, teacher, settings, config)
            bar.update(len(pairs))
    held_out = sum(len(block.pairs) for block in blocks if block.held_out)
    print(f"{out} holds {count} triplets, of which {held_out} are held out")


def _sources(folder: Path, fraction: float) -> list[list[View]]:
    """The readable images for training, and the held-out ones, each in an order of no meaning."""
    split = split_images(folder, fraction)
    entries = index_images(itertools.chain(*split))
    if unreadable := [str(path) for path, entry in entries.items() if not entry.thumbnail]:
        notice(f"passing over {len(unreadable)} images that cannot be read: {unreadable[0]}")
    views = (
        (View(short_stem(p).replace("&", "+"), p, entries[p].identity) for p in paths)
        for paths in split
    )
    return [
        sorted((v for v in side if entries[v.source].thumbnail), key=lambda v: v.origin.own)
        for side in views
    ]


def _plan(
    config: TripletsConfig, contents: list[list[View]], styles: list[list[View]]
) -> Iterator[Block]:
    """Blocks of `num` pairs in all. A larger `num` gives the same ones, and then more."""
    sides = [_blocks(config, contents[held], styles[held], bool(held)) for held in (0, 1)]
    if config.val_fraction and not (contents[1] and styles[1]):
        notice("no photograph or no style is held out, so no triplet is; raise --val_fraction")
    counts = [0, 0]
    while (total := sum(counts)) < config.num:
        due = int(counts[1] < config.val_fraction * total)
        if (block := next(sides[due], None) or next(sides[1 - due], None)) is None:
            return
        counts[block.held_out] += len(pairs := block.pairs[: config.num - total])
        yield Block(block.held_out, pairs)


def _blocks(
    config: TripletsConfig, contents: list[View], styles: list[View], held_out: bool
) -> Iterator[Block]:
    """Different pairs, until there are no more. With augmentation there always are."""
    roles = {"content": contents, "style": styles}
    views = [_views(config, role, sources, held_out) for role, sources in roles.items()]
    endless = contents and styles and any(_is_varied(config, role) for role in roles)
    done: set[tuple[View, View]] = set()
    while endless or len(done) < len(contents) * len(styles):
        first, second = (itertools.islice(own, config.reuse) for own in views)
        if pairs := [p for p in dict.fromkeys(itertools.product(first, second)) if p not in done]:
            done.update(pairs)
            yield Block(held_out, pairs)


def _views(
    config: TripletsConfig, role: str, sources: list[View], held_out: bool
) -> Iterator[View]:
    """All the sources in a new order, again and again. Each lap changes them in a new way."""
    rng = random.Random(derive_seed(config.seed, role, held_out))
    for lap in itertools.count():
        for view in rng.sample(sources, len(sources)):
            tag = digest([view.origin.own, str(view.source.relative_to(getattr(config, role)))])
            yield view._replace(name=f"{view.name}-{tag[:8]}-{lap * _is_varied(config, role)}.png")


def _is_varied(config: TripletsConfig, role: str) -> bool:
    return getattr(config, f"{role}_augment") != Augment()


def _claim(out: Path, config: TripletsConfig, teacher: Stylizer, sides: list[list[View]]) -> None:
    """Take an empty folder, or one in which the same recipe has been begun."""
    recipe = {k: v for k, v in dataclasses.asdict(config).items() if k not in _FREE_SETTINGS}
    recipe["teacher"] = teacher.identity()
    recipe["images"] = [digest(view.name + view.origin.own for view in side) for side in sides]
    recipe, path = json.loads(text := json.dumps(recipe, indent=2)), out / _RECIPE
    if not path.exists():
        taken = out.is_file() or (out.exists() and any(is_visible(p.name) for p in out.iterdir()))
        require(not taken, f"{out}: holds other files; name another --out_dir")
        write_text(path, text + "\n")
    try:
        stored = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        stored = {}
    changed = [name for name, value in recipe.items() if stored.get(name) != value]
    require(
        not changed, f"{out}: was made with other {', '.join(changed[:3])}; use a new --out_dir"
    )


def _write_records(out: Path, config: TripletsConfig, blocks: Sequence[Block]) -> None:
    """The two lists that decide the split, and each target's sources and seed."""
    lists: tuple[list[str], list[str]] = ([], [])
    rows = []
    for held_out, pairs in blocks:
        for content, style in pairs:
            lists[held_out].append(name := _name(content, style))
            sources = {
                "content": content.source.relative_to(config.content).as_posix(),
                "style": style.source.relative_to(config.style).as_posix(),
            }
            seed = derive_seed(config.seed, name)
            rows.append({"target": f"{name}.png", **sources, "seed": seed, "held_out": held_out})
    record = out / "targets.jsonl"
    if record.exists() and record.read_bytes().count(b"\n") > len(rows):
        return  # an earlier run planned these and more
    for file, names in zip(LIST_FILES, lists, strict=True):
        write_text(out / file, "".join(f"{name}\n" for name in names))
    write_text(record, "".join(json.dumps(row) + "\n" for row in rows))


def _paint(
    pairs: list[tuple[View, View]], teacher: Stylizer, settings: Settings, config: TripletsConfig
) -> None:
    """Write the pairs' targets, each after its two images."""
    out, side = Path(config.out_dir), max(config.size or 512, config.image_size)

    def changed(view: View, role: str) -> Image.Image:
        augment, rng = getattr(config, f"{role}_augment"), derive_seed(config.seed, view.name)
        image = to_image(augment.apply(open_image(view.source), side, random.Random(rng)))
        _save(image, out / role / view.name, view.origin, config.image_size)
        return image

    contents = {c: teacher.read_content(changed(c, "content")) for c in {c for c, _ in pairs}}
    styles = {s: teacher.read_style(changed(s, "style")) for s in {s for _, s in pairs}}
    jobs = [Job(contents[c], [styles[s]], derive_seed(config.seed, _name(c, s))) for c, s in pairs]
    for pair, image in zip(pairs, teacher.render(jobs, settings, batch_size=8), strict=True):
        _save(image, _target(out, *pair), pair[0].origin, config.image_size)


def _save(image: Image.Image, path: Path, origin: Identity, size: int) -> None:
    """Each file names its source, so that all the crops of a photograph count as that one."""
    if not path.exists():
        with atomic_write(path) as file:
            squash(image, size).save(file, "PNG", compress_level=1, pnginfo=origin.as_origin())


def _name(content: View, style: View) -> str:
    return f"{content.name}&&{style.name}"


def _target(out: Path, content: View, style: View) -> Path:
    return out / "target" / f"{_name(content, style)}.png"
