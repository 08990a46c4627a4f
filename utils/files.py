"""Writing files so that a failure leaves the old file or none."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from stylevar.utils.errors import InputError, require

PARTIAL_FILES = ".*.partial"


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` only once it is whole and on disk."""
    partial = path.with_name(PARTIAL_FILES.replace("*", uuid.uuid4().hex))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from error


def write_text(path: Path, text: str) -> None:
    """Write UTF-8, whole or not at all."""
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def file_stamp(path: Path) -> tuple[str, int, int]:
    """Changes when the file does, without reading it."""
    status = path.stat()
    return str(path.resolve()), status.st_size, status.st_mtime_ns


def check_output(out: Path, inputs: Iterable[Path]) -> None:
    """Refuse an output path that is a folder or one of the inputs."""
    require(not out.is_dir(), f"{out}: is a folder; name a file to write")
    for source in inputs:
        same = out.exists() and source.exists() and out.samefile(source)
        require(not same, f"{out}: is also an input; name another file to write")


def is_run_folder(folder: Path) -> bool:
    return (folder / "metrics.jsonl").is_file() and (folder / "config.yaml").is_file()
