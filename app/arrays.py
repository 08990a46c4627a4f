"""Tensors and NumPy arrays as a `Stylizer`'s inputs and results."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from stylevar.utils.errors import require
from stylevar.utils.images import flatten, to_image, to_tensor


def is_batch(source: object) -> bool:
    return isinstance(source, Tensor | np.ndarray) and source.ndim == 4


def is_list(source: object) -> bool:
    return isinstance(source, Sequence) and not isinstance(source, str | bytes)


def as_source(source: Any) -> Any:
    """One image's tensor or array as a PIL image. Anything else is returned as it is."""
    if isinstance(source, Tensor):
        shape = tuple(source.shape)
        valid = len(shape) == 3 and shape[0] in (1, 3) and source.numel()
        require(valid, f"a tensor must be shaped (3, H, W) or (B, 3, H, W), not {shape}")
        require(source.is_floating_point(), f"a tensor must hold floats, not {source.dtype}")
        low, high = (float(value) for value in source.detach().aminmax())
        require(low > -0.01 and high < 1.01, f"a tensor must be in [0, 1], not [{low:g}, {high:g}]")
        return to_image(source.expand(3, -1, -1))
    if isinstance(source, np.ndarray):
        require(source.dtype == np.uint8, f"an array must hold uint8, not {source.dtype}")
        valid = source.size and (source.ndim == 2 or source.shape[2:] in ((3,), (4,)))
        require(
            valid, f"an array must be shaped (H, W, 3), (H, W, 4) or (H, W), not {source.shape}"
        )
        return Image.fromarray(source)
    return source


def like(content: Any, images: Sequence[Image.Image]) -> Any:
    """The results for one content, or for a batch of them, in the form that `content` came in."""
    if isinstance(content, Tensor):
        tensors = torch.stack([to_tensor(flatten(image)) for image in images]).to(content)
        return (tensors if is_batch(content) else tensors[0]).contiguous()
    if isinstance(content, np.ndarray):
        mode = "RGBA" if content.ndim > 2 and content.shape[-1] == 4 else "RGB"
        arrays = np.stack([np.asarray(image.convert(mode)) for image in images])
        return arrays if is_batch(content) else arrays[0]
    return images[0]
