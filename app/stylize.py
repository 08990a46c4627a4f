"""`stylevar stylize`: two files, or every pair of two folders."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from stylevar.models.options import MethodName, ModelOptions
from stylevar.settings import Settings
from stylevar.utils.config import parse_config
from stylevar.utils.errors import require, require_positive
from stylevar.utils.files import check_output

if TYPE_CHECKING:
    from stylevar.stylizer import Stylizer


@dataclass
class StylizeConfig(ModelOptions, Settings):
    """Repaint a photograph in a reference image's style."""

    content: str = ""
    """The photograph, or a folder of them."""
    style: list[str] = field(
        default_factory=list, metadata={"help": "A style image, several to mix, or a folder."}
    )
    out: str = ""
    """The file to write; with a folder as input, the folder to write into."""
    ckpt: str | None = None
    """mini, sft, grpo or a path (for AdaIN and EFDM, the decoder). Unset: grpo if downloaded."""
    method: MethodName = "stylevar"
    """StyleVAR or a baseline."""
    seed: int = 0
    """Decides the random draws."""
    samples: int = 1
    """Pictures per pair, with seeds from --seed up."""
    mask: list[str] = field(
        default_factory=list, metadata={"help": "One per style: white where it is to go."}
    )
    strip: bool = False
    """Write a row of StyleVAR's pictures after each scale in place of the result."""
    batch_size: int = 8
    """Pictures painted together."""

    def __post_init__(self) -> None:
        ModelOptions.__post_init__(self)
        Settings.__post_init__(self)
        require(self.content and self.style and self.out, "give --content, --style and --out")
        require_positive(self, "samples", "batch_size")

    @property
    def seeds(self) -> range:
        return range(self.seed, self.seed + self.samples)


def main(argv: list[str]) -> None:
    config = parse_config(StylizeConfig, argv, "stylevar stylize")
    inputs = [Path(name) for name in (config.content, *config.style, *config.mask)]
    for path in inputs:
        require(path.exists(), f"{path}: no such file or folder")
    if any(path.is_dir() for path in inputs):
        from stylevar.folders import FolderRun

        FolderRun(config).run(lambda: _load(config))
    else:
        _stylize_files(config, inputs)


def _stylize_files(config: StylizeConfig, inputs: list[Path]) -> None:
    from stylevar.folders import render
    from stylevar.stylizer import Job
    from stylevar.utils.images import output_format, save_image

    out = Path(config.out)
    check_output(out, inputs)
    output_format(out)
    outs = (
        [out.with_stem(f"{out.stem}-{seed}") for seed in config.seeds]
        if config.samples > 1
        else [out]
    )
    for path in outs:
        check_output(path, inputs)
    stylizer = _load(config)
    first = stylizer.job(config.content, config.style, config.seed, config.mask)
    jobs = [Job(first.content, first.styles, seed, first.masks) for seed in config.seeds]
    for path, image in zip(outs, render(stylizer, jobs, config), strict=True):
        save_image(image, path)
        print(f"Wrote {path} with {stylizer.method.label}")


def _load(config: StylizeConfig) -> "Stylizer":
    from stylevar.models.methods.load import load_method
    from stylevar.stylizer import Stylizer

    return Stylizer(load_method(config.method, config.ckpt, config))
