"""`stylevar train-decoder`: the decoder of AdaIN, EFDM or a variant, on its own style loss."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from stylevar.models.baselines.decoder import DecoderConfig, make_decoder
from stylevar.models.baselines.matching import RULES, rule_loss
from stylevar.models.options import ADAIN_ENCODER, Rule
from stylevar.models.perceptual.backbone import load_backbone, squared_error
from stylevar.train.loop import train
from stylevar.train.optim import Optimizer
from stylevar.train.trainer import RunConfig, Trainer
from stylevar.utils.checkpoint import fingerprint, model_section, restore_section
from stylevar.utils.config import parse_config
from stylevar.utils.data.augment import Augment
from stylevar.utils.data.datasets import Batch, Example, Preprocess, open_pairs
from stylevar.utils.data.identity import merged
from stylevar.utils.device import mixed_precision
from stylevar.utils.distributed import World
from stylevar.utils.errors import require, require_between, run_command
from stylevar.utils.grid import labelled_grid


@dataclass
class DecoderRunConfig(RunConfig):
    """Train a decoder for a feature-matching rule on a content folder and a style folder."""

    rule: Rule = "adain"
    """The matching rule, which also decides the style loss."""
    encoder: str = ADAIN_ENCODER
    """The frozen VGG or ResNet: a file, a URL or a timm model on Hugging Face."""
    width: int = 256
    """Channels of the decoder's first layers."""
    size: int = 256
    """Side of the training images."""
    augment: Augment = field(default_factory=Augment)
    style_weight: float = 10.0
    """Weight of the style loss; the content loss has 1."""
    identity_weight: float = 0.0
    """Weight of the pixel error in decoding a content's own features. Helps a short run."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.size >= 32 and self.size % 8 == 0, "size must be a multiple of 8, from 32")
        require_between(self, 4, math.inf, "width")
        require_between(self, 0, math.inf, "style_weight", "identity_weight")


class DecoderTrainer(Trainer[Example]):
    def __init__(self, config: DecoderRunConfig, world: World) -> None:
        super().__init__(config, world)
        self.config = config
        preprocess = Preprocess(config.size, config.augment, config.augment)
        self.train_set, self.val_set = open_pairs(config.data, preprocess, config.val_fraction)
        self.encoder = load_backbone(config.encoder)
        known = fingerprint(self.encoder.state_dict())
        self.identity["encoder weights"] = known
        self.encoder.to(self.device)
        channels = self._features(torch.zeros(1, 3, 32, 32, device=self.device))[-1].shape[1]
        self.described = DecoderConfig(channels, config.width, config.rule, config.encoder, known)
        self.decoder = make_decoder(self.described)
        for layer in self.decoder[:-1]:
            if isinstance(layer, nn.Conv2d):  # PyTorch's default fades out over nine plain layers
                nn.init.kaiming_normal_(layer.weight)
        self.optimizer = Optimizer(self.decoder.to(self.device), config.optim, world)

    def step(self, batch: list[Example], step: int, lr: float) -> dict[str, float]:
        return self.update_on_mean_loss(batch, self.measure, lr)

    def _features(self, images: Tensor) -> list[Tensor]:
        with mixed_precision(self.device, self.dtype):
            return [maps.float() for maps in self.encoder(images, self.encoder.layers.encoder)]

    def _decode(self, features: Tensor) -> Tensor:
        with mixed_precision(self.device, self.dtype):
            return self.decoder(features.contiguous(memory_format=torch.channels_last)).float()

    def _losses(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        config = self.config
        content, style = self._features(batch.content)[-1], self._features(batch.style)
        matched = RULES[config.rule](content, style[-1])
        output = self._decode(matched)
        maps = self._features(output)
        by_layer = [rule_loss(config.rule, *pair) for pair in zip(maps, style, strict=True)]
        losses = {
            "content": squared_error(maps[-1], matched),
            "style": torch.stack(by_layer).sum(0),
        }
        losses["loss"] = losses["content"] + config.style_weight * losses["style"]
        if config.identity_weight:
            losses["identity"] = (self._decode(content) - batch.content).abs().mean((1, 2, 3))
            losses["loss"] = losses["loss"] + config.identity_weight * losses["identity"]
        return losses, output

    def measure(self, samples: Sequence[Example]) -> dict[str, Tensor]:
        return self._losses(Batch.stack(samples, self.device))[0]

    def sample_grid(self, samples: Sequence[Example]) -> Image.Image:
        batch = Batch.stack(samples, self.device)
        output = self._losses(batch)[1]
        return labelled_grid({"content": batch.content, "style": batch.style, "output": output})

    def export(self) -> dict[str, Any]:
        self.described.splits = self.splits
        return {"decoder": model_section(self.described, self.decoder.state_dict())}

    def restore(self, checkpoint: dict[str, Any]) -> None:
        restore_section(self.decoder, checkpoint["decoder"])
        self.splits = merged(DecoderConfig(**checkpoint["decoder"]["config"]).splits, self.splits)


def main(argv: list[str]) -> None:
    train(parse_config(DecoderRunConfig, argv, "stylevar train-decoder"), DecoderTrainer)


if __name__ == "__main__":
    run_command(main)
