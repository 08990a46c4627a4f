"""A table's row for pictures that were made elsewhere, and finding each item's among them."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from stylevar.eval.items import Files, Item, Read
from stylevar.eval.rows import Output
from stylevar.utils.errors import require
from stylevar.utils.identity import digest, identify
from stylevar.utils.images import squash, to_tensor
from stylevar.utils.listing import IMAGE_SUFFIXES, RESULT_NAME, find_files, pair_name
from stylevar.utils.results import read_mark


class FolderRow:
    """Another system's outputs, at any depth, named for the items or for their two images."""

    def __init__(self, folder: Path, items: Iterable[Item]) -> None:
        self.label, self.identity = folder.resolve().name, {"folder": str(folder)}
        by_name = defaultdict(list)
        for path in find_files(folder, IMAGE_SUFFIXES):
            stylized = RESULT_NAME.fullmatch(path.name)
            by_name[stylized["pair"] if stylized else path.stem].append(path)
        found = {}
        for item in items:
            named = next((by_name[name] for name in _names(item) if name in by_name), [])
            found[item] = _nearest(_made_from(item, named), item, folder)
        missing = sorted(item.name for item, paths in found.items() if not paths)
        require(
            not missing,
            f"{folder}: lacks {len(missing)} images, such as {''.join(missing[:1])}.png; "
            "items.csv lists them all",
        )
        owners: dict[Path, Item] = {}
        for item, (path, *twins) in found.items():
            require(not twins, f"{path}: is for the same item as {''.join(map(str, twins[:1]))}")
            other = owners.setdefault(path, item)
            require(other == item, f"{path}: could be for {other.name} or for {item.name}")
        self.paths = {item: path for path, item in owners.items()}
        self.unverified = sum(
            bool(RESULT_NAME.fullmatch(path.name)) and not read_mark(path) for path in owners
        )

    def plan(self, files: Files, size: int) -> tuple[object, Callable[[], Output]]:
        image, identity = Read.of(self.paths[files.item])
        return identity.own, lambda: (to_tensor(squash(image, size)), None)


def _names(item: Item) -> list[str]:
    joined = [f"{item.content.stem}{joint}{item.style.stem}" for joint in ("_stylized_", "_", "-")]
    return [Path(item.name).name, pair_name(item.content, item.style), *joined]


def _made_from(item: Item, paths: list[Path]) -> list[Path]:
    """Those of `paths` that bear no mark of other images than the item's."""
    marks = {path: read_mark(path) for path in paths}
    if not any(marks.values()):
        return paths
    sources = (identify(item.content).origin, digest([identify(item.style).origin]))
    fitting = [path for path, mark in marks.items() if not mark or mark[:2] == sources]
    require(fitting, f"{paths[0]}: was made from other images than {item.content} and {item.style}")
    return fitting


def _nearest(paths: list[Path], item: Item, root: Path) -> list[Path]:
    """Of several files of one name, the least deep whose folders end as the item's do."""
    if not paths[1:]:
        return paths
    depths = {
        path: len(parts)
        for path in paths
        if (parts := path.parent.relative_to(root).parts)[::-1][: len(item.folder)]
        == item.folder[::-1]
    }
    return [path for path, depth in depths.items() if depth == min(depths.values())] or paths
