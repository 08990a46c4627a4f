"""ImageNet VGGs and ResNets as sources of feature maps. The weights decide the architecture."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from stylevar.utils.checkpoint import Weights, assign_weights, bare_weights, read_file
from stylevar.utils.errors import InputError, naming, require
from stylevar.utils.pretrained import find_weights


@dataclass(frozen=True)
class Layers:
    """Where a family of networks is read."""

    style: tuple[str, ...]  # five layers, finest first
    style_weights: tuple[float, ...]  # for Gatys
    content: str
    coarse_content: str  # sees as much of an image of half the size
    encoder: tuple[str, ...]  # for AdaIN and its kin; the last has stride 8


_VGG = Layers(
    style=("conv1_1", "conv2_1", "conv3_1", "conv4_1", "conv5_1"),
    style_weights=(1, 1, 1, 1, 1),
    content="conv4_2",
    coarse_content="conv3_2",
    encoder=("relu1_1", "relu2_1", "relu3_1", "relu4_1"),
)
_RESNET = Layers(
    style=("relu", "layer1", "layer2", "layer3", "layer4"),
    style_weights=(1, 1, 1, 1, 0),
    content="layer2",
    coarse_content="layer1",
    encoder=("relu", "layer1", "layer2"),
)


class Backbone(nn.Module):
    """A frozen stack of named layers that reads images in [0, 1]."""

    def __init__(self, stack: nn.Sequential, layers: Layers, kind: str) -> None:
        super().__init__()
        self.stack, self.layers, self.kind = stack, layers, kind
        self.eval().requires_grad_(False).to(memory_format=torch.channels_last)

    def forward(self, images: Tensor, names: Sequence[str]) -> list[Tensor]:
        """The maps after the named layers. Nothing beyond the deepest is computed."""
        x = images if self.kind == "normalised VGG" else imagenet_normalise(images)
        x, maps = x.to(next(self.parameters()).dtype, memory_format=torch.channels_last), {}
        for name, layer in self.stack.named_children():
            x = layer(x)
            if name in names:
                maps[name] = x
            if len(maps) == len(set(names)):
                break
        return [maps[name] for name in names]

    def pad_by_reflection(self) -> None:
        """Zero padding draws a frame in every map, which sways the statistics of a small crop."""
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d) and any(layer.padding):
                layer.padding_mode = "reflect"


def imagenet_normalise(images: Tensor) -> Tensor:
    return normalise(images, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def normalise(images: Tensor, mean: Sequence[float], std: Sequence[float]) -> Tensor:
    return (images - images.new_tensor(mean)[:, None, None]) / images.new_tensor(std)[:, None, None]


def load_backbone(source: str, average_pooling: bool = False) -> Backbone:
    """Load torchvision's or timm's VGG or ResNet, or AdaIN's normalised VGG."""
    path = find_weights(source)
    weights = dict(bare_weights(read_file(path)))
    with naming(path):
        if "layer1.0.conv1.weight" in weights:
            backbone = _resnet(weights)
        elif "features.0.weight" in weights:
            backbone = _vgg(weights)
        elif "51.weight" in weights:
            backbone = _normalised_vgg(weights)
        else:
            raise InputError("holds neither a VGG nor a ResNet")
    for name, layer in backbone.stack.named_children():
        if average_pooling and isinstance(layer, nn.MaxPool2d):
            pool = _AveragePool(
                layer.kernel_size, layer.stride, layer.padding, layer.ceil_mode, False
            )
            setattr(backbone.stack, name, pool)
    return backbone


class _AveragePool(nn.AvgPool2d):
    def forward(self, input: Tensor) -> Tensor:
        # With padding, some PyTorch releases get the gradient of channels-last maps wrong on CUDA.
        return super().forward(input.contiguous() if self.padding and input.is_cuda else input)


