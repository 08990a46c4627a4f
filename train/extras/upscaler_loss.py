"""What a finished picture is asked to be: the style's textures on the photograph's shapes."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from stylevar.models.perceptual.backbone import gram, squared_error
from stylevar.models.perceptual.balanced import BalancedBackbone
from stylevar.utils.errors import require_between
from stylevar.utils.images import luminance, roughness

_LAYER_WEIGHTS = (0.2, 0.25, 0.3, 0.25)


@dataclass
class LossWeights:
    """The weights of the upscaler's losses. The style's has 1."""

    content: float = 0.75
    """The error of the deepest maps, each normalised, to the photograph's."""
    outline: float = 0.5
    """One minus the local correlation of the brightness with the photograph's, at its edges."""
    guide: float = 1.5
    """The error to the guide over 16 px cells, which is how StyleVAR's painting shows."""
    smudge: float = 6.0
    """The unevenness of that error over 8 px cells, where the photograph is flat."""
    clutter: float = 15.0
    """Any roughness above that of the style's calmer parts, where the photograph is flat."""
    strength_range: float = 2.0
    """Strength 1 divides the first two weights by this, and strength -1 multiplies them."""

    def __post_init__(self) -> None:
        require_between(self, 0, math.inf, "content", "outline", "guide", "smudge", "clutter")
        require_between(self, 1, math.inf, "strength_range")


class Targets(NamedTuple):
    grams: list[Tensor]
    content_maps: Tensor
    roughness: Tensor
    calm: Tensor  # the roughness of the style's calmer parts

    @classmethod
    def of(cls, network: BalancedBackbone, content: Tensor, style: Tensor) -> "Targets":
        grams = [gram(maps) for maps in network(style)]
        calm = F.avg_pool2d(roughness(style), 8).flatten(1).quantile(0.25, 1)
        return cls(grams, _standardised(network(content)[-1]), _mean_step(style), calm)


def picture_losses(
    network: BalancedBackbone,
    pictures: Tensor,
    guide: Tensor,
    content: Tensor,
    targets: Targets,
    strength: Tensor,
    weights: LossWeights,
) -> dict[str, Tensor]:
    """Each picture's losses, (B,), and their weighted sum as `loss`."""
    maps = network(pictures)
    # Logarithms make a faint drawing count as much as a loud painting.
    errors = [
        squared_error(gram(a), b) * len(b[0]) ** 2 for a, b in zip(maps, targets.grams, strict=True)
    ]
    losses = {
        "style": (torch.stack(errors, 1) + 1e-3).log() @ pictures.new_tensor(_LAYER_WEIGHTS),
        "content": squared_error(_standardised(maps[-1]), targets.content_maps),
        "outline": _outline_error(pictures, content),
        "guide": F.avg_pool2d(pictures - guide, 16).abs().mean((1, 2, 3)),
        "smudge": _smudge(pictures - guide, content),
        "clutter": _clutter(pictures, content, targets.calm),
        "overflow": (pictures - pictures.clamp(0, 1)).abs().mean((1, 2, 3)),
        "noise": (_mean_step(pictures) - targets.roughness).relu(),
    }
    faithfulness = weights.content * losses["content"] + weights.outline * losses["outline"]
    losses["loss"] = (
        losses["style"]
        + weights.strength_range**-strength * faithfulness
        + weights.guide * losses["guide"]
        + weights.smudge * losses["smudge"]
        + weights.clutter * losses["clutter"]
        + 5 * losses["overflow"]
        + 10 * losses["noise"]
    )
    return losses


def _standardised(maps: Tensor) -> Tensor:
    """Each channel at mean 0 and deviation 1, unless it is nearly flat."""
    centred = maps.float() - maps.float().mean((2, 3), keepdim=True)
    return centred * (centred.square().mean((2, 3), keepdim=True) + 0.2).rsqrt()


def _mean_step(images: Tensor) -> Tensor:
    return (images.diff(dim=2).abs().mean((1, 2, 3)) + images.diff(dim=3).abs().mean((1, 2, 3))) / 2


def _outline_error(pictures: Tensor, content: Tensor) -> Tensor:
    """SSIM's structure term at half size. It leaves the strokes free where the content is flat."""
    ours, theirs = (luminance(F.avg_pool2d(x, 2)) for x in (pictures, content))
    moments = torch.cat([ours, theirs, ours * ours, theirs * theirs, ours * theirs], 1)
    a, b, aa, bb, ab = F.avg_pool2d(moments.contiguous(), 8, 2).unbind(1)
    own, wanted = (aa - a * a).relu() + 1e-4, (bb - b * b).relu() + 1e-6
    edges = wanted / (wanted + 1e-3)
    return (edges * (1 - (ab - a * b) * (own * wanted).rsqrt())).mean((1, 2))


def _smudge(changes: Tensor, content: Tensor) -> Tensor:
    """How much 8 px cells differ from the 24 px around them, where the content is flat."""
    around = F.avg_pool2d(changes, 24, 4)
    cells = F.avg_pool2d(changes[..., 8:-8, 8:-8], 8, 4)
    tones = luminance(content)
    variance = F.avg_pool2d(tones * tones, 24, 4) - F.avg_pool2d(tones, 24, 4).square()
    return ((-variance / 1e-3).exp() * (cells - around).abs()).mean((1, 2, 3))


def _clutter(pictures: Tensor, content: Tensor, calm: Tensor) -> Tensor:
    own, given = (F.avg_pool2d(roughness(x), 6, 2) for x in (pictures, content))
    return ((-given / 5e-3).exp() * (own - calm[:, None, None, None]).relu()).mean((1, 2, 3))
