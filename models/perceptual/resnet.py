"""Feature maps of an ImageNet ResNet-18."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torchvision.models import resnet18
from torchvision.transforms.functional import normalize

from stylevar.utils.checkpoint import Weights, assign_weights, read_file
from stylevar.utils.errors import naming
from stylevar.utils.hub import fetch

IMAGENET_MEAN = [0.485, 0.456, 0.406]
IMAGENET_STD = [0.229, 0.224, 0.225]


def load_resnet18(source: str) -> nn.Sequential:
    """ResNet-18 up to its average pool, from a weights file or a timm model on Hugging Face."""
    is_file = Path(source).suffix in (".pth", ".pt", ".bin", ".safetensors")
    path = Path(source) if is_file else fetch(source, "model.safetensors")
    weights: Weights = read_file(path)
    with torch.device("meta"):
        network = resnet18()
    # torchvision's own file is older than BatchNorm's step counters.
    counters = {name: torch.tensor(0) for name in network.state_dict() if "num_batches" in name}
    with naming(path):
        assign_weights(network, counters | weights)
    return nn.Sequential(*list(network.children())[:-1])


class ResNetFeatures(nn.Module):
    """The maps after the stem and after each of the first `stages` stages."""

    def __init__(self, source: str, stages: int = 2) -> None:
        super().__init__()
        layers = load_resnet18(source)
        self.parts = nn.ModuleList([layers[:3], layers[3:5], *layers[5:8]][: stages + 1])
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor) -> list[Tensor]:
        x = normalize(images, IMAGENET_MEAN, IMAGENET_STD)
        x = x.contiguous(memory_format=torch.channels_last)
        return [x := part(x) for part in self.parts]


def feature_distance(maps: list[Tensor], references: list[Tensor]) -> Tensor:
    """Squared error relative to the reference's energy, averaged over the layers: (B,)."""
    errors = [
        (ours - theirs).square().mean((1, 2, 3), dtype=torch.float32)
        / theirs.square().mean((1, 2, 3), dtype=torch.float32).clamp_min(1e-8)
        for ours, theirs in zip(maps, references, strict=True)
    ]
    return torch.stack(errors).mean(0)
