"""`stylevar export`: a checkpoint without its training state, in either layout."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from stylevar.models.checkpoints import catalog
from stylevar.models.checkpoints.format import Network, Stored, read_stored
from stylevar.models.checkpoints.load import whole_transformer
from stylevar.utils.checkpoint import Weights, fingerprint
from stylevar.utils.config import parse_config
from stylevar.utils.errors import InputError, naming, require
from stylevar.utils.files import check_output


@dataclass
class ExportConfig:
    """Rewrite a checkpoint as one plain model, with any adapter baked in, or as its adapter."""

    ckpt: str = ""
    """mini, sft, grpo or a path."""
    out: str = ""
    """The file to write."""
    released: bool = False
    """Write the layout that the authors' code loads, which leaves out the VQ-VAE."""
    base: str | None = None
    """Write only the adapter. It then loads as a whole model, with this file beside it."""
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
    bases = [catalog.locate(config.base)] if config.base else []
    check_output(out, [path, *bases])
    stored = read_stored(path)
    stored.sampling = stored.sampling.override(temperature=config.temperature, fade=config.fade)
    with naming(path):
        if bases:
            require(not config.released, "an adapter cannot be written in the released layout")
            _keep_adapter(stored, bases[0], config.half)
        else:
            _bake(stored, config.half)
    stored.write(out, config.released)
    print(f"Wrote {out}")


def _bake(stored: Stored, half: bool) -> None:
    architecture, weights = whole_transformer(stored)
    stored.transformer = Network(architecture, _copied(weights, half))
    if stored.tokenizer:
        stored.tokenizer.weights = _copied(stored.tokenizer.weights.items(), half)
    if stored.adapter:
        stored.note, stored.adapter = f"{stored.note} merged its own adapter".strip(), None


def _keep_adapter(stored: Stored, base_path: Path, half: bool) -> None:
    base, adapter = read_stored(base_path), stored.adapter
    if adapter is None:
        raise InputError("holds no LoRA adapter")
    require(base.transformer and not base.adapter, f"{base_path} is not a plain model")
    require(adapter.base == base.fingerprint(), f"was not trained on {base_path}")
    merged = stored.transformer and fingerprint(stored.transformer.weights) != adapter.base
    require(not merged, "has merged into its base during training; export it without --base")
    adapter.weights, adapter.base_name = _copied(adapter.weights.items(), half), base_path.name
    stored.transformer = stored.tokenizer = None


def _copied(weights: Iterable[tuple[str, Tensor]], half: bool) -> Weights:
    """Copies, or a view of a released matrix would take its dead rows into the file."""
    return {name: t.half() if half and t.ndim > 1 else t.clone() for name, t in weights}
