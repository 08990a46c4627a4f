"""The convolutional halves of the tokenizer. Layers are named as in VAR's checkpoint."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylevar.models.scales import PAPER_SCALES
from stylevar.utils.errors import require, require_positive


@dataclass
class TokenizerConfig:
    """The VQ-VAE's sizes. The defaults are the released tokenizer's."""

    width: int = 160
    """Channels at the finest level."""
    multipliers: tuple[int, ...] = (1, 1, 2, 2, 4)
    """Each level's channels, in widths. Each level halves the side."""
    blocks: int = 2
    """Residual blocks per encoder level; the decoder has one more."""
    attention: bool = True
    """Attend over all positions at the coarsest level."""
    norm_groups: int = 32
    """Groups of each GroupNorm."""
    patch_size: int = 1
    """Side of the pixel patches that are folded into channels before the first layer."""
    latent_channels: int = 32
    """Numbers in a code vector."""
    vocab_size: int = 4096
    """Code vectors in the codebook."""
    scales: tuple[int, ...] = PAPER_SCALES
    """Side of each token map."""
    scale_convs: tuple[int, ...] = (0, 0, 1, 1, 1, 2, 2, 3, 3, 3)
    """Which of the shared smoothing convolutions each scale uses."""

    def __post_init__(self) -> None:
        require_positive(self, "width", "blocks", "norm_groups", "patch_size")
        require_positive(self, "latent_channels", "vocab_size")
        require(
            self.width % self.norm_groups == 0,
            f"width ({self.width}) must be a multiple of norm_groups ({self.norm_groups})",
        )
        require(len(self.scale_convs) == len(self.scales), "scale_convs needs one value per scale")

    @property
    def image_size(self) -> int:
        """Side of the images that the tokenizer reads and draws."""
        return self.scales[-1] * self.patch_size * 2 ** (len(self.multipliers) - 1)


def conv3x3(channels_in: int, channels_out: int) -> nn.Conv2d:
    return nn.Conv2d(channels_in, channels_out, 3, padding=1)


def _norm(config: TokenizerConfig, channels: int) -> nn.GroupNorm:
    return nn.GroupNorm(config.norm_groups, channels, eps=1e-6)


class ResidualBlock(nn.Module):
    def __init__(self, config: TokenizerConfig, channels_in: int, channels: int) -> None:
        super().__init__()
        self.norm1, self.conv1 = _norm(config, channels_in), conv3x3(channels_in, channels)
        self.norm2, self.conv2 = _norm(config, channels), conv3x3(channels, channels)
        widens = channels_in != channels
        self.nin_shortcut = nn.Conv2d(channels_in, channels, 1) if widens else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.conv1(F.silu(self.norm1(x), inplace=True))
        return self.conv2(F.silu(self.norm2(hidden), inplace=True)).add_(self.nin_shortcut(x))


class AttentionBlock(nn.Module):
    """One head over all positions."""

    def __init__(self, config: TokenizerConfig, channels: int) -> None:
        super().__init__()
        self.norm = _norm(config, channels)
        self.qkv = nn.Conv2d(channels, 3 * channels, 1)
        self.proj_out = nn.Conv2d(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.qkv(self.norm(x)).flatten(2).mT.unsqueeze(1).chunk(3, -1)
        attended = F.scaled_dot_product_attention(query, key, value).squeeze(1)
        return x + self.proj_out(attended.mT.unflatten(2, x.shape[2:]))


class Downsample(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(F.pad(x, (0, 1, 0, 1)))


class Upsample(nn.Module):
    """Nearest x2 and a 3x3 convolution, computed at 4/9 of the work.

    Neighbouring taps read the same source pixel, so summing them gives the 4x4 kernel of an
    equivalent transposed convolution.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = conv3x3(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        kernel = F.avg_pool2d(self.conv.weight, 2, stride=1, padding=1, divisor_override=1)
        kernel = kernel.flip(2, 3).transpose(0, 1).contiguous(memory_format=torch.channels_last)
        return F.conv_transpose2d(x, kernel, self.conv.bias, stride=2, padding=1)


class Level(nn.Module):
    """The residual blocks at one resolution, and the step to the next."""

    def __init__(
        self, config: TokenizerConfig, index: int, channels_in: int, *, decoding: bool
    ) -> None:
        super().__init__()
        self.channels = channels = config.width * config.multipliers[index]
        coarsest = index == len(config.multipliers) - 1
        inputs = [channels_in] + [channels] * (config.blocks - 1 + decoding)
        self.block = nn.ModuleList(ResidualBlock(config, n, channels) for n in inputs)
        self.attn = nn.ModuleList(_attention(config, channels, coarsest) for _ in inputs)
        self.downsample = nn.Identity() if decoding or coarsest else Downsample(channels)
        self.upsample = Upsample(channels) if decoding and index else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        for block, attention in zip(self.block, self.attn, strict=True):
            x = attention(block(x))
        return self.upsample(self.downsample(x))


def _attention(config: TokenizerConfig, channels: int, coarsest: bool) -> nn.Module:
    return AttentionBlock(config, channels) if config.attention and coarsest else nn.Identity()


def _middle(config: TokenizerConfig, channels: int) -> nn.Sequential:
    layers = nn.Sequential()
    layers.add_module("block_1", ResidualBlock(config, channels, channels))
    layers.add_module("attn_1", _attention(config, channels, coarsest=True))
    layers.add_module("block_2", ResidualBlock(config, channels, channels))
    return layers


class Encoder(nn.Module):
    """(B, 3, size, size) in [-1, 1] to (B, latent_channels, side, side)."""

    def __init__(self, config: TokenizerConfig) -> None:
        super().__init__()
        self.patch_size, channels = config.patch_size, config.width
        self.conv_in = conv3x3(3 * config.patch_size**2, channels)
        self.down = nn.Sequential()
        for index in range(len(config.multipliers)):
            self.down.append(level := Level(config, index, channels, decoding=False))
            channels = level.channels
        self.mid = _middle(config, channels)
        self.norm_out = _norm(config, channels)
        self.conv_out = conv3x3(channels, config.latent_channels)

    def forward(self, images: Tensor) -> Tensor:
        x = F.pixel_unshuffle(images, self.patch_size)
        x = self.conv_in(x.to(self.conv_in.weight.dtype, memory_format=torch.channels_last))
        return self.conv_out(F.silu(self.norm_out(self.mid(self.down(x))), inplace=True))


class Decoder(nn.Module):
    """(B, latent_channels, side, side) to (B, 3, size, size), near [-1, 1] but not clamped."""

    def __init__(self, config: TokenizerConfig) -> None:
        super().__init__()
        self.patch_size, channels = config.patch_size, config.width * config.multipliers[-1]
        self.conv_in = conv3x3(config.latent_channels, channels)
        self.mid = _middle(config, channels)
        self.up = nn.ModuleList()
        for index in reversed(range(len(config.multipliers))):
            self.up.insert(0, level := Level(config, index, channels, decoding=True))
            channels = level.channels
        self.norm_out = _norm(config, channels)
        self.conv_out = conv3x3(channels, 3 * config.patch_size**2)

    def forward(self, latent: Tensor) -> Tensor:
        x = self.mid(self.conv_in(latent.to(self.conv_in.weight.dtype)))
        for level in reversed(self.up):
            x = level(x)
        x = self.conv_out(F.silu(self.norm_out(x), inplace=True))
        return F.pixel_shuffle(x, self.patch_size)
