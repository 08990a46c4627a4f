"""The decoder that AdaIN, EFDM and their variants share, and its files."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from stylevar.models.options import ADAIN_DECODER, ADAIN_ENCODER
from stylevar.utils.checkpoint import VERSION_KEY, assign_weights, bare_weights, read_file
from stylevar.utils.errors import naming, require
from stylevar.utils.hub import find_weights, is_copy_of


@dataclass
class DecoderConfig:
    """A decoder's sizes, and what it was trained for where that is known."""

    channels: int = 512
    width: int = 256
    rule: str | None = None
    encoder: str = ADAIN_ENCODER
    encoder_fingerprint: str | None = None
    splits: list[dict[str, Any]] = field(default_factory=list)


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
    return layers[:-1]


def load_decoder(source: str) -> tuple[nn.Sequential, DecoderConfig, Path]:
    """A file of `stylevar train-decoder`, or a bare state dict such as the published ones."""
    path = find_weights(source) if "://" in source else Path(source).expanduser()
    contents = read_file(path)
    contents = contents if VERSION_KEY in contents else dict(bare_weights(contents))
    with naming(path):
        require("decoder" in contents or "1.weight" in contents, "holds no AdaIN or EFDM decoder")
        if VERSION_KEY in contents:
            section = contents["decoder"]
            config, weights = DecoderConfig(**section["config"]), section["weights"]
        else:  # nothing in such a file tells one rule's decoder from another's
            rule = "adain" if is_copy_of(source, ADAIN_DECODER) else None
            config, weights = DecoderConfig(rule=rule), contents
        with torch.device("meta"):
            decoder = make_decoder(config)
        assign_weights(decoder, weights)
    return decoder.eval().requires_grad_(False), config, path
