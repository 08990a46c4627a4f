"""The decoder that AdaIN, EFDM and their variants share, and its files."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylevar.models.checkpoints import catalog
from stylevar.models.options import ADAIN_DECODER, ADAIN_ENCODER, Rule
from stylevar.models.perceptual.backbone import Backbone
from stylevar.utils.checkpoint import (
    VERSION_KEY,
    assign_weights,
    bare_weights,
    fingerprint,
    read_file,
)
from stylevar.utils.errors import InputError, naming, require
from stylevar.utils.pretrained import find_weights, is_copy_of
from stylevar.utils.seeds import generator

# Brightness, red against green, and yellow against blue. The rows are orthonormal.
_OPPONENTS = ((0.5774, 0.5774, 0.5774), (0.7071, -0.7071, 0.0), (0.4082, 0.4082, -0.8165))


@dataclass
class DecoderConfig:
    """A decoder's sizes, and what it was trained for where that is known."""

    channels: int = 512
    width: int = 256
    rule: str | None = None
    encoder: str = ADAIN_ENCODER
    encoder_fingerprint: str | None = None
    splits: list[dict[str, Any]] = field(default_factory=list)
    balanced: bool = False  # its encoder pads by reflection, and it is a `BalancedDecoder`


class BalancedDecoder(nn.Sequential):
    """For an ordinary ImageNet encoder, whose filters differ in scale and say little of colour.

    It reads the maps of `balanced_features`, and paints on top of the colours that it finds there.
    """

    def __init__(self, channels: int, *layers: nn.Module) -> None:
        super().__init__(*layers)
        self.gains = nn.Buffer(torch.ones(channels))

    def forward(self, input: Tensor) -> Tensor:
        colours = F.conv2d(input[:, -3:], input.new_tensor(_OPPONENTS).T[..., None, None])
        ground = F.interpolate(colours, scale_factor=8, mode="bilinear")
        return 0.5 + ground + super().forward(input * self.gains[:, None, None])


def balanced_features(maps: Tensor, images: Tensor, rule: Rule) -> Tensor:
    """Add three channels, which a rule matches like any other: the mean colour of each cell."""
    if rule == "efdm":  # ties that went by position would put stripes along the bottom edge
        maps = maps + 1e-5 * torch.rand(maps.shape[1:], generator=generator("ties")).to(maps)
    cells = F.adaptive_avg_pool2d(images - 0.5, (maps.shape[2], maps.shape[3]))
    return torch.cat([maps, F.conv2d(cells, cells.new_tensor(_OPPONENTS)[..., None, None])], 1)


def make_decoder(config: DecoderConfig) -> nn.Sequential:
    """Maps of stride 8 to an unclamped image. Layers are numbered as in AdaIN's `decoder.pth`."""
    full, half, quarter = config.width, config.width // 2, config.width // 4
    stages = [[full], [full, full, full, half], [half, quarter], [quarter, 3]]
    layers, channels = nn.Sequential(), config.channels
    for stage, widths in enumerate(stages):
        if stage:
            layers.append(nn.Upsample(scale_factor=2))
        for width in widths:
            layers.extend([nn.ReflectionPad2d(1), nn.Conv2d(channels, width, 3), nn.ReLU(True)])
            channels = width
    return BalancedDecoder(config.channels, *layers[:-1]) if config.balanced else layers[:-1]


def load_decoder(source: str, rule: Rule) -> tuple[nn.Sequential, DecoderConfig, Path]:
    """`mini`'s decoder for `rule`, a file of `stylevar train-decoder`, or a bare state dict."""
    path = (
        find_weights(source)
        if source.startswith(("http://", "https://"))
        else catalog.locate_decoder(source, rule)
    )
    contents = read_file(path)
    contents = contents if VERSION_KEY in contents else dict(bare_weights(contents))
    with naming(path):
        require("decoder" in contents or "1.weight" in contents, "holds no AdaIN or EFDM decoder")
        if VERSION_KEY in contents:
            section = contents["decoder"]
            config, weights = DecoderConfig(**section["config"]), section["weights"]
        else:  # nothing in such a file tells one rule's decoder from another's
            known = "adain" if is_copy_of(source, ADAIN_DECODER) else None
            config, weights = DecoderConfig(rule=known), contents
        with torch.device("meta"):
            decoder = make_decoder(config)
        assign_weights(decoder, {k: t.to(torch.float32, copy=True) for k, t in weights.items()})
    return decoder.eval().requires_grad_(False), config, path


def trained_rule(source: str) -> str:
    rule = load_decoder(source, "adain")[1].rule
    if rule is None:
        raise InputError(f"{source}: does not record which rule it was trained for")
    return rule


def require_encoder(config: DecoderConfig, name: str, encoder: Backbone, decoder: Path) -> None:
    if config.encoder_fingerprint:
        fits = config.encoder_fingerprint == fingerprint(encoder.state_dict())
    else:  # published decoders give nonsense after torchvision's VGG
        fits = encoder.kind == "normalised VGG"
    require(fits, f"{name}: is not the encoder that {decoder} was trained for")
