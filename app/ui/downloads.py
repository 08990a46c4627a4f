"""Downloading weights in a process of their own, which can be ended even when it has stalled."""

import multiprocessing
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from stylevar.ui.runs import Run
from stylevar.utils.errors import first_line
from stylevar.utils.hub import DownloadError
from stylevar.utils.pretrained import find_weights


def download(source: str, run: Run) -> None:
    context = multiprocessing.get_context("spawn")
    answers, sender = context.Pipe(duplex=False)
    process = context.Process(target=_fetch, args=(source, sender), daemon=True)
    process.start()
    sender.close()
    try:
        while not answers.poll(0.1):
            size = _bytes_so_far(process.pid)
            run.report("Getting the weights" + f": {size / 1e6:.0f} MB so far" * bool(size) + "…")
        problem = answers.recv()
    except EOFError:
        problem = "the download ended without a word"
    finally:
        unfinished = _unfinished(process.pid)
        process.kill()
        process.join()
        for path in unfinished:
            path.unlink(missing_ok=True)
    if problem:
        raise DownloadError(problem)


def _fetch(source: str, answers: Connection) -> None:
    try:
        find_weights(source)
        answers.send("")
    except Exception as error:
        answers.send(first_line(error))


def _unfinished(pid: int | None) -> list[Path]:
    """The downloaders report only to the terminal, so their open files show how far they are."""
    with suppress(psutil.Error):
        paths = (Path(file.path) for file in psutil.Process(pid).open_files())
        return [path for path in paths if path.suffix in (".partial", ".incomplete")]
    return []


def _bytes_so_far(pid: int | None) -> int:
    with suppress(OSError):
        return sum(path.stat().st_size for path in _unfinished(pid))
    return 0
