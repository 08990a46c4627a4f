"""A ResNet classifier with style mixing between its stages."""

from collections.abc import Collection

import torch
from torch import Tensor, nn

from stylevar.models.perceptual.backbone import imagenet_normalise

_STEM_LAYERS = 4


class Classifier(nn.Module):
    """`trunk` ends in its average pool. `mixing` follows the `stages`, counted from 1."""

    def __init__(
        self, trunk: nn.Sequential, classes: int, mixing: nn.Module, stages: Collection[int]
    ) -> None:
        super().__init__()
        self.trunk, self.mixing, self.stages = trunk, mixing, stages
        norms = [layer for layer in trunk.modules() if isinstance(layer, nn.BatchNorm2d)]
        self.head = nn.Linear(norms[-1].num_features, classes)
        self.requires_grad_(True).to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        """Images in [0, 1] to logits, (B, classes)."""
        x = imagenet_normalise(images).contiguous(memory_format=torch.channels_last)
        for stage, layer in enumerate(self.trunk, 1 - _STEM_LAYERS):
            x = self.mixing(layer(x)) if stage in self.stages else layer(x)
        return self.head(x.flatten(1)).float()
