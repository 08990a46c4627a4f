"""The upscaler's encoder and decoder. Both work at three levels, of strides 2, 4 and 8."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylevar.utils.errors import require

_VECTOR = 128
_PIXEL_WIDTH = 16


@dataclass
class UpscalerConfig:
    """The upscaler's sizes, finest level first."""

    channels: tuple[int, int, int] = (32, 64, 128)
    """Channels of the encoder's maps."""
    widths: tuple[int, int, int] = (48, 96, 160)
    """Channels of the decoder."""
    blocks: tuple[int, int, int] = (1, 2, 2)
    """Residual blocks of the decoder."""

    def __post_init__(self) -> None:
        sizes = (*self.channels, *self.widths, *self.blocks)
        require(min(sizes) > 0, f"the upscaler's sizes must be above 0, not {sizes}")


class Materials(NamedTuple):
    """What the decoder draws from. All of it is computed without a trained decoder."""

    pixels: Tensor  # the guide, the collage and the photograph: (B, 9, H, W)
    maps: list[Tensor]  # at each level: the matched, the collage's and the photograph's maps
    style: Tensor  # the means and deviations of the style's pixels and maps: (B, 2 (3 + channels))


def _conv(channels_in: int, channels: int, side: int = 3, stride: int = 1) -> nn.Conv2d:
    """Zero padding would show the network where the borders are, and it would draw lines there."""
    padding = (side - stride) // 2
    return nn.Conv2d(channels_in, channels, side, stride, padding, padding_mode="replicate")


def _doubled(maps: Tensor) -> Tensor:
    """Bilinear, because a learned enlargement leaves a regular screen in flat areas."""
    with torch.autocast(maps.device.type, enabled=False):
        return F.interpolate(maps, scale_factor=2, mode="bilinear")


class Block(nn.Module):
    """A residual block. Given `vector` channels, a vector scales and shifts its hidden maps."""

    def __init__(self, width: int, vector: int = 0) -> None:
        super().__init__()
        self.first, self.second = _conv(width, width), _conv(width, width)
        self.modulation = nn.Linear(vector, 2 * width) if vector else None

    def forward(self, x: Tensor, vector: Tensor | None = None) -> Tensor:
        hidden = self.first(x)
        if self.modulation is not None:
            scale, shift = self.modulation(vector)[..., None, None].chunk(2, 1)
            hidden = torch.addcmul(shift, hidden, 1 + scale)
        return self.second(hidden.relu_()).add_(x)


class Encoder(nn.Module):
    """Imitates the first principal components of a VGG's `relu2_1`, `relu3_1` and `relu4_1`."""

    def __init__(self, config: UpscalerConfig) -> None:
        super().__init__()
        fine, middle, coarse = config.channels
        self.levels = nn.ModuleList(
            [
                nn.Sequential(_conv(3, fine, 6, 2), nn.ReLU(True), Block(fine)),
                nn.Sequential(_conv(fine, middle, 4, 2), nn.ReLU(True), Block(middle)),
                nn.Sequential(_conv(middle, coarse, 4, 2), Block(coarse), Block(coarse)),
            ]
        )
        self.heads = nn.ModuleList(nn.Conv2d(count, count, 1) for count in config.channels)

    def forward(self, images: Tensor) -> list[Tensor]:
        x, maps = (4 * images - 2).contiguous(memory_format=torch.channels_last), []
        for level, head in zip(self.levels, self.heads, strict=True):
            x = level(x)
            maps.append(head(x))
        return maps


class DecoderLevel(nn.Module):
    def __init__(self, channels: int, width: int, blocks: int, finer_width: int) -> None:
        super().__init__()
        self.maps_in = nn.Conv2d(3 * channels, width, 1)
        self.pixels_in = nn.Conv2d(9, width, 1, bias=False)
        self.blocks = nn.ModuleList(Block(width, _VECTOR) for _ in range(blocks))
        self.out = nn.Conv2d(width, finer_width, 1)

    def forward(self, x: Tensor | None, maps: Tensor, pixels: Tensor, vector: Tensor) -> Tensor:
        own = self.maps_in(maps).add_(self.pixels_in(pixels))
        x = own if x is None else own.add_(x)
        for block in self.blocks:
            x = block(x, vector)
        return _doubled(self.out(x))


class Decoder(nn.Module):
    """picture = guide + gate x (collage - guide) + a correction, and it draws the last two."""

    def __init__(self, config: UpscalerConfig) -> None:
        super().__init__()
        self.style_in = nn.Linear(2 * (3 + sum(config.channels)), _VECTOR)
        self.strength_in = nn.Linear(1, _VECTOR, bias=False)
        finer = (_PIXEL_WIDTH, *config.widths[:-1])
        sizes = zip(config.channels, config.widths, config.blocks, finer, strict=True)
        self.levels = nn.ModuleList(DecoderLevel(*level) for level in sizes)
        self.pixels_in = _conv(9, _PIXEL_WIDTH)
        self.out = _conv(_PIXEL_WIDTH, 4)
        nn.init.zeros_(self.out.weight)

    def forward(self, materials: Materials, strength: Tensor) -> Tensor:
        """The unclamped pictures, (B, 3, H, W). `strength`, (B,), is from -1 to 1."""
        vector = F.silu(self.style_in(materials.style) + self.strength_in(strength[:, None]))
        pyramid = [(4 * materials.pixels - 2).to(vector.dtype, memory_format=torch.channels_last)]
        for _ in self.levels:
            pyramid.append(F.avg_pool2d(pyramid[-1], 2))
        x = None
        for level, maps in zip(self.levels[::-1], materials.maps[::-1], strict=True):
            x = level(x, maps, pyramid.pop(), vector)
        correction, gate = self.out(self.pixels_in(pyramid[0]).add_(x).relu_()).float().split(3, 1)
        guide, collage, _ = materials.pixels.split(3, 1)
        return guide.lerp(collage, (gate - 0.5).sigmoid()) + correction / 4
