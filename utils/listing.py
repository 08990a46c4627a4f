"""Finding the input files in a folder."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from stylevar.utils.errors import notice, require
from stylevar.utils.files import is_run_folder

IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".avif", ".heic", ".heif", ".hif"),
    *(".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".tga"),
}
_UNREAD_SUFFIXES = {
    *(".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".raw", ".rw2", ".srw"),
    *(
        ".dds",
        ".eps",
        ".exr",
        ".hdr",
        ".ico",
        ".jxl",
        ".jxr",
        ".pcx",
        ".psd",
        ".qoi",
        ".svg",
        ".xcf",
    ),
}
NESTED_COPY = ".prepared/nested"  # marks a prepared copy that lies inside its own source
ITEMS_HEADER = ("dataset", "item", "content", "style", "target")  # of an evaluation's items.csv
RESULT_NAME = re.compile(
    r"(?P<pair>.*__.*)-[0-9a-f]{10}\.(png|jpg)"
)  # of a stylized folder's files


def find_files(folder: Path, suffixes: Collection[str] | None = None) -> list[Path]:
    """Files at any depth under `folder`, sorted.

    Hidden files, archive litter and what this project's commands wrote there are left out.
    """
    require(folder.is_dir(), f"{folder}: no such folder")
    found, seen = [], set[str]()
    for parent, folders, names in os.walk(folder, followlinks=True):
        nested = bool(seen) and ".prepared" in folders and Path(parent, NESTED_COPY).exists()
        if nested or (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        written = _written_by_a_command(Path(parent), names)
        folders[:] = sorted(name for name in folders if is_visible(name) and name not in written)
        paths = (Path(parent, name) for name in names if is_visible(name) and name not in written)
        found += [path for path in paths if not suffixes or path.suffix.lower() in suffixes]
    return sorted(found, key=str)


def _written_by_a_command(folder: Path, names: list[str]) -> set[str]:
    written = set()
    if "metrics.jsonl" in names and is_run_folder(folder):
        written |= {"curves.png", "samples", "tensorboard"}
    if "items.csv" in names and is_evaluation_folder(folder):
        written |= {"cache", "samples", "tradeoff.png"}
    return written


def is_evaluation_folder(folder: Path) -> bool:
    if not (folder / "items.csv").is_file():
        return False
    with (folder / "items.csv").open("rb") as file:
        return file.readline().strip() == ",".join(ITEMS_HEADER).encode()


def find_images(folder: Path) -> list[Path]:
    """The image files at any depth under `folder`, sorted. Those of unread formats are named.

    The results of `stylevar stylize` count only in a folder that holds no other images.
    """
    paths = find_files(folder, IMAGE_SUFFIXES | _UNREAD_SUFFIXES)
    if unread := [path for path in paths if path.suffix.lower() in _UNREAD_SUFFIXES]:
        names = ", ".join(path.name for path in unread[:20])
        more = f" and {len(unread) - 20} more" if unread[20:] else ""
        notice(f"{folder}: passing over {names}{more}; save such images as JPEG, PNG or TIFF")
        paths = [path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES]
    inputs = [path for path in paths if not RESULT_NAME.fullmatch(path.name)] or paths
    if results := len(paths) - len(inputs):
        notice(f"{folder}: passing over {results} images that are named as stylized results")
    return inputs


def pair_name(content: Path, style: Path) -> str:
    """How the name of a stylized folder's file starts. It stays within any file system's limit."""
    return f"{short_stem(content)}__{short_stem(style)}"


def short_stem(path: Path) -> str:
    return path.stem.encode(errors="replace")[:80].decode(errors="ignore")


def is_visible(name: str) -> bool:
    """False for hidden files and the folder that macOS adds to archives."""
    return not name.startswith(".") and name != "__MACOSX"
