"""The six metrics of the paper's table, and two more distances to the target."""

import torch
import torch.nn.functional as F
from torch import Tensor

from stylevar.models.perceptual.backbone import gram, squared_error
from stylevar.models.perceptual.judges import Judges
from stylevar.models.perceptual.measure import Measure, cosine
from stylevar.models.perceptual.ssim import structural_similarity


def style_loss(judges: Judges) -> Measure:
    """The mean squared difference of Gram matrices, summed over five layers."""
    backbone = judges.vgg()

    def compare(*both: Tensor) -> Tensor:
        ours, theirs = (map(gram, backbone(images, backbone.layers.style)) for images in both)
        return torch.stack(list(map(squared_error, ours, theirs))).sum(0)

    return Measure("Style loss", compare, against="style")


def content_loss(judges: Judges) -> Measure:
    """The mean squared difference of one deep layer's maps."""
    backbone = judges.vgg()

    def compare(*both: Tensor) -> Tensor:
        return squared_error(*(backbone(x, [backbone.layers.content])[0] for x in both))

    return Measure("Content loss", compare, against="content")


def lpips(judges: Judges) -> Measure:
    networks = judges.networks
    return Measure("LPIPS", judges.lpips(networks.lpips_net, networks.lpips_trunk, usual="vgg"))


def ssim(judges: Judges, padded: bool = False) -> Measure:
    """The usual one leaves out a border of 5 pixels, which the paper pads with zeros and keeps."""

    def compare(*both: Tensor) -> Tensor:
        exact = (F.pad(images, [5 * padded] * 4).cpu().double() for images in both)
        return structural_similarity(*exact).to(both[0])

    return Measure("SSIM", compare, higher_is_better=True)


def dreamsim(judges: Judges) -> Measure:
    similarity = cosine(judges.dreamsim())
    return Measure("DreamSim", lambda a, b: 1 - similarity(a, b))


def clip(judges: Judges) -> Measure:
    return Measure("CLIP", cosine(judges.clip()), higher_is_better=True)


def dino(judges: Judges) -> Measure:
    tokens = judges.dino()
    return Measure("DINOv2", cosine(lambda images: tokens(images)[:, 0]), higher_is_better=True)


def l1(judges: Judges) -> Measure:
    return Measure("Pixel L1", lambda a, b: (a - b).abs().mean((1, 2, 3)))
