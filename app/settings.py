"""The settings of one stylization. They need no PyTorch, so that `--help` is quick."""

from dataclasses import dataclass, field

from stylevar.models.options import Controls
from stylevar.utils.errors import require


@dataclass
class Settings(Controls):
    """A method's controls, and those that work the same above every method."""

    native: bool = False
    """Write the method's own output and not one of the content's size."""
    keep_colors: bool = False
    """Take only the luminance from the result, and the colours from the content."""
    match_colors: bool = False
    """Give the style image the content's colours first (CORAL)."""
    style_weights: list[float] = field(
        default_factory=list, metadata={"help": "How much of each style to mix. Unset: equal."}
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        weights = self.style_weights
        valid = not weights or (all(w >= 0 for w in weights) and 0 < sum(weights) < float("inf"))
        require(valid, f"style_weights must not be negative or all zero, not {weights}")
