"""ResNets of basic blocks, at any width."""

from torch import nn
from torchvision.models.resnet import BasicBlock


def make_resnet(width: int, blocks: int) -> nn.Sequential:
    """Up to the average pool, with 8 x `width` outputs. 64 and 2 give torchvision's ResNet-18."""
    channels = width
    stem = nn.Conv2d(3, channels, 7, stride=2, padding=3, bias=False)
    layers = nn.Sequential(stem, nn.BatchNorm2d(channels), nn.ReLU(True), nn.MaxPool2d(3, 2, 1))
    layers.append(nn.Sequential(*(BasicBlock(channels, channels) for _ in range(blocks))))
    for _ in range(3):
        narrow, channels = channels, 2 * channels
        shortcut = nn.Conv2d(narrow, channels, 1, stride=2, bias=False)
        first = BasicBlock(narrow, channels, 2, nn.Sequential(shortcut, nn.BatchNorm2d(channels)))
        rest = (BasicBlock(channels, channels) for _ in range(blocks - 1))
        layers.append(nn.Sequential(first, *rest))
    return layers.append(nn.AdaptiveAvgPool2d(1))
