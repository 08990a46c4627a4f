"""`stylevar export`: a checkpoint without its training state, in either layout."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from stylevar.models import catalog
from stylevar.models.loading import whole_transformer
from stylevar.models.stored import Network, read_stored
from stylevar.utils.checkpoint import Weights
from stylevar.utils.config import parse_config
from stylevar.utils.errors import naming, require
from stylevar.utils.files import check_output


@dataclass
class ExportConfig:
    """Rewrite a checkpoint as one plain model, with any adapter baked in."""

    ckpt: str = ""
    """mini, sft, grpo or a path."""
    out: str = ""
    """The file to write."""
    released: bool = False
    """Write the layout that the authors' code loads, which leaves out the VQ-VAE."""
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
    check_output(out, [path])
    stored = read_stored(path)
    stored.sampling = stored.sampling.override(temperature=config.temperature, fade=config.fade)
    with naming(path):
        architecture, weights = whole_transformer(stored)
    stored.transformer = Network(architecture, _copied(weights, config.half))
    if stored.tokenizer:
        stored.tokenizer.weights = _copied(stored.tokenizer.weights.items(), config.half)
    if stored.adapter:
        stored.note, stored.adapter = f"{stored.note} merged its own adapter".strip(), None
    stored.write(out, config.released)
    print(f"Wrote {out}")


def _copied(weights: Iterable[tuple[str, Tensor]], half: bool) -> Weights:
    """Copies, or a view of a released matrix would take its dead rows into the file."""
    return {name: t.half() if half and t.ndim > 1 else t.clone() for name, t in weights}
