"""The error that users can act on, and how a command reports it."""

import functools
import io
import logging
import math
import runpy
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from stylevar.utils.allocator import collect_garbage_seldom, keep_freed_memory

_COLLECTED: ContextVar[list[str] | None] = ContextVar("notices", default=None)


class InputError(ValueError):
    """A file or a setting cannot be used. The message names it and the cause."""


def require(condition: object, message: str) -> None:
    """Raise `InputError` unless `condition` holds."""
    if not condition:
        raise InputError(message)


def require_positive(config: object, *names: str) -> None:
    """Check that each named field of `config` is above zero or unset."""
    for name in names:
        value = getattr(config, name)
        require(value is None or value > 0, f"{name} must be above 0, not {value}")


def require_between(config: object, low: float, high: float, *names: str) -> None:
    """Check that each named field of `config` lies in [low, high] or is unset."""
    for name in names:
        value = getattr(config, name)
        span = f"at least {low}" if high == math.inf else f"from {low} to {high}"
        require(value is None or low <= value <= high, f"{name} must be {span}, not {value}")


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put `source`, usually a path, before the message of any `InputError` raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from error


def first_line(error: BaseException) -> str:
    """The start of another library's message, short enough to quote in one of ours."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def notice(message: str) -> None:
    """Tell the user, once, of something that does not stop the work. It goes to `logging`."""
    if (collected := _COLLECTED.get()) is not None and message not in collected:
        collected.append(message)
    log_once(message)


@functools.lru_cache(maxsize=4096)
def log_once(message: str) -> None:
    logging.getLogger("stylevar").warning("note: %s", message)


@contextmanager
def collected_notices() -> Iterator[list[str]]:
    """Also gather this thread's notices in a list, even those that were logged before."""
    token = _COLLECTED.set(collected := list[str]())
    try:
        yield collected
    finally:
        _COLLECTED.reset(token)


def out_of_memory(error: BaseException) -> bool:
    """PyTorch's CPU and MPS allocators raise a plain RuntimeError, so the text has to tell."""
    said = any(words in str(error) for words in ("out of memory", "DefaultCPUAllocator"))
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and said)


def run_command(
    main: Callable[[list[str]], None],
    argv: list[str] | None = None,
    to_save_memory: str | None = None,
) -> None:
    """Run a command; bad input ends it with one line and a non-zero status."""
    keep_freed_memory()
    collect_garbage_seldom()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a redirected one may not have arrows or names
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        main(sys.argv[1:] if argv is None else argv)
    except (InputError, OSError) as error:
        sys.exit("error: " + " ".join(str(error).splitlines()))
    except (MemoryError, RuntimeError) as error:
        if not out_of_memory(error):
            raise
        sys.exit(f"error: out of memory; {to_save_memory or 'close other programs'}")
    except KeyboardInterrupt:
        sys.exit(130)


def run_as(command: str) -> None:
    """Let a file that is run as a script act as `stylevar COMMAND`."""
    sys.argv.insert(1, command)
    runpy.run_module("stylevar", run_name="__main__")
