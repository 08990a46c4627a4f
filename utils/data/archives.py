"""Reading the files inside tar and zip archives as a stream, without trusting their names."""

import hashlib
import io
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from stylevar.utils.errors import require
from stylevar.utils.listing import is_visible

_ARCHIVE = re.compile(r"\.(tar|tar\.gz|tgz|zip|tar\.part_[a-z]{2})$", re.IGNORECASE)

# What reading a truncated or damaged archive raises.
DAMAGED = (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError)

# A file's path inside its archive, and a function that reads it while the stream is at it.
Member = tuple[PurePosixPath, Callable[[], bytes]]


def is_archive(path: Path) -> bool:
    return bool(_ARCHIVE.search(path.name))


def group_parts(paths: list[Path]) -> list[list[Path]]:
    """Each archive as a list of files: one, or the `.part_aa`, `.part_ab`... of a split tar."""
    groups: dict[Path, list[Path]] = {}
    for path in sorted(paths):
        whole = path.with_suffix("") if path.suffix.startswith(".part_") else path
        groups.setdefault(whole, []).append(path)
    for whole, parts in groups.items():
        if whole in parts:  # the user has joined the parts already
            groups[whole] = [whole]
            continue
        for number, part in enumerate(parts):
            expected = f".part_{chr(97 + number // 26)}{chr(97 + number % 26)}"
            require(part.suffix == expected, f"{whole}{expected}: this part is missing")
    return list(groups.values())


def identity(parts: list[Path]) -> str:
    """A digest of the parts' sizes and first megabytes."""
    digest = hashlib.sha256()
    for part in parts:
        with part.open("rb") as file:
            digest.update(b"%d " % part.stat().st_size + file.read(2**20))
    return digest.hexdigest()[:16]


def members(parts: list[Path]) -> Iterator[Member]:
    """The visible regular files of an archive. Links are passed over; escaping paths are errors."""
    reader = _zip_members if parts[0].suffix.lower() == ".zip" else _tar_members
    for name, read in reader(parts):
        path = PurePosixPath(name.replace("\\", "/"))
        safe = not path.is_absolute() and ".." not in path.parts
        require(safe, f"{parts[0]}: holds {name!r}, which points outside the archive")
        if all(map(is_visible, path.parts)):
            yield path, read


def _zip_members(parts: list[Path]) -> Iterator[tuple[str, Callable[[], bytes]]]:
    with zipfile.ZipFile(parts[0]) as archive:
        for info in archive.infolist():
            if not info.is_dir():
                yield info.filename, lambda info=info: archive.read(info)  # type: ignore[misc]


def _tar_members(parts: list[Path]) -> Iterator[tuple[str, Callable[[], bytes]]]:
    with (
        io.BufferedReader(_Joined(parts)) as stream,
        tarfile.open(fileobj=stream, mode="r|*") as archive,
    ):
        for info in archive:
            if info.isfile() and (file := archive.extractfile(info)):
                yield info.name, file.read


class _Joined(io.RawIOBase):
    """Files read one after another as one, so that a split tar is never copied whole."""

    def __init__(self, parts: list[Path]) -> None:
        self.files = [part.open("rb", buffering=0) for part in parts]

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while self.files:
            if count := self.files[0].readinto(buffer):
                return count
            self.files.pop(0).close()
        return 0

    def close(self) -> None:
        for file in self.files:
            file.close()
        super().close()
