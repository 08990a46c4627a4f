"""What a measure is: a comparison of pictures with references, for metrics and rewards alike."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from stylevar.utils.data.datasets import Batch

Embed = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Measure:
    """Compares N images with N references, or all with one, in float32: (N,).

    A measure with `of_set` gives a vector for each image, and that function scores all of them.
    """

    title: str
    compare: Callable[[Tensor, Any], Tensor]
    higher_is_better: bool = False
    against: Literal["target", "content", "style", "batch"] = "target"
    is_ratio: bool = False  # its mean is geometric
    of_set: Callable[[np.ndarray], float] | None = None
    name: str = ""
    substitute: str = ""  # its networks, if they are not those that the name implies
    setup: str = ""  # a digest of its weights or code

    @property
    def key(self) -> str:
        """The name under which values are reported. It never hides a substitute."""
        return f"{self.name}[{self.substitute}]" if self.substitute else self.name

    @torch.no_grad()
    def __call__(self, images: Tensor, references: Tensor | Batch) -> Tensor:
        if isinstance(references, Batch) and self.against != "batch":
            references = getattr(references, self.against)
        with torch.autocast(images.device.type, enabled=False):
            return self.compare(images, references)


def cosine(embed: Embed) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda images, references: torch.cosine_similarity(embed(images), embed(references))


def remembered(embed: Embed, count: int = 128) -> Embed:
    """`embed` with a memory of the last images, since rows, items and measures share many."""
    known: dict[bytes, Tensor] = {}

    def remembering(images: Tensor) -> Tensor:
        results = []
        for image in images:
            key = hashlib.sha256(image.cpu().contiguous().numpy().data).digest()
            known[key] = known.pop(key) if key in known else embed(image[None])[0]
            results.append(known[key])
            if len(known) > count:
                del known[next(iter(known))]
        return torch.stack(results)

    return remembering
