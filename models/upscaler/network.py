"""From a small painting, its photograph and its style to the finished picture."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylevar.models.baselines.color import match_covariance
from stylevar.models.baselines.matching import moments
from stylevar.models.upscaler.collage import make_collage
from stylevar.models.upscaler.guide import make_guide
from stylevar.models.upscaler.halves import Decoder, Encoder, Materials, UpscalerConfig
from stylevar.utils.checkpoint import assign_weights, read_file
from stylevar.utils.data.history import HISTORY_KEY, Stage
from stylevar.utils.device import mixed_precision
from stylevar.utils.errors import naming, require
from stylevar.utils.images import roughness

_RIDGE = 0.03  # the encoder's maps have a variance of about 1
_BLANK = 2e-3  # the mean step between neighbouring pixels of a clear sky
_FAINTNESS = 0.6


class UpscalerNetwork(nn.Module):
    """Contents and styles are (B, 3, H, W) in [0, 1]. Their sides are multiples of 16, from 32."""

    def __init__(self, config: UpscalerConfig) -> None:
        super().__init__()
        self.config = config
        self.encoder, self.decoder = Encoder(config), Decoder(config)
        self.to(memory_format=torch.channels_last)

    def describe(self, images: Tensor) -> list[Tensor]:
        """The images, and then their maps at each level."""
        return [images, *self.encoder(images)]

    def gather(self, painting: Tensor, content: list[Tensor], style: list[Tensor]) -> Materials:
        """The decoder's inputs for a painting of any size, and descriptions of its two sources."""
        with mixed_precision(painting.device, torch.float32):
            guide = make_guide(painting, content[0], style[0])
            with torch.no_grad():
                statistics = [moments(maps.float()) for maps in style]
                levels = zip(content[1:], style[1:], statistics[1:], strict=True)
                matched = [_match(own, wanted, mean) for own, wanted, (mean, _) in levels]
                collage, *laid = make_collage([guide, *matched], style)
        return Materials(
            torch.cat([guide, collage, content[0]], 1),
            [torch.cat(level, 1) for level in zip(matched, laid, content[1:], strict=True)],
            torch.cat([value.flatten(1) for both in statistics for value in both], 1),
        )

    def forward(self, painting: Tensor, content: Tensor, style: Tensor) -> Tensor:
        """The finished pictures at the contents' size and the default strength."""
        materials = self.gather(painting, self.describe(content), self.describe(style))
        return self.draw(materials, painting.new_zeros(len(painting))).clamp(0, 1)

    def draw(self, materials: Materials, strength: Tensor) -> Tensor:
        """The decoder's pictures, with fainter strokes where the photograph is quite blank."""
        pictures = self.decoder(materials, strength)
        with mixed_precision(pictures.device, torch.float32):
            guide, _, content = materials.pixels.split(3, 1)
            blank = (-_blurred(roughness(content), 4) / _BLANK).exp()
            return pictures.lerp(guide + _blurred(pictures - guide, 16), _FAINTNESS * blank)


def _blurred(images: Tensor, cell: int) -> Tensor:
    means = F.avg_pool2d(F.avg_pool2d(images, cell), 3, 1, 1, count_include_pad=False)
    return F.interpolate(means, scale_factor=cell, mode="bilinear")


def _match(maps: Tensor, style: Tensor, mean: Tensor) -> Tensor:
    """Give `maps` the style's mean and covariance."""
    centred = maps - maps.mean((2, 3), keepdim=True, dtype=torch.float32)
    matched = match_covariance(centred, style - mean, _RIDGE) + mean
    return matched.to(maps.dtype, memory_format=torch.channels_last)


def load_network(path: Path) -> tuple[UpscalerNetwork, list[Stage]]:
    """A frozen upscaler in float32 on the CPU, and its history."""
    contents = read_file(path)
    with naming(path):
        require("upscaler" in contents, "holds no upscaler")
        section = contents["upscaler"]
        with torch.device("meta"):
            upscaler = UpscalerNetwork(UpscalerConfig(**section["config"]))
        weights = section["weights"].items()
        assign_weights(upscaler, {name: t.to(torch.float32, copy=True) for name, t in weights})
    upscaler.to(memory_format=torch.channels_last)  # a saved folder does not keep the layout
    return upscaler.eval().requires_grad_(False), list(
        section.get(HISTORY_KEY, contents[HISTORY_KEY])
    )
