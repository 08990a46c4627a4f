"""The score that needs no target: a picture's closeness to a content and to a style."""

from collections.abc import Sequence

import torch
from torch import Tensor

from stylevar.models.perceptual.backbone import Backbone, gram, squared_error


def describe(backbone: Backbone, images: Tensor) -> list[Tensor]:
    """The content layer's maps, and then the Gram matrix of each style layer, in one pass."""
    layers = backbone.layers
    names = [name for name, used in zip(layers.style, layers.style_weights, strict=True) if used]
    content, *maps = backbone(images, [layers.content, *names])
    return [content, *map(gram, maps)]


def losses(ours: Sequence[Tensor], wanted: Sequence[Tensor]) -> Tensor:
    """From two descriptions, the content loss and then each layer's Gram loss: (B, 1 + layers)."""
    return torch.stack([squared_error(*both) for both in zip(ours, wanted, strict=True)], 1)


def log_score(losses: Tensor, content_weight: float) -> Tensor:
    """-(the mean of the Gram losses' logarithms + content_weight x the content loss's).

    Logarithms make the balance independent of the pair and of each layer's scale. In a plain sum
    VGG's first layer, which sees the colours, would have next to no share.
    """
    logs = losses.clamp_min(1e-20).log()
    return -(logs[:, 1:].mean(1) + content_weight * logs[:, 0])
