"""The interface that StyleVAR and the baselines share, so that what is above them is built once."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from stylevar.models.options import Controls, Progress
from stylevar.utils.data.history import Stage
from stylevar.utils.errors import InputError

Content = TypeVar("Content")
Style = TypeVar("Style")


class Pair(NamedTuple):
    """An encoded content, and the style to paint it in: encoded styles whose weights sum to 1."""

    content: Any
    styles: Sequence[Any]
    weights: Sequence[float]
    seed: int
    progress: Progress | None = None


class Method(ABC, Generic[Content, Style]):
    """A way to transfer style. Images are floats in [0, 1], (1, 3, H, W), on `device`."""

    label: str  # the name to report, with anything about its weights that a reader must know
    device: torch.device
    dtype: torch.dtype = torch.float32
    size: int
    fixed_size = False  # it reads and paints only squares of that side
    compiled = False  # its first call takes far longer than the others
    sampled = False  # the sampling controls and the blend weights apply to it
    default_upscaler = "none"
    unusual = ""  # completes a sentence about how it departs from the paper
    history: Sequence[Stage] = ()

    def uses_seed(self, controls: Controls) -> bool:
        return True

    def papers_controls(self, controls: Controls) -> Controls:
        """The controls with which the paper's protocol runs this method."""
        return controls

    def canvas(self, width: int, height: int) -> tuple[int, int]:
        """The size at which an image is read and painted: a shorter side of `size`.

        Sides are multiples of 8, and a panorama gets no more pixels than a 3:1 image.
        """
        if self.fixed_size:
            return self.size, self.size
        zoom = self.size / max(min(width, height), math.sqrt(width * height / 3))
        across, down = (min(max(8 * round(side * zoom / 8), 32), 8192) for side in (width, height))
        return across, down

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Fingerprints and settings that together decide the output."""

    def sections(self) -> dict[str, Any]:
        """Its own weights, as a checkpoint to share holds them."""
        raise InputError(f"{self.label} has no weights of its own to save")

    @abstractmethod
    def encode_content(self, image: Tensor) -> Content: ...

    @abstractmethod
    def encode_style(self, image: Tensor) -> Style: ...

    @abstractmethod
    def paint(self, pairs: Sequence[Pair], controls: Controls) -> list[Tensor]:
        """An image, (3, H, W), for each pair. Its random draws depend only on its seed."""

    def paint_scales(self, pair: Pair, controls: Controls) -> dict[str, Tensor]:
        """The picture after each scale, under a label. The last is what `paint` gives."""
        raise InputError("only StyleVAR has a strip of scales")

    @torch.no_grad()
    def transfer(self, content: Tensor, style: Tensor, seed: int, controls: Controls) -> Tensor:
        """Encode and paint one pair."""
        pair = Pair(self.encode_content(content), [self.encode_style(style)], [1.0], seed)
        return self.paint([pair], controls)[0]


def weighted_sum(tensors: Iterable[Tensor], weights: Sequence[float]) -> Tensor:
    return weighted_sums(([tensor] for tensor in tensors), weights)[0]


def weighted_sums(rows: Iterable[Sequence[Tensor]], weights: Sequence[float]) -> Sequence[Tensor]:
    """Each column's sum. It takes one row at a time, so a generator needs no memory for all."""
    terms = zip(weights, rows, strict=True)
    weight, first = next(terms)
    if list(weights) == [1]:
        return first
    totals = [(weight * tensor).float() for tensor in first]
    for weight, row in terms:
        totals = [total + weight * tensor for total, tensor in zip(totals, row, strict=True)]
    return [total.to(like.dtype) for total, like in zip(totals, first, strict=True)]


def style_share(strength: float) -> float:
    """AdaIN's trade-off for a strength: 0 at -1, 1 at 0, and an overshoot of a half at 1."""
    return 1 + (strength if strength < 0 else strength / 2)


def saved_upscaler(contents: Mapping[str, Any], path: Path) -> str:
    """The upscaler that a saved `Stylizer` had: its own, `mini` or `none`. Else nothing."""
    if "upscaler" in contents:
        return str(path.absolute())
    return name if (name := contents.get("upscaler_name")) in ("mini", "none") else ""
