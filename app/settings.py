"""The settings of stylizing. They need no PyTorch, so that `--help` is quick."""

from dataclasses import dataclass, field
from typing import Literal

from stylevar.models.options import Controls, ModelOptions, check_method
from stylevar.utils.errors import require, require_between, require_positive


@dataclass
class Settings(Controls):
    """A method's controls, and those that work the same above every method."""

    native: bool = False
    """Write the method's own output and not one of the content's size."""
    stroke_size: float = 1.0
    """How large the upscaler's marks are beside the photograph, from 0.5 to 4."""
    keep_colors: bool = False
    """Take only the luminance from the result, and the colours from the content."""
    match_colors: bool = False
    """Give the style image the content's colours first (CORAL)."""
    style_weights: list[float] = field(
        default_factory=list, metadata={"help": "How much of each style to mix. Unset: equal."}
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between(self, 0.5, 4, "stroke_size")
        weights = self.style_weights
        valid = not weights or (all(w >= 0 for w in weights) and 0 < sum(weights) < float("inf"))
        require(valid, f"style_weights must not be negative or all zero, not {weights}")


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
    """A name, a path or a hub id. Unset: grpo if downloaded. For AdaIN and EFDM, the decoder."""
    method: str = "stylevar"
    """stylevar, adain, efdm, adamean, adastd, hm, gatys, palette or your module:name."""
    seed: int = 0
    """Decides the random draws."""
    samples: int = 1
    """Pictures per pair, with seeds from --seed up."""
    mask: list[str] = field(
        default_factory=list, metadata={"help": "One per style: white where it is to go."}
    )
    strip: bool = False
    """Write a row of StyleVAR's pictures after each scale in place of the result."""
    format: Literal["png", "jpg"] = "png"
    """The kind of file that a folder run writes."""
    plain_names: bool = False
    """Leave the digest out of a folder run's names. A file that differs is then an error."""
    batch_size: int = 8
    """Pictures painted together."""

    def __post_init__(self) -> None:
        ModelOptions.__post_init__(self)
        Settings.__post_init__(self)
        require(self.content and self.style and self.out, "give --content, --style and --out")
        check_method(self.method)
        require_positive(self, "samples", "batch_size")

    @property
    def seeds(self) -> range:
        return range(self.seed, self.seed + self.samples)
