"""A picture's closeness to a content and to a style, which needs no target."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from stylevar.models.perceptual.backbone import Backbone, gram, squared_error
from stylevar.utils.images import luminance
from stylevar.utils.seeds import generator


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


def layouts(images: Tensor) -> Tensor:
    """Unit vectors whose products are the correlations of the images' luminance: (..., H W)."""
    luma = luminance(images).flatten(-3)
    return F.normalize(luma - luma.mean(-1, keepdim=True), dim=-1)


def palettes(images: Tensor) -> Tensor:
    """Vectors whose L1 distances are sliced Wasserstein distances between the pixels' colours."""
    directions = F.normalize(torch.randn(16, 3, generator=generator("palette"))).to(images)
    ranked = (directions @ images.flatten(-2)).sort().values
    step = max(ranked.shape[-1] // 64, 1)
    return ranked[..., step // 2 :: step].flatten(-2)
