"""`stylevar export`: a checkpoint without its training state, as a file or a folder to share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stylevar.models.checkpoints import catalog, sharing
from stylevar.models.checkpoints.format import Stored, read_stored
from stylevar.utils.checkpoint import check_model_output, read_file, write_checkpoint
from stylevar.utils.config import parse_config
from stylevar.utils.data.history import HISTORY_KEY
from stylevar.utils.errors import naming, require
from stylevar.utils.hub import WEIGHT_SUFFIXES
from stylevar.utils.model_folder import check_folder

_FOR_STYLEVAR_ONLY = ("released", "adapter", "base", "whole", "temperature", "fade")


@dataclass
class ExportConfig:
    """Rewrite a checkpoint as one plain model, with any adapter baked in, or as its adapter."""

    ckpt: str = ""
    """A model's name, a path or a hub id."""
    out: str = ""
    """A .pth file, or else a folder, which gets safetensors, a JSON config and a model card."""
    released: bool = False
    """Write the layout that the authors' code loads, which leaves out the VQ-VAE."""
    adapter: bool = False
    """Write only the adapter, which is small and loads as a model wherever its base is found."""
    base: str | None = None
    """The same, given the base."""
    whole: bool = False
    """Bake the adapter in even for a folder, which otherwise names a base that anyone can get."""
    overwrite: bool = False
    """Replace --out if it exists."""
    half: bool = False
    """Store the weights in float16, at half the size."""
    temperature: float | None = None
    """The sampling temperature that the model is to use by default."""
    fade: bool | None = None
    """Whether strength is also to mix the style with the content's own."""

    def __post_init__(self) -> None:
        require(self.ckpt and self.out, "give --ckpt and --out")
        self.adapter = self.adapter or bool(self.base)
        require(not (self.adapter and self.whole), "give --adapter or --whole, not both")
        require(not (self.adapter and self.released), "the released layout cannot hold an adapter")
        require(not (self.released and self.to_folder), "the released layout is a .pth file")

    @property
    def to_folder(self) -> bool:
        return not self.out.endswith(WEIGHT_SUFFIXES)


def main(argv: list[str]) -> None:
    config = parse_config(ExportConfig, argv, "stylevar export")
    path, out = catalog.locate(config.ckpt), Path(config.out)
    contents = read_file(path)
    if contents.keys() & {"upscaler", "decoder"} and not contents.keys() & {
        "transformer",
        "adapter",
    }:
        _check_out(config, [path])
        sections = _network_sections(config, contents)
    elif config.released:
        _model(config, path).write(out, released_layout=True)
        sections = {}
    else:
        sections = _model(config, path).sections()
        sections |= {"upscaler": contents["upscaler"]} if "upscaler" in contents else {}
    if sections:
        (sharing.save_folder if config.to_folder else write_checkpoint)(sections, out)
    print(f"Wrote {out}")


def _check_out(config: ExportConfig, inputs: list[Path]) -> None:
    out = Path(config.out)
    if not config.to_folder:
        check_model_output(out, inputs, config.overwrite)
        return
    require(out.resolve() not in map(Path.resolve, inputs), f"{out}: is also an input")
    check_folder(out, config.overwrite)


def _network_sections(config: ExportConfig, contents: dict[str, Any]) -> dict[str, Any]:
    """An upscaler or a decoder."""
    for name in _FOR_STYLEVAR_ONLY:
        unset = getattr(config, name) is getattr(ExportConfig, name)
        require(unset, f"{config.ckpt}: is no StyleVAR model, so --{name} cannot apply")
    sections = {k: contents[k] for k in ("upscaler", "decoder", HISTORY_KEY) if k in contents}
    for section in (sections[name] for name in sections.keys() - {HISTORY_KEY}):
        section["weights"] = sharing.copied(section["weights"].items(), config.half)
    return sections


def _model(config: ExportConfig, path: Path) -> Stored:
    stored = read_stored(path, find_base=not config.base)
    bases = [catalog.locate(config.base)] if config.base else stored.bases
    _check_out(config, [path, *bases])
    stored.sampling = stored.sampling.override(temperature=config.temperature, fade=config.fade)
    with naming(path):
        if config.adapter:
            return sharing.as_adapter(stored, bases, config.half)
        if config.to_folder and not config.whole:
            return sharing.as_shared(stored, config.half)
        return sharing.as_whole_model(stored, config.half)
