"""A picture's closeness to a content and to a style, which needs no target."""

import torch
import torch.nn.functional as F
from torch import Tensor

from stylevar.models.perceptual.backbone import Backbone, gram, squared_error
from stylevar.utils.images import luminance
from stylevar.utils.seeds import generator


def _describe(backbone: Backbone, images: Tensor) -> list[Tensor]:
    """The content layer's maps, and then the Gram matrix of each style layer, in one pass."""
    layers = backbone.layers
    names = [name for name, used in zip(layers.style, layers.style_weights, strict=True) if used]
    content, *maps = backbone(images, [layers.content, *names])
    return [content, *map(gram, maps)]


def log_score(
    backbone: Backbone, outputs: Tensor, content: Tensor, style: Tensor, content_weight: float
) -> Tensor:
    """-(mean log Gram loss + content_weight x log content loss), for (B, G, 3, H, W): (B, G).

    Logarithms make the balance independent of the pair and of each layer's scale. In a plain sum
    VGG's first layer, which sees the colours, would have next to no share.
    """
    wanted = [backbone(content, [backbone.layers.content])[0], *_describe(backbone, style)[1:]]
    parts = zip(_describe(backbone, outputs.flatten(0, 1)), wanted, strict=True)
    errors = [
        squared_error(own, part.repeat_interleave(outputs.shape[1], 0)) for own, part in parts
    ]
    logs = torch.stack(errors, 1).clamp_min(1e-20).log()
    return -(logs[:, 1:].mean(1) + content_weight * logs[:, 0]).view(outputs.shape[:2])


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
