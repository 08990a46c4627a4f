"""Finding the triplets in a data set's folder, in each layout that people have."""

import functools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from stylevar.utils.errors import first_line, require
from stylevar.utils.listing import find_files, find_images


@dataclass(frozen=True)
class Triplet:
    """An item's three files. `name` does not depend on where the data set is kept."""

    name: str
    content: Path
    style: Path
    target: Path
    problem: str = ""  # why the item cannot be read, if listing it has already shown that


def find_triplets(root: Path) -> list[Triplet]:
    """The triplets under `root`, sorted by name. A plain folder of images has none."""
    require(root.is_dir(), f"{root}: no such folder")
    for layout in (_role_folders, _item_folders, _imagepulse_download):
        if triplets := sorted(layout(root), key=lambda triplet: triplet.name):
            return triplets
    return []


def _role_folders(root: Path) -> Iterator[Triplet]:
    """`content/`, `style/` and the targets: OmniStyle, or three folders of matching names."""
    contents, styles = root / "content", root / "style"
    candidates = (root / name for name in ("target", "OmniStyle-150K", "OmniStyle-150k"))
    targets = next((folder for folder in candidates if folder.is_dir()), None)
    if not (targets and contents.is_dir() and styles.is_dir()):
        return
    by_stem = {
        folder: {_stem_within(path, folder): path for path in find_images(folder)}
        for folder in (contents, styles)
    }
    shared = functools.cache(Path.joinpath)  # many items have the same content or style
    for target in find_images(targets):
        content, joined, style = target.stem.partition("&&")
        if joined:
            yield Triplet(target.stem, shared(contents, content), shared(styles, style), target)
        else:
            name = _stem_within(target, targets)
            paths = (found.get(name, folder / target.name) for folder, found in by_stem.items())
            yield Triplet(name, next(paths), next(paths), target)


def _item_folders(root: Path) -> Iterator[Triplet]:
    """A folder per item, with `content`, `style` and `target` images: repacked ImagePulse."""
    folders: dict[Path, dict[str, Path]] = {}
    roles = ("content", "style", "target")
    for path in find_images(root):
        if path.stem in roles:
            folders.setdefault(path.parent, {})[path.stem] = path
    if any(len(found) == len(roles) for found in folders.values()):
        for folder, found in folders.items():
            content, style, target = (found.get(role, folder / f"{role}.png") for role in roles)
            yield Triplet(folder.name, content, style, target)


def _imagepulse_download(root: Path) -> Iterator[Triplet]:
    """Files named by timestamps, which only each item's JSON file links."""
    triplets = []
    for path in find_files(root, {".json"}):
        if not path.stem.isdigit():
            continue
        try:
            record = json.loads(path.read_bytes())
            content, style, target = (path.with_name(record[f"image_{n}"]) for n in (1, 2, 4))
        except (ValueError, KeyError, TypeError) as error:
            problem = f"{path}: not an ImagePulse record: {first_line(error)}"
            triplets.append(Triplet(path.stem, path, path, path, problem))
        else:  # named as in the authors' repacking, so that both have the same split
            triplets.append(Triplet(f"{content.name}&&{style.name}", content, style, target))
    if not all(triplet.problem for triplet in triplets):
        yield from triplets


def _stem_within(path: Path, folder: Path) -> str:
    return path.relative_to(folder).with_suffix("").as_posix()
