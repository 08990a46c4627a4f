"""The interface that StyleVAR and the baselines share, so that what is above them is built once."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from stylevar.models.options import Controls
from stylevar.utils.errors import InputError

Content = TypeVar("Content")
Style = TypeVar("Style")
# Called with the steps done and the steps in all. An exception that it raises ends the work.
Progress = Callable[[int, int], None]


class Request(NamedTuple):
    """One picture to paint: an encoded content, and encoded styles whose weights sum to 1."""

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
    sampled = False  # the sampling controls and the blend weights apply to it
    upscaled_by_default = False
    unusual = ""  # completes a sentence about how it departs from the paper
    splits: Sequence[dict[str, Any]] = ()  # what each stage of its training saw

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

    @abstractmethod
    def encode_content(self, image: Tensor) -> Content: ...

    @abstractmethod
    def encode_style(self, image: Tensor) -> Style: ...

    @abstractmethod
    def paint(self, requests: Sequence[Request], controls: Controls) -> list[Tensor]:
        """An image, (3, H, W), for each request. Its random draws depend only on its seed."""

    def paint_scales(self, request: Request, controls: Controls) -> dict[str, Tensor]:
        """The picture after each scale, under a label. The last is what `paint` gives."""
        raise InputError("only StyleVAR has a strip of scales")

    @torch.no_grad()
    def transfer(self, content: Tensor, style: Tensor, seed: int, controls: Controls) -> Tensor:
        """Encode and paint one pair."""
        request = Request(self.encode_content(content), [self.encode_style(style)], [1.0], seed)
        return self.paint([request], controls)[0]


def weighted_sum(tensors: Sequence[Tensor], weights: Sequence[float]) -> Tensor:
    if list(weights) == [1]:
        return tensors[0]
    return torch.stack([w * tensor for w, tensor in zip(weights, tensors, strict=True)]).sum(0)


def style_share(strength: float) -> float:
    """AdaIN's trade-off for a strength: 0 at -1, 1 at 0, and an overshoot of a half at 1."""
    return 1 + (strength if strength < 0 else strength / 2)
