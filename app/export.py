"""`stylevar export`: a checkpoint without its training state, in either layout."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from stylevar.models.checkpoints import catalog
from stylevar.models.checkpoints.format import Network, Stored, read_stored
from stylevar.models.checkpoints.load import whole_transformer
from stylevar.utils.checkpoint import Weights, check_model_output, read_file, write_checkpoint
from stylevar.utils.config import parse_config
from stylevar.utils.errors import InputError, naming, require


@dataclass
class ExportConfig:
    """Rewrite a checkpoint as one plain model, with any adapter baked in, or as its adapter."""

    ckpt: str = ""
    """mini, sft, grpo or a path."""
    out: str = ""
    """The file to write."""
    released: bool = False
    """Write the layout that the authors' code loads, which leaves out the VQ-VAE."""
    adapter: bool = False
    """Write only the adapter, a small file that loads as a model wherever its base is found."""
    base: str | None = None
    """The same, given the base."""
    overwrite: bool = False
    """Replace --out if it exists."""
    half: bool = False
    """Store the weights in float16, at half the size."""
    temperature: float | None = None
    """The sampling temperature that the model is to use by default."""
    fade: bool | None = None
    """Whether strength is also to mix the style with the content's own."""


def main(argv: list[str]) -> None:
    config = parse_config(ExportConfig, argv, "stylevar export")
    require(config.ckpt and config.out, "give --ckpt and --out")
    path, out = catalog.locate(config.ckpt), Path(config.out)
    contents = read_file(path)
    if networks := contents.keys() & {"upscaler", "decoder"}:
        check_model_output(out, [path], config.overwrite)
        section = contents[networks.pop()]
        section["weights"] = _copied(section["weights"].items(), config.half)
        write_checkpoint(
            {k: contents[k] for k in ("upscaler", "decoder", "splits") if k in contents}, out
        )
    else:
        _export_model(config, path, out)
    print(f"Wrote {out}")


def _export_model(config: ExportConfig, path: Path, out: Path) -> None:
    stored = read_stored(path, find_base=not config.base)
    bases = [catalog.locate(config.base)] if config.base else stored.bases
    check_model_output(out, [path, *bases], config.overwrite)
    stored.sampling = stored.sampling.override(temperature=config.temperature, fade=config.fade)
    with naming(path):
        if config.base or config.adapter:
            require(not config.released, "an adapter cannot be written in the released layout")
            _keep_adapter(stored, bases, config.half)
        else:
            _bake(stored, config.half)
    stored.write(out, config.released)


def _bake(stored: Stored, half: bool) -> None:
    architecture, weights = whole_transformer(stored)
    stored.transformer = Network(architecture, _copied(weights, half))
    if stored.tokenizer:
        stored.tokenizer.weights = _copied(stored.tokenizer.weights.items(), half)
    if stored.adapter:
        stored.note, stored.adapter = f"{stored.note} merged its own adapter".strip(), None


def _keep_adapter(stored: Stored, bases: list[Path], half: bool) -> None:
    if (adapter := stored.adapter) is None:
        raise InputError("holds no LoRA adapter")
    if bases:
        base = read_stored(bases[0])
        require(adapter.base == base.fingerprint(), f"was not trained on {bases[0]}")
    merged = stored.transformer and not stored.bases
    require(not merged, "has merged into its base during training; export it as a whole model")
    require(bases, "its base was not found; name it with --base")
    adapter.weights = _copied(adapter.weights.items(), half)
    adapter.base_name, adapter.base_path = bases[0].name, ""
    stored.transformer = stored.tokenizer = None


def _copied(weights: Iterable[tuple[str, Tensor]], half: bool) -> Weights:
    """Copies, or a view of a released matrix would take its dead rows into the file."""
    return {name: t.half() if half and t.ndim > 1 else t.clone() for name, t in weights}