def _resnet(weights: Weights) -> Backbone:
    from torchvision.models.resnet import BasicBlock, Bottleneck, ResNet  # slow, and seldom needed

    blocks = [
        len({name.split(".")[1] for name in weights if name.startswith(f"layer{stage}.")})
        for stage in (1, 2, 3, 4)
    ]
    bottleneck = "layer1.0.conv3.weight" in weights
    with torch.device("meta"):
        network = ResNet(Bottleneck if bottleneck else BasicBlock, blocks)
    stack = nn.Sequential(OrderedDict(list(network.named_children())[:-1]))
    # torchvision's own files are older than BatchNorm's step counters.
    counters = {name: torch.tensor(0) for name in stack.state_dict() if "num_batches" in name}
    assign_weights(stack, counters | {k: v for k, v in weights.items() if not k.startswith("fc.")})
    return Backbone(stack, _RESNET, f"ResNet-{2 + sum(blocks) * (2 + bottleneck)}")


def _vgg(weights: Weights) -> Backbone:
    trunk = {
        k.removeprefix("features."): v for k, v in weights.items() if k.startswith("features.")
    }
    depth = len(trunk) // 2 + 3
    convs = {13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}
    require(depth in convs, "is not VGG-13, VGG-16 or VGG-19 without BatchNorm")
    return Backbone(_vgg_stack(trunk, convs[depth], normalised=False), _VGG, f"VGG-{depth}")


def _normalised_vgg(weights: Weights) -> Backbone:
    """Its first layer does the preprocessing, and it pads by reflection."""
    return Backbone(_vgg_stack(weights, (2, 2, 4, 4, 4), normalised=True), _VGG, "normalised VGG")


def _vgg_stack(weights: Weights, convs: tuple[int, ...], normalised: bool) -> nn.Sequential:
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    with torch.device("meta"):
        if normalised:
            layers["input"] = nn.Conv2d(3, 3, 1)
        channels = 3
        for block, (count, width) in enumerate(
            zip(convs, (64, 128, 256, 512, 512), strict=True), 1
        ):
            if block > 1:
                layers[f"pool{block - 1}"] = nn.MaxPool2d(2, ceil_mode=normalised)
            for place in range(1, count + 1):
                if normalised:
                    layers[f"pad{block}_{place}"] = nn.ReflectionPad2d(1)
                layers[f"conv{block}_{place}"] = nn.Conv2d(
                    channels, width, 3, padding=1 - normalised
                )
                layers[f"relu{block}_{place}"] = nn.ReLU()  # not in place: the input may be kept
                channels = width
    assign_weights(nn.Sequential(*layers.values()), weights)  # the files number their layers
    return nn.Sequential(layers)


def gram(maps: Tensor) -> Tensor:
    """F F^T / (C H W), computed at the maps' precision: (B, C, C) in float32."""
    with torch.autocast(maps.device.type, enabled=False):
        return _SelfProduct.apply(maps.flatten(2).mT).float() / maps[0].numel()


class _SelfProduct(torch.autograd.Function):
    """X^T X. Its gradient takes one product and not two, and stays channels-last."""

    @staticmethod
    def forward(context: Any, rows: Tensor) -> Tensor:
        context.save_for_backward(rows)
        return rows.mT @ rows

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return context.saved_tensors[0] @ (gradient + gradient.mT)


def squared_error(ours: Tensor, theirs: Tensor) -> Tensor:
    """The mean squared difference of each sample, (B,). `theirs` may have a batch of one."""
    return _energy(ours - theirs)


def relative_error(ours: Tensor, theirs: Tensor) -> Tensor:
    """`squared_error` as a share of the energy of `theirs`, which makes networks comparable."""
    return squared_error(ours, theirs) / _energy(theirs).clamp_min(1e-12)


def _energy(values: Tensor) -> Tensor:
    """Each sample's mean square, in one pass that keeps a channels-last map as it lies."""
    dims = tuple(range(1, values.ndim))
    return torch.linalg.vector_norm(values, dim=dims).float().square() / values[0].numel()
