"""What a checkpoint holds, whoever wrote it, in this project's names."""

import dataclasses
import itertools
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from stylevar.models.checkpoints import catalog, released
from stylevar.models.sampling import Sampling
from stylevar.models.scales import PAPER_BLEND_WEIGHTS
from stylevar.models.stylevar import StyleVAR, TransformerConfig
from stylevar.models.tokenizer.autoencoder import TokenizerConfig
from stylevar.models.tokenizer.vqvae import VQVAE
from stylevar.utils.checkpoint import (
    KEPT_BASES,
    VERSION_KEY,
    Weights,
    check_layout,
    fingerprint,
    model_section,
    read_file,
    require_finite,
    write_checkpoint,
    write_file,
)
from stylevar.utils.data.history import HISTORY_KEY, UNKNOWN_STAGE, Stage
from stylevar.utils.errors import InputError, naming, require
from stylevar.utils.hub import fetch_model, hub_id_of, is_hub_id
from stylevar.utils.lora import StoredAdapter
from stylevar.utils.model_folder import is_model_folder
from stylevar.utils.seeds import derive_seed

Config = TypeVar("Config", TransformerConfig, TokenizerConfig)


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
    history: list[Stage] = field(default_factory=list)
    upscaler_name: str = ""  # `mini` or `none`, where a saved `Stylizer` chose one
    note: str = ""  # says what was merged to make these weights
    codebook: Tensor | None = None  # identifies a tokenizer that the file does not hold
    plain_var: bool = False  # the transformer lacks the ResNets and `feat_emb`
    bases: list[Path] = field(default_factory=list)  # the other files that it was completed from
    base_is_folded: bool = False  # the base had an adapter of its own, which is now baked in
    tokenizer_is_own: bool = False  # the tokenizer is not the one that the base would have
    files: dict[Path, Mapping[str, Any]] = field(default_factory=dict)  # each one, as it was read

    def fingerprint(self) -> str:
        """Identifies the transformer's live weights, in whichever form they are stored."""
        if self.adapter and self.base_is_folded:  # baking may round otherwise on another machine
            return f"{derive_seed(self.adapter.base, fingerprint(self.adapter.weights)):016x}"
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
        require_finite(self.transformer.weights)
        model = released.write_transformer(config, self.transformer.weights)
        model = {name: tensor.contiguous() for name, tensor in model.items()}
        write_file({"model": model, "args": released.write_args(config), **self._details()}, path)

    def _details(self) -> dict[str, Any]:
        codebook = self.known_codebook()
        return {
            "sampling": dataclasses.asdict(self.sampling),
            HISTORY_KEY: self.history,
            "note": self.note,
            "upscaler_name": self.upscaler_name,
            "codebook": None if codebook is None else codebook.clone(),
        }


def read_stored(path: Path, find_base: bool = True, above: tuple[Path, ...] = ()) -> Stored:
    """Open a file of this project's format or of any released form. Nothing may be missing.

    One of this project's adapters is completed with its base, if that can be found. `above` holds
    the adapters whose search led here.
    """
    contents = read_file(path)
    with naming(path):
        try:
            if VERSION_KEY not in contents:
                return dataclasses.replace(_from_released(contents), files={path: contents})
            stored = dataclasses.replace(from_sections(contents), files={path: contents})
            incomplete = find_base and stored.adapter and not stored.transformer
            return _with_base(stored, path, contents, above) if incomplete else stored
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


def _with_base(
    stored: Stored, path: Path, contents: Mapping[str, Any], above: tuple[Path, ...]
) -> Stored:
    """Look beside the adapter, where its run found or kept the base, by name, and on the hub."""
    adapter = stored.adapter
    assert adapter is not None
    started = (
        adapter.base_path or contents.get("training", {}).get("settings", {}).get("ckpt") or ""
    )
    beside = path.parent / Path(adapter.base_name or started).name
    above = (*above, path.resolve())
    kept = [*path.parent.glob(KEPT_BASES), Path(adapter.kept_path)]
    renamed = Path(started).parent.glob("step-*.pth")  # a run's `latest.pth`, as it goes on
    near = dict.fromkeys([beside, Path(started), *kept, *renamed, *catalog.named_models().values()])
    hub_id = adapter.base_source or hub_id_of(Path(started))
    for place in itertools.chain(near, map(fetch_model, filter(is_hub_id, [hub_id]))):
        if (place.is_file() or is_model_folder(place)) and place.resolve() not in above:
            with suppress(InputError):
                base = read_stored(place, above=above)
                if base.transformer and base.fingerprint() == adapter.base:
                    return _on_top_of(stored, base, place)
    if adapter.base_source in catalog.RELEASED:
        catalog.locate(adapter.base_source)  # which says how to download it
    if adapter.base_name:
        require(not beside.is_file(), f"was not trained on {beside}")
        raise InputError(f"is an adapter and needs its base beside it, as {beside.name}")
    return stored


def _on_top_of(stored: Stored, base: Stored, base_path: Path) -> Stored:
    transformer = base.transformer
    assert transformer is not None
    if base.adapter:
        blend_weights = base.adapter.blend_weights or transformer.config.blend_weights
        config = dataclasses.replace(transformer.config, blend_weights=blend_weights)
        transformer = Network(config, dict(base.adapter.folded_into(transformer.weights)))
    return dataclasses.replace(
        stored,
        transformer=transformer,
        tokenizer=stored.tokenizer or base.tokenizer,
        tokenizer_is_own=bool(stored.tokenizer),
        codebook=base.known_codebook(),
        files=stored.files | base.files,
        bases=[base_path, *base.bases],
        base_is_folded=bool(base.adapter),
    )


def _from_released(contents: Mapping[str, Any]) -> Stored:
    tensors, tokenizer = released.unwrap(contents)
    args = contents["args"] if isinstance(contents.get("args"), Mapping) else {}
    stored = _with_details(contents)
    base = {name: tensor for name, tensor in tensors.items() if ".lora_" not in name}
    if lora := {name: tensor for name, tensor in tensors.items() if name not in base}:
        base_name = PurePosixPath(args.get("var_ckpt") or "").name
        stored.adapter = StoredAdapter(*released.read_adapter(lora, args), base_name=base_name)
        stored.adapter.blend_weights = PAPER_BLEND_WEIGHTS  # their GRPO ignores the base's own
    if tokenizer:
        stored.tokenizer = Network(*released.read_tokenizer(tokenizer))
    if base or not (lora or tokenizer):
        stored.transformer = Network(*released.read_transformer(base, args))
    if released.is_plain_var(base):  # trained on ImageNet, so on no triplet
        stored.plain_var, stored.history = True, []
    return stored


def _with_details(contents: Mapping[str, Any]) -> Stored:
    return Stored(
        sampling=Sampling(**contents.get("sampling", {})),
        history=list(contents.get(HISTORY_KEY, [UNKNOWN_STAGE])),
        note=str(contents.get("note", "")),
        upscaler_name=str(contents.get("upscaler_name", "")),
        codebook=contents.get("codebook"),
    )
