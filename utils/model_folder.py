"""A checkpoint as a Hugging Face folder: safetensors, JSON and a model card."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from stylevar.utils.errors import InputError, first_line, notice, require
from stylevar.utils.files import atomic_path, write_text
from stylevar.utils.identity import file_digest

VERSION_KEY = "stylevar_format"

_CONFIG, _HISTORY, _WEIGHTS, _CARD = "config.json", "history.json", "model.safetensors", "README.md"
_DIGESTS = "sha256"


def is_model_folder(path: Path) -> bool:
    return (path / _CONFIG).is_file()


def read_folder(folder: Path) -> dict[str, Any]:
    """The sections that `write_folder` was given."""
    sections = _read_config(folder)
    require(sections, f"{folder}: is a folder that holds no StyleVAR {_CONFIG}")
    try:
        whole = file_digest(folder / _WEIGHTS) == sections.pop(_DIGESTS)[_WEIGHTS]
        require(whole, f"its {_WEIGHTS} is damaged or another model's, or is a Git LFS pointer")
        sections["splits"] = json.loads((folder / _HISTORY).read_bytes())
        for name, tensor in safetensors.torch.load_file(folder / _WEIGHTS).items():
            part, _, key = name.partition("/")
            if key:
                sections[part].setdefault("weights", {})[key] = tensor
            else:
                sections[part] = tensor
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(f"{folder}: incomplete or damaged: {first_line(error)}") from error
    return sections


def check_folder(folder: Path, overwrite: bool) -> None:
    """Refuse to replace anything but a model that was saved before, and that only if told to."""
    require(not folder.is_file(), f"{folder}: is a file; name a folder")
    if _read_config(folder):
        require(overwrite, f"{folder}: holds a model; name another folder, or add --overwrite")
        return
    for path in (folder / name for name in (_CONFIG, _HISTORY, _WEIGHTS, _CARD)):
        require(not path.exists(), f"{path}: is not a saved model's; name another folder")


def write_folder(sections: Mapping[str, Any], card: str, folder: Path) -> None:
    """Write a checkpoint's sections. A card that someone has edited is kept."""
    config, tensors = dict[str, Any](), dict[str, Tensor]()
    for name, part in sections.items():
        if isinstance(part, Tensor):
            tensors[name] = part
        elif isinstance(part, Mapping):
            tensors |= {f"{name}/{key}": t for key, t in part.get("weights", {}).items()}
            config[name] = {key: value for key, value in part.items() if key != "weights"}
        else:
            config[name] = part
    history, digests = config.pop("splits", []), _read_config(folder).get(_DIGESTS, {})
    # Until the last line the folder is marked as this command's, and as unfinished.
    if not digests:
        write_text(folder / _CONFIG, json.dumps(config | {_DIGESTS: digests}))
    with atomic_path(folder / _WEIGHTS) as partial:
        own = {k: t.clone(memory_format=torch.contiguous_format) for k, t in tensors.items()}
        safetensors.torch.save_file(own, partial, {"format": "pt"})
    write_text(folder / _HISTORY, json.dumps(history) + "\n")
    digests[_WEIGHTS] = file_digest(folder / _WEIGHTS)
    if (folder / _CARD).exists() and file_digest(folder / _CARD) != digests.get(_CARD):
        notice(f"{folder / _CARD}: was edited, so it is kept as it is")
    else:
        write_text(folder / _CARD, card)
        digests[_CARD] = file_digest(folder / _CARD)
    write_text(folder / _CONFIG, json.dumps(config | {_DIGESTS: digests}, indent=2) + "\n")


def _read_config(folder: Path) -> dict[str, Any]:
    """Empty unless the folder is a StyleVAR model's."""
    try:
        config = json.loads((folder / _CONFIG).read_bytes(), object_hook=_with_tuples)
    except (OSError, ValueError):
        return {}
    return config if isinstance(config, dict) and VERSION_KEY in config else {}


def _with_tuples(values: dict[str, Any]) -> dict[str, Any]:
    """JSON has no tuples, which is what a config's rows of numbers are."""
    return {
        name: tuple(v) if isinstance(v, list) and v and isinstance(v[0], int | float) else v
        for name, v in values.items()
    }
