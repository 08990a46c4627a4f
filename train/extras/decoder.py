"""`stylevar train-decoder`: the decoder of AdaIN, EFDM or a variant, on its own style loss."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from stylevar.models.baselines.decoder import (
    BalancedDecoder,
    DecoderConfig,
    balanced_features,
    load_decoder,
    make_decoder,
    require_encoder,
)
from stylevar.models.baselines.matching import RULES, rule_loss
from stylevar.models.options import ADAIN_ENCODER, Rule
from stylevar.models.perceptual.backbone import (
    Backbone,
    load_backbone,
    relative_error,
    squared_error,
)
from stylevar.models.perceptual.balanced import BalancedBackbone
from stylevar.train.extras.calibration import calibration_images
from stylevar.train.extras.echoes import Echoes
from stylevar.train.loop import train
from stylevar.train.optim import Optimizer
from stylevar.train.trainer import RunConfig, Trainer, chunked
from stylevar.utils.checkpoint import fingerprint, model_section, restore_section
from stylevar.utils.config import parse_config
from stylevar.utils.data.augment import Augment
from stylevar.utils.data.datasets import Batch, Example, Preprocess
from stylevar.utils.data.history import merged
from stylevar.utils.data.loader import Loader
from stylevar.utils.device import mixed_precision
from stylevar.utils.distributed import World
from stylevar.utils.errors import require, require_between, require_positive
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
    style_augment: Augment | None = None
    """For the styles, in place of `augment`."""
    style_weight: float = 10.0
    """Weight of the style loss; the content loss has 1."""
    identity_weight: float = 0.0
    """Weight of the pixel error in decoding a content's own features. Helps a short run."""
    balanced: bool = False
    """Beyond the papers: a loss for an ordinary ImageNet encoder, whose layers count alike."""
    colour_weight: float = 2.0
    """In that loss, the weight of the rule's own error on the pixels."""
    echoes: int = 1
    """Times that each batch's features are used, paired anew each time."""
    ckpt: str | None = None
    """A decoder to start from, of the same `encoder`, `width` and `balanced`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.size >= 32 and self.size % 8 == 0, "size must be a multiple of 8, from 32")
        require_between(self, 4, math.inf, "width")
        require_between(self, 0, math.inf, "style_weight", "colour_weight", "identity_weight")
        require_positive(self, "echoes")


class Encoded(NamedTuple):
    batch: Batch
    content: Tensor  # at the deepest layer
    style: list[Tensor]  # at each layer


class DecoderTrainer(Trainer[Example]):
    kind = "DecoderTrainer"

    def __init__(self, config: DecoderRunConfig, world: World) -> None:
        super().__init__(config, world)
        self.config = config
        preprocess = Preprocess(config.size, config.augment, config.style_augment or config.augment)
        backbone = load_backbone(config.encoder)
        known = fingerprint(backbone.state_dict())
        self.identity["encoder weights"] = known
        start = self._stored_decoder(config.ckpt, backbone) if config.ckpt else None
        self.train_set, self.val_set = config.open_pairs(preprocess, self.history)
        backbone.to(self.device, self.dtype)
        self.encoder: Callable[[Tensor], list[Tensor]] = partial(
            backbone, names=backbone.layers.encoder
        )
        channels = self.encoder(torch.zeros(1, 3, 32, 32, device=self.device))[-1].shape[1]
        self.gains = torch.ones(channels, 1, 1, device=self.device)
        if config.balanced:
            backbone.pad_by_reflection()
            samples = calibration_images(self.train_set, config, self.device)
            self.encoder = balanced = BalancedBackbone(backbone, samples)
            self.gains = torch.cat([balanced.gains[-1], self.gains[:3]])
        self.described = DecoderConfig(
            len(self.gains),
            config.width,
            config.rule,
            config.encoder,
            known,
            balanced=config.balanced,
        )
        self.decoder = start or self._new_decoder()
        self.optimizer = Optimizer(self.decoder.to(self.device), config.optim, world)
        self.echoes = Echoes(config.echoes, self._encode)

    def _new_decoder(self) -> nn.Sequential:
        decoder = make_decoder(self.described)
        *hidden, last = (layer for layer in decoder if isinstance(layer, nn.Conv2d))
        for layer in hidden:  # PyTorch's default fades out over nine plain layers
            nn.init.kaiming_normal_(layer.weight)
        if isinstance(decoder, BalancedDecoder):
            nn.init.normal_(last.weight, std=0.003)
            # Sparse maps have a far larger variance than the colours.
            decoder.gains.copy_(F.pad(self.gains.flatten()[:-3] / 4, (0, 3), value=12))
        return decoder

    def _stored_decoder(self, source: str, backbone: Backbone) -> nn.Sequential:
        decoder, stored, path = load_decoder(source, self.config.rule)
        require_encoder(stored, self.config.encoder, backbone, path)
        for name in ("width", "balanced"):
            value = getattr(stored, name)
            require(value == getattr(self.config, name), f"{path}: needs --{name} {value}")
        self.identity["starting weights"] = fingerprint(decoder.state_dict())
        self.history = stored.splits
        return decoder.requires_grad_(True)

    def batches(
        self, loader: Loader[Example], config: RunConfig, first_step: int
    ) -> Iterator[list[Example]]:
        return self.echoes.batches(loader, config, first_step)

    def step(self, batch: list[Example], step: int, lr: float) -> dict[str, float]:
        shift = self.echoes.round(step)
        partners = self._partners(batch, shift) if shift else {}

        def losses(examples: Sequence[Example]) -> dict[str, Tensor]:
            encoded = self.echoes.prepared(examples)
            contents = [partners[example.seed] for example in examples if partners]
            return self._losses(encoded, torch.stack(contents) if partners else encoded.content)[0]

        return self.update_on_mean_loss(batch, losses, lr)

    def _partners(self, batch: list[Example], shift: int) -> dict[int, Tensor]:
        """For each style, by its example's seed, the content `shift` places before it."""
        size, partners = self.micro_batch_size, dict[int, Tensor]()
        whole = self.config.revision > 1
        for circle in [self.world.whole_batch(batch)] if whole else chunked(batch, size):
            contents = [
                x for part in chunked(circle, size) for x in self.echoes.prepared(part).content
            ]
            partners |= {e.seed: contents[(i - shift) % len(circle)] for i, e in enumerate(circle)}
        return partners

    def _encode(self, examples: Sequence[Example]) -> Encoded:
        batch = Batch.stack(examples, self.device)
        return Encoded(batch, self._features(batch.content)[-1], self._features(batch.style))

    def _features(self, images: Tensor) -> list[Tensor]:
        *early, deepest = (maps.float() for maps in self.encoder(images))
        if self.config.balanced:
            deepest = balanced_features(deepest, images, self.config.rule)
        return [*early, deepest]

    def _decode(self, features: Tensor) -> Tensor:
        features = (features / self.gains).contiguous(memory_format=torch.channels_last)
        with mixed_precision(self.device, self.dtype):
            return self.decoder(features).float()

    def _losses(self, encoded: Encoded, partners: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """The losses and the pictures, when each style gets these content features."""
        config, (batch, content, style) = self.config, encoded
        matched = RULES[config.rule](partners, style[-1])
        output = self._decode(matched)
        maps = self._features(output)
        by_layer = [rule_loss(config.rule, *pair) for pair in zip(maps, style, strict=True)]
        if config.balanced:
            # Logarithms make a faint style count as much as a loud one.
            losses = {
                "content": relative_error(maps[-1], matched),
                "style": (torch.stack(by_layer) + 0.01).log().mean(0),
                "colour": (rule_loss(config.rule, output, batch.style) + 1e-4).sqrt(),
                "overflow": (output - output.clamp(0, 1)).abs().mean((1, 2, 3)),
            }
        else:
            losses = {
                "content": squared_error(maps[-1], matched),
                "style": torch.stack(by_layer).sum(0),
            }
        losses["loss"] = losses["content"] + config.style_weight * losses["style"]
        if config.balanced:
            losses["loss"] = (
                losses["loss"] + config.colour_weight * losses["colour"] + losses["overflow"]
            )
        if config.identity_weight:
            losses["identity"] = (self._decode(content) - batch.content).abs().mean((1, 2, 3))
            losses["loss"] = losses["loss"] + config.identity_weight * losses["identity"]
        return losses, output

    def measure(self, samples: Sequence[Example]) -> dict[str, Tensor]:
        encoded = self._encode(samples)
        return self._losses(encoded, encoded.content)[0]

    def sample_grid(self, samples: Sequence[Example]) -> Image.Image:
        encoded = self._encode(samples)
        batch, output = encoded.batch, self._losses(encoded, encoded.content)[1]
        return labelled_grid({"content": batch.content, "style": batch.style, "output": output})

    def export(self) -> dict[str, Any]:
        self.described.splits = self.history
        return {"decoder": model_section(self.described, self.decoder.state_dict())}

    def restore(self, checkpoint: dict[str, Any]) -> None:
        restore_section(self.decoder, checkpoint["decoder"])
        self.history = merged(DecoderConfig(**checkpoint["decoder"]["config"]).splits, self.history)


def main(argv: list[str]) -> None:
    train(parse_config(DecoderRunConfig, argv, "stylevar train-decoder"), DecoderTrainer)
