"""Writing files so that a failure leaves the old file or none."""

import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from stylevar.utils.errors import InputError, require

PARTIAL_FILES = ".*.partial"


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a name to write to. That file replaces `path` only once it is whole and on disk."""
    partial = path.with_name(PARTIAL_FILES.replace("*", uuid.uuid4().hex))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from error


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    with atomic_path(path) as partial, partial.open("xb") as file:
        yield file


def write_text(path: Path, text: str) -> None:
    """Write UTF-8, whole or not at all."""
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))


class Stamp(NamedTuple):
    """Changes whenever a file does, without reading it. It says nothing of what the file holds."""

    size: int
    modified: int
    changed: int  # no program can put this time back
    inode: int


def change_stamp(path: Path) -> Stamp:
    status = path.stat()
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def check_output(out: Path, inputs: Iterable[Path]) -> None:
    """Refuse an output path that is a folder or one of the inputs."""
    require(not out.is_dir(), f"{out}: is a folder; name a file to write")
    for source in inputs:
        same = out.exists() and source.exists() and out.samefile(source)
        require(not same, f"{out}: is also an input; name another file to write")


def is_run_checkpoint(path: Path) -> bool:
    """Whether a training run owns this file, and so may replace or delete it."""
    return is_run_folder(path.parent) and bool(
        re.fullmatch(r"(best|latest|step-\d+)\.pth", path.name)
    )


def is_run_folder(folder: Path) -> bool:
    return (folder / "metrics.jsonl").is_file() and (folder / "config.yaml").is_file()
