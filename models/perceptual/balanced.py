"""A backbone whose filters count alike, as in the VGG that Gatys and AdaIN were published with."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from stylevar.models.perceptual.backbone import Backbone


class BalancedBackbone(nn.Module):
    """Reads the encoder layers, each filter scaled to a mean activation of 1 over `samples`.

    In torchvision's VGG the deep layers, which carry little colour, otherwise swamp any loss.
    """

    def __init__(self, backbone: Backbone, samples: Sequence[Tensor]) -> None:
        super().__init__()
        self.backbone = backbone
        by_batch = [
            [maps.float().mean((0, 2, 3)) for maps in backbone(images, backbone.layers.encoder)]
            for images in samples
        ]
        means = [torch.stack(layer).mean(0) for layer in zip(*by_batch, strict=True)]
        # A filter that hardly ever fires would be amplified without limit.
        self.gains = [1 / mean.clamp_min(mean.mean() / 4 + 1e-9)[:, None, None] for mean in means]

    def forward(self, images: Tensor) -> list[Tensor]:
        layers = zip(self.backbone(images, self.backbone.layers.encoder), self.gains, strict=True)
        return [maps * gain.to(maps.dtype) for maps, gain in layers]
