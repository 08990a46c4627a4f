"""The one reader and writer of weight files."""

import ctypes
import dataclasses
import functools
import hashlib
import mmap
import pickle
import re
import sys
import weakref
import zipfile
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from stylevar.utils.errors import InputError, naming, require
from stylevar.utils.files import (
    atomic_write,
    change_stamp,
    check_output,
    is_run_checkpoint,
    is_run_folder,
)
from stylevar.utils.model_folder import VERSION_KEY, read_folder

FORMAT_VERSION = 1
KEPT_BASES = "base-*.pth"  # in a run's folder, copies of the models that its adapter needs

Weights = dict[str, Tensor]

_READERS = 4
_MAPPED: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()


def read_file(path: Path) -> dict[str, Any]:
    """Map a file of tensors and plain containers, or a model's folder, into memory.

    No code in it is run. The tensors are for reading: copy any that is to be changed.
    """
    require(path.exists(), f"{path}: no such file or folder")
    contents = read_folder(path) if path.is_dir() else _load(path)
    require(isinstance(contents, dict), f"{path}: not a checkpoint: it holds no named tensors")
    version = contents.get(VERSION_KEY, FORMAT_VERSION)
    require(
        version == FORMAT_VERSION,
        f"{path}: has format version {version}; upgrade StyleVAR, which reads {FORMAT_VERSION}",
    )
    return contents


def _load(path: Path) -> Any:
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        mapped = zipfile.is_zipfile(path)  # PyTorch's older format cannot be mapped
        if mapped:
            _verify(path.resolve(), change_stamp(path))
        return torch.load(path, _note_mapped if mapped else "cpu", weights_only=True, mmap=mapped)
    except (PermissionError, MemoryError, InputError):
        raise
    except Exception as error:  # damaged files fail in the unpickler with any type of error
        unsafe = isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error)
        cause = (
            "holds Python objects besides weights, which are unsafe to load"
            if unsafe
            else "not a checkpoint, or a truncated or damaged one"
        )
        raise InputError(f"{path}: {cause}") from error


@functools.lru_cache(maxsize=256)
def _verify(path: Path, _stamp: object) -> None:
    """Check each part of the file against the CRC that PyTorch wrote but never reads."""

    def read(members: list[zipfile.ZipInfo]) -> None:
        with zipfile.ZipFile(path) as archive:
            for member in members:
                with archive.open(member) as part:
                    while part.read(2**20):
                        pass

    try:
        with zipfile.ZipFile(path) as archive, ThreadPoolExecutor(_READERS) as pool:
            checked = [member for member in archive.infolist() if member.CRC]  # 0 if turned off
            list(pool.map(read, (checked[start::_READERS] for start in range(_READERS))))
    except zipfile.BadZipFile as error:
        raise InputError(f"{path}: truncated or damaged: {error}") from error


def _note_mapped(storage: Any, _location: str) -> Any:
    _MAPPED.add(storage)
    return storage


def release_pages(tensor: Tensor) -> None:
    """Stop holding the memory of a tensor from `read_file`; using it again rereads the file.

    Mapped pages otherwise stay with the process until the whole file is closed, and a model that
    is copied out of them would peak at two copies.
    """
    storage = tensor.untyped_storage()
    # Rereading would undo a change, so changed tensors and pages shared with others are spared.
    if sys.platform == "linux" and storage in _MAPPED and not tensor._version:
        start = storage.data_ptr() + -storage.data_ptr() % mmap.PAGESIZE
        pages = max(storage.data_ptr() + storage.nbytes() - start, 0) // mmap.PAGESIZE
        ctypes.CDLL(None).madvise(
            ctypes.c_void_p(start), ctypes.c_size_t(pages * mmap.PAGESIZE), mmap.MADV_DONTNEED
        )


def write_file(contents: Mapping[str, Any], path: Path) -> None:
    """Write `contents` to `path`, whole or not at all."""
    require(path.suffix != ".safetensors", f"{path}: checkpoints are PyTorch files; use .pth")
    with atomic_write(path) as file:
        try:
            torch.save(dict(contents), file)
        except RuntimeError as error:
            # PyTorch's archive writer hides a full disk behind an error of its own.
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise


def write_checkpoint(sections: Mapping[str, Any], path: Path) -> None:
    """Write a file in this project's format. Numbers that are not finite are never written."""
    with naming(f"{path}: not written"):
        require_finite(sections)
    write_file({VERSION_KEY: FORMAT_VERSION, **sections}, path)


def require_finite(contents: Mapping[Any, Any]) -> None:
    """Check every tensor in nested mappings."""
    for name, value in contents.items():
        if isinstance(value, Mapping):
            require_finite(value)
        elif isinstance(value, Tensor) and value.is_floating_point() and value.numel():
            require(torch.stack(value.aminmax()).isfinite().all(), f"{name} holds NaN or infinity")


def bare_weights(contents: Mapping[str, Any]) -> Mapping[str, Any]:
    """A state dict without the wrappers and prefixes that other training code puts around it."""
    for wrapper in ("model", "state_dict", "model_state_dict", "weights", "params"):
        if isinstance(contents.get(wrapper), Mapping):
            return bare_weights(contents[wrapper])
    return {re.sub(r"^(module\.)+|_orig_mod\.", "", str(k)): v for k, v in contents.items()}


def check_model_output(out: Path, inputs: Iterable[Path], overwrite: bool) -> None:
    """Refuse to replace an input or a run's file at all, and any other file unless told to."""
    check_output(out, inputs)
    if out.exists():
        in_run = is_run_checkpoint(out) or (is_run_folder(out.parent) and out.match(KEPT_BASES))
        require(not in_run, f"{out}: belongs to a training run; name another file to write")
        require(overwrite, f"{out}: exists; name another file, or add --overwrite to replace it")


def model_section(config: Any, weights: Mapping[str, Tensor]) -> dict[str, Any]:
    """One network as a checkpoint stores it: its config dataclass and its weights."""
    return {"config": dataclasses.asdict(config), "weights": dict(weights)}


def restore_section(module: nn.Module, section: Mapping[str, Any]) -> None:
    """Strictly copy a section's weights into the tensors that `module` already has."""
    check_layout(section["weights"], module.state_dict())
    module.load_state_dict(section["weights"])


def check_layout(weights: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> None:
    """Require exactly the names and shapes of `expected`."""
    missing = [name for name in expected if name not in weights]
    require(not missing, f"incomplete: lacks {_name_some(missing)}")
    extra = [name for name in weights if name not in expected]
    require(not extra, f"has tensors that the model does not: {_name_some(extra)}")
    for name, tensor in expected.items():
        found, wanted = tuple(weights[name].shape), tuple(tensor.shape)
        require(found == wanted, f"{name} has shape {found}, not {wanted}")


def assign_weights(module: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Strictly give `module`, built on the meta device, these very tensors and no copies."""
    check_layout(weights, module.state_dict())
    module.load_state_dict(weights, assign=True)


def fingerprint(weights: Mapping[str, Tensor]) -> str:
    """A digest of names and values that ignores the container, order, device and precision."""
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(name.encode())
        digest.update(weights[name].detach().float().cpu().contiguous().numpy().data)
    return digest.hexdigest()[:16]


def _name_some(names: Iterable[str]) -> str:
    first, *rest = list(names) or [""]
    return f"{first} and {len(rest)} more" if rest else str(first)
