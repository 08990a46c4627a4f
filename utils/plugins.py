"""A user's own function, named as `module:name`."""

import dis
import importlib
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import PathFinder
from importlib.util import cache_from_source
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import torch
from torch import Tensor

from stylevar.utils.errors import InputError, first_line, out_of_memory, require
from stylevar.utils.identity import digest, identify

_IMPORTING = threading.Lock()
# For each plug-in's module, the digests of its files when it was last imported.
_SOURCES: dict[str, dict[Path, str]] = {}


@dataclass(frozen=True)
class Plugin:
    name: str
    function: Callable[..., Any]
    code: str  # a digest of its module, and of the user's other modules that it may run

    def __call__(self, shape: tuple[int, ...], first: Tensor, *others: Any) -> Tensor:
        """Call the function, which must return a tensor of this shape."""
        try:
            result = self.function(first, *others)
        except Exception as error:
            if out_of_memory(error):
                raise
            raise InputError(f"{self.name}: {_described(error)}") from error
        found = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
        require(found == shape, f"{self.name}: must return a tensor of shape {shape}, not {found}")
        return result.to(first.device, torch.float32)


def load_plugin(name: str) -> Plugin:
    """Import it from the working directory, or else from the installed packages."""
    module_name, _, attribute = name.partition(":")
    words = [*module_name.split("."), attribute]
    valid = all(map(str.isidentifier, words)) and not module_name.endswith(".py")
    require(valid, f"{name}: name your own function as module:name, without .py or a folder")
    with _IMPORTING:
        _forget_edited_modules()
        before = set(sys.modules)
        try:
            module = _import(module_name)
        except Exception as error:  # importing runs the user's code
            raise InputError(f"{name}: cannot be imported: {_described(error)}") from error
        new = {name: _place(sys.modules[name]) for name in sys.modules.keys() - before}
        imported = [path for name, path in new.items() if path and _is_users(name, path)]
        paths = _sources(sys.modules[words[0]], [*imported, *_SOURCES.get(module_name, ())])
        sources = _SOURCES[module_name] = {path: identify(path).own for path in paths}
    function = getattr(module, attribute, None)
    if not callable(function):
        raise InputError(f"{name}: {module.__file__ or module_name} has no function {attribute}")
    return Plugin(name, function, digest(sorted(sources.values())))


def _forget_edited_modules() -> None:
    """Python keeps its imports in memory, and as bytecode that it knows by size and date."""
    for plugin, sources in list(_SOURCES.items()):
        if any(identify(path).own != own for path, own in sources.items()):
            places = {*sources, *(folder for path in sources for folder in path.parents)}
            for name, module in list(sys.modules.items()):
                if (path := _place(module)) in places and path and _is_users(name, path):
                    del sys.modules[name]
            for path in filter(Path.exists, (Path(cache_from_source(str(p))) for p in sources)):
                path.unlink()
            del _SOURCES[plugin]


def _import(name: str) -> ModuleType:
    no_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    sys.path.insert(0, here := str(Path.cwd()))
    importlib.invalidate_caches()
    try:
        return importlib.import_module(name)
    finally:
        sys.path.remove(here)
        sys.dont_write_bytecode = no_bytecode


def _place(module: ModuleType) -> Path | None:
    """A module's file, or the folder of a package that has none."""
    spec = getattr(module, "__dict__", {}).get("__spec__")
    folders = getattr(spec, "submodule_search_locations", None) or ()
    place = getattr(spec, "origin", None) or next(iter(folders), None)
    return Path(place) if isinstance(place, str) and Path(place).is_absolute() else None


def _is_users(name: str, path: Path) -> bool:
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    ours = name.partition(".")[0] in ("stylevar", "__main__")
    return not (ours or installed or path.is_relative_to(sysconfig.get_path("stdlib")))


def _sources(top: ModuleType, imported: list[Path]) -> set[Path]:
    """The files that Python imported for the plug-in, and those that it may import when called."""
    waiting = [*filter(Path.is_file, imported), *_files_of(top.__spec__)]
    found: set[Path] = set()
    while waiting:
        if (path := waiting.pop()) not in found:
            found.add(path)
            roots = [str(Path.cwd()), str(path.parent)]
            for name in _names_in(path) if _is_users("", path) else ():
                spec = PathFinder.find_spec(name.partition(".")[0], roots)
                waiting += _files_of(spec) if spec and spec.name != "stylevar" else []
    return found


def _files_of(spec: Any) -> list[Path]:
    if folders := getattr(spec, "submodule_search_locations", None):
        return [path for folder in folders for path in Path(folder).rglob("*.py")]
    return [Path(spec.origin)] if spec and spec.has_location else []


def _names_in(path: Path) -> Iterator[str]:
    """The modules that the file's compiled code asks for, at its top or inside a function."""
    codes: list[CodeType] = []
    with suppress(SyntaxError, ValueError):
        codes.append(compile(path.read_bytes(), path, "exec"))
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        asked = (op.argval for op in dis.get_instructions(code) if op.opname == "IMPORT_NAME")
        yield from filter(None, asked)


def _described(error: Exception) -> str:
    """The error and the line that raised it."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    file = Path(trace.tb_frame.f_code.co_filename) if trace else Path()
    where = f" ({file.name}, line {trace.tb_lineno})" if trace and file.is_file() else ""
    return f"{type(error).__name__}: {first_line(error)}{where}"
