"""A model as others get it: whole or as an adapter, without paths, in a file or in a folder."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from stylevar.models.checkpoints import catalog
from stylevar.models.checkpoints.card import model_card
from stylevar.models.checkpoints.format import Network, Stored, read_stored
from stylevar.models.checkpoints.load import whole_transformer
from stylevar.utils.checkpoint import FORMAT_VERSION, VERSION_KEY, Weights, require_finite
from stylevar.utils.errors import InputError, require
from stylevar.utils.model_folder import write_folder


def as_whole_model(stored: Stored, half: bool = False) -> Stored:
    """With any adapter baked in."""
    architecture, weights = whole_transformer(stored)
    whole = dataclasses.replace(stored, adapter=None)
    whole.transformer = Network(architecture, copied(weights, half))
    if tokenizer := stored.tokenizer:
        whole.tokenizer = Network(tokenizer.config, copied(tokenizer.weights.items(), half))
    if stored.adapter:
        whole.note = f"{stored.note} merged its own adapter".strip()
    return whole


def as_adapter(stored: Stored, bases: list[Path], half: bool = False) -> Stored:
    """The adapter alone, with the name of its base, which is the first of `bases`."""
    if (adapter := stored.adapter) is None:
        raise InputError("holds no LoRA adapter")
    if bases:
        base = read_stored(bases[0])
        require(adapter.base == base.fingerprint(), f"was not trained on {bases[0]}")
    merged = stored.transformer and not stored.bases
    require(not merged, "has merged into its base during training; export it as a whole model")
    require(bases, "its base was not found; name it with --base")
    adapter = dataclasses.replace(
        adapter,
        weights=copied(adapter.weights.items(), half),
        base_name=bases[0].name,
        base_source=catalog.public_name(bases[0]),
        base_path="",
        kept_path="",
    )
    parts = {"adapter": adapter, "transformer": None, "tokenizer": None}
    return dataclasses.replace(stored, codebook=stored.known_codebook(), **parts)  # type: ignore[arg-type]


def as_shared(stored: Stored, half: bool = False) -> Stored:
    """The adapter alone if anyone can find its base and its tokenizer, and else the whole model."""
    public = stored.adapter and stored.bases and catalog.public_name(stored.bases[0])
    if public and not stored.tokenizer_is_own:
        return as_adapter(stored, stored.bases, half)
    return as_whole_model(stored, half)


def save_folder(sections: Mapping[str, Any], folder: Path) -> None:
    require_finite(sections)
    card = model_card(sections, folder.resolve().name)
    write_folder({VERSION_KEY: FORMAT_VERSION, **sections}, card, folder)


def copied(weights: Iterable[tuple[str, Tensor]], half: bool) -> Weights:
    """Copies, or a view of a released matrix would take its dead rows into the file."""
    return {name: t.half() if half and t.ndim > 1 else t.clone() for name, t in weights}
