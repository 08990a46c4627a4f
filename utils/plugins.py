"""A user's own function, named as `module:name`."""

import ast
import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from stylevar.utils.data.identity import digest, identify
from stylevar.utils.errors import InputError, first_line, out_of_memory, require


@dataclass(frozen=True)
class Plugin:
    name: str
    function: Callable[..., Any]
    code: str  # a digest of its module, and of those beside it that it imports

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
    sys.path.insert(0, here := str(Path.cwd()))
    importlib.invalidate_caches()
    try:
        module = importlib.import_module(module_name)
    except Exception as error:  # importing runs the user's code
        raise InputError(f"{name}: cannot be imported: {_described(error)}") from error
    finally:
        sys.path.remove(here)
    function = getattr(module, attribute, None)
    if not callable(function):
        raise InputError(f"{name}: {module.__file__ or module_name} has no function {attribute}")
    return Plugin(name, function, digest(identify(path).own for path in _sources(module_name)))


def _described(error: Exception) -> str:
    """The error and the line that raised it."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    file = Path(trace.tb_frame.f_code.co_filename) if trace else Path()
    where = f" ({file.name}, line {trace.tb_lineno})" if trace and file.is_file() else ""
    return f"{type(error).__name__}: {first_line(error)}{where}"


def _sources(module_name: str) -> list[Path]:
    """A package's files, or a module's and those of the neighbours that it imports."""
    top = sys.modules[module_name.partition(".")[0]]
    if folders := getattr(top, "__path__", None):
        return sorted(path for folder in folders for path in Path(folder).rglob("*.py"))
    paths = [Path(top.__file__)] if getattr(top, "__file__", None) and top.__file__ else []
    for path in paths:
        for node in ast.walk(ast.parse(path.read_bytes() if path.suffix == ".py" else "")):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module or ""] if isinstance(node, ast.ImportFrom) else []
            beside = (path.parent / f"{name.replace('.', '/')}.py" for name in names)
            paths += [other for other in beside if other.is_file() and other not in paths]
    return paths
