"""ResNets of basic blocks, at any width."""

from torch import Tensor, nn


class BasicBlock(nn.Module):
    """As torchvision's, name for name. Importing that takes longer than painting a picture."""

    def __init__(
        self, channels_in: int, channels: int, stride: int = 1, downsample: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(channels_in, channels, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(channels)
        self.conv2 = nn.Conv2d(channels, channels, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(channels)
        self.downsample = downsample

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return hidden.add_(x if self.downsample is None else self.downsample(x)).relu_()


class Shortcut(nn.Conv2d):
    """A 1 x 1 convolution of every other pixel.

    Given a stride and under eight channels, PyTorch's AVX2 backward kernel corrupts memory.
    """

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input[..., ::2, ::2])


def make_resnet(width: int, blocks: int) -> nn.Sequential:
    """Up to the average pool, with 8 x `width` outputs. 64 and 2 give torchvision's ResNet-18."""
    channels = width
    stem = nn.Conv2d(3, channels, 7, stride=2, padding=3, bias=False)
    layers = nn.Sequential(stem, nn.BatchNorm2d(channels), nn.ReLU(True), nn.MaxPool2d(3, 2, 1))
    layers.append(nn.Sequential(*(BasicBlock(channels, channels) for _ in range(blocks))))
    for _ in range(3):
        narrow, channels = channels, 2 * channels
        shortcut = Shortcut(narrow, channels, 1, bias=False)
        first = BasicBlock(narrow, channels, 2, nn.Sequential(shortcut, nn.BatchNorm2d(channels)))
        rest = (BasicBlock(channels, channels) for _ in range(blocks - 1))
        layers.append(nn.Sequential(first, *rest))
    return layers.append(nn.AdaptiveAvgPool2d(1))
