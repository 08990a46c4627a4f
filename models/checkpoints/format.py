"""What a checkpoint holds, whoever wrote it, in this project's names."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from stylevar.models.checkpoints import released
from stylevar.models.sampling import Sampling
from stylevar.models.stylevar import StyleVAR, TransformerConfig
from stylevar.models.tokenizer.autoencoder import TokenizerConfig
from stylevar.models.tokenizer.vqvae import VQVAE
from stylevar.utils.checkpoint import (
    VERSION_KEY,
    Weights,
    check_layout,
    fingerprint,
    model_section,
    read_file,
    write_checkpoint,
    write_file,
)
from stylevar.utils.errors import InputError, naming, require
from stylevar.utils.lora import StoredAdapter

Config = TypeVar("Config", TransformerConfig, TokenizerConfig)

# Stands in `splits` for training that other code did, on items that are not known.
UNKNOWN_SPLIT = {"by": "unknown", "fraction": 0.0}


@dataclass
class Network(Generic[Config]):
    config: Config
    weights: Weights


@dataclass
class Stored:
    """A checkpoint's parts, checked but still mapped from its file. Any part may be absent."""

    transformer: Network[TransformerConfig] | None = None
    tokenizer: Network[TokenizerConfig] | None = None
    adapter: StoredAdapter | None = None
    sampling: Sampling = field(default_factory=Sampling)
    splits: list[dict[str, Any]] = field(default_factory=list)  # what each stage held out
    note: str = ""  # says what was merged to make these weights
    codebook: Tensor | None = None  # identifies a tokenizer that the file does not hold
    plain_var: bool = False  # the transformer lacks the ResNets and `feat_emb`

    def fingerprint(self) -> str:
        """Identifies the transformer's live weights, in whichever form they are stored."""
        parts = [part.weights for part in (self.transformer, self.adapter) if part]
        return fingerprint({name: tensor for part in parts for name, tensor in part.items()})

    def known_codebook(self) -> Tensor | None:
        return self.tokenizer.weights["quantizer.codebook"] if self.tokenizer else self.codebook

    def sections(self) -> dict[str, Any]:
        """These parts as a file of this project's format holds them."""
        sections = self._details()
        for name, network in (("transformer", self.transformer), ("tokenizer", self.tokenizer)):
            if network:
                sections[name] = model_section(network.config, network.weights)
        if self.adapter:
            sections["adapter"] = dict(vars(self.adapter))
        return sections

    def write(self, path: Path, released_layout: bool) -> None:
        """Write this project's format, or `{"model": ...}` as the authors' code loads it."""
        if not released_layout:
            write_checkpoint(self.sections(), path)
            return
        assert self.transformer is not None and self.adapter is None
        config = self.transformer.config
        require(released.fits_released_layout(config), "the released layout cannot hold this model")
        model = released.write_transformer(config, self.transformer.weights)
        model = {name: tensor.contiguous() for name, tensor in model.items()}
        write_file({"model": model, "args": released.write_args(config), **self._details()}, path)

    def _details(self) -> dict[str, Any]:
        codebook = self.known_codebook()
        return {
            "sampling": dataclasses.asdict(self.sampling),
            "splits": self.splits,
            "note": self.note,
            "codebook": None if codebook is None else codebook.clone(),
        }


def read_stored(path: Path) -> Stored:
    """Open a file of this project's format or of any released form. Nothing may be missing."""
    contents = read_file(path)
    with naming(path):
        try:
            if VERSION_KEY not in contents:
                return _from_released(contents)
            return _with_base(from_sections(contents), path)
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"damaged: its description of the model is wrong: {error}") from error


def from_sections(sections: Mapping[str, Any]) -> Stored:
    """The inverse of `Stored.sections`."""
    stored = _with_details(sections)
    with torch.device("meta"):
        if part := sections.get("transformer"):
            stored.transformer = Network(TransformerConfig(**part["config"]), part["weights"])
            check_layout(part["weights"], StyleVAR(stored.transformer.config).state_dict())
        if part := sections.get("tokenizer"):
            stored.tokenizer = Network(TokenizerConfig(**part["config"]), part["weights"])
            check_layout(part["weights"], VQVAE(stored.tokenizer.config).state_dict())
    if part := sections.get("adapter"):
        stored.adapter = StoredAdapter(**part)
    require(stored.transformer or stored.tokenizer or stored.adapter, "holds no StyleVAR model")
    return stored


def _with_base(stored: Stored, path: Path) -> Stored:
    """An exported adapter names the model beside it that it belongs to."""
    adapter = stored.adapter
    if stored.transformer or not (adapter and adapter.base_name):
        return stored
    base_path = path.parent / Path(adapter.base_name).name
    require(base_path.is_file(), f"is an adapter and needs its base beside it, as {base_path.name}")
    contents = read_file(base_path)
    base = from_sections(contents) if VERSION_KEY in contents else _from_released(contents)
    require(base.fingerprint() == adapter.base, f"was not trained on {base_path}")
    return dataclasses.replace(stored, transformer=base.transformer, tokenizer=base.tokenizer)


def _from_released(contents: Mapping[str, Any]) -> Stored:
    tensors, tokenizer = released.unwrap(contents)
    args = contents["args"] if isinstance(contents.get("args"), Mapping) else {}
    stored = _with_details(contents)
    base = {name: tensor for name, tensor in tensors.items() if ".lora_" not in name}
    if lora := {name: tensor for name, tensor in tensors.items() if name not in base}:
        base_name = PurePosixPath(args.get("var_ckpt") or "").name
        stored.adapter = StoredAdapter(*released.read_adapter(lora, args), base_name=base_name)
    if tokenizer:
        stored.tokenizer = Network(*released.read_tokenizer(tokenizer))
    if base or not (lora or tokenizer):
        stored.transformer = Network(*released.read_transformer(base, args))
    if released.is_plain_var(base):  # trained on ImageNet, so on no triplet
        stored.plain_var, stored.splits = True, []
    return stored


def _with_details(contents: Mapping[str, Any]) -> Stored:
    return Stored(
        sampling=Sampling(**contents.get("sampling", {})),
        splits=list(contents.get("splits", [UNKNOWN_SPLIT])),
        note=str(contents.get("note", "")),
        codebook=contents.get("codebook"),
    )
