"""`stylevar train-upscaler`: first the upscaler's encoder, and in a second run its decoder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from stylevar.models.checkpoints import catalog
from stylevar.models.methods.stylevar import StyleVARMethod
from stylevar.models.options import ModelOptions
from stylevar.models.perceptual.backbone import load_backbone, squared_error
from stylevar.models.perceptual.balanced import BalancedBackbone
from stylevar.models.upscaler.halves import Materials, UpscalerConfig
from stylevar.models.upscaler.network import UpscalerNetwork, load_network
from stylevar.train.extras.calibration import both_images, calibration_images
from stylevar.train.extras.echoes import Echoes
from stylevar.train.extras.upscaler_loss import LossWeights, Targets, picture_losses
from stylevar.train.loop import train
from stylevar.train.optim import Optimizer
from stylevar.train.trainer import RunConfig, Trainer
from stylevar.utils.checkpoint import fingerprint, model_section, restore_section
from stylevar.utils.config import parse_config
from stylevar.utils.data.augment import Augment
from stylevar.utils.data.datasets import Batch, Example, Preprocess
from stylevar.utils.data.history import HISTORY_KEY, merged
from stylevar.utils.data.loader import Loader
from stylevar.utils.device import mixed_precision
from stylevar.utils.distributed import World
from stylevar.utils.errors import naming, require, require_positive
from stylevar.utils.grid import labelled_grid
from stylevar.utils.identity import digest
from stylevar.utils.seeds import generator


@dataclass
class UpscalerRunConfig(RunConfig):
    """Train one half of the upscaler on a folder of photographs and a folder of paintings."""

    part: Literal["encoder", "decoder"] = "decoder"
    """The half to train. The decoder needs a trained encoder as --ckpt."""
    ckpt: str | None = None
    """The upscaler to start from, in place of `model`."""
    model: UpscalerConfig = field(default_factory=UpscalerConfig)
    painter: str = "mini"
    """The StyleVAR model whose paintings the decoder learns to finish."""
    network: str = "timm/vgg16.tv_in1k"
    """The VGG that the encoder imitates and that judges the decoder."""
    size: int = 128
    """Side of the training images."""
    content_augment: Augment = field(default_factory=Augment)
    style_augment: Augment = field(default_factory=Augment)
    weights: LossWeights = field(default_factory=LossWeights)
    echoes: int = 1
    """Times that each batch is used. Preparing one for the decoder costs more than a step."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.size >= 32 and self.size % 16 == 0, "size must be a multiple of 16, from 32")
        require(self.ckpt or self.part == "encoder", "give the encoder's run as --ckpt")
        require_positive(self, "echoes")


class UpscalerTrainer(Trainer[Example]):
    """What the two halves' runs share."""

    def __init__(self, config: UpscalerRunConfig, world: World) -> None:
        super().__init__(config, world)
        self.config = config
        preprocess = Preprocess(config.size, config.content_augment, config.style_augment)
        if config.ckpt:
            self.model, self.history = load_network(catalog.locate_upscaler(config.ckpt))
            with naming(config.ckpt):
                config.model = config.checked_sizes(config.model, self.model.config)
            self.identity["starting weights"] = fingerprint(self.model.state_dict())
        else:
            self.model = UpscalerNetwork(config.model)
        self.train_set, self.val_set = config.open_pairs(preprocess, self.history)
        trained = self.model.to(self.device).requires_grad_(False).get_submodule(config.part)
        self.optimizer = Optimizer(trained.requires_grad_(True), config.optim, world)
        self.samples = calibration_images(self.train_set, config, self.device)
        backbone = load_backbone(config.network)
        self.identity["judging network"] = fingerprint(backbone.state_dict())
        backbone.to(self.device, self.dtype)
        require("VGG" in backbone.kind, f"{config.network}: is not a VGG")
        self.network = BalancedBackbone(backbone, self.samples)

    def export(self) -> dict[str, Any]:
        section = model_section(self.model.config, self.model.state_dict())
        return {"upscaler": section, HISTORY_KEY: self.history}

    def restore(self, checkpoint: dict[str, Any]) -> None:
        restore_section(self.model, checkpoint["upscaler"])
        self.history = merged(checkpoint[HISTORY_KEY], self.history)


class UpscalerEncoderTrainer(UpscalerTrainer):
    kind = "EncoderTrainer"

    def __init__(self, config: UpscalerRunConfig, world: World) -> None:
        super().__init__(config, world)
        levels = zip(*(self.network(images)[1:] for images in self.samples), strict=True)
        self.projections = [
            _principal_components(torch.cat(maps), count)
            for maps, count in zip(levels, self.model.config.channels, strict=True)
        ]

    def step(self, batch: list[Example], step: int, lr: float) -> dict[str, float]:
        return self.update_on_mean_loss(batch, self.measure, lr)

    def measure(self, samples: Sequence[Example]) -> dict[str, Tensor]:
        images = both_images(samples, self.device)
        with mixed_precision(self.device, self.dtype):
            levels = zip(self.model.encoder(images), self.network(images)[1:], strict=True)
            errors = {
                f"stride_{2**level}": squared_error(own.float(), F.conv2d(maps, *projection))
                for level, ((own, maps), projection) in enumerate(
                    zip(levels, self.projections, strict=True), 1
                )
            }
        errors["loss"] = torch.stack(list(errors.values())).mean(0)
        return {name: values.view(2, -1).mean(0) for name, values in errors.items()}


def _principal_components(maps: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """A 1 x 1 convolution to the first `count` components, which get a mean variance of 1."""
    require(count <= maps.shape[1], f"the network has only {maps.shape[1]} channels, not {count}")
    rows = maps.movedim(1, 0).flatten(1).float().cpu()
    variances, axes = (x.flip(-1)[..., :count] for x in torch.linalg.eigh(rows.cov()))
    axes = axes * axes.sum(0).sign() / variances.mean().sqrt()
    return axes.T[..., None, None].to(maps.device), (-rows.mean(1) @ axes).to(maps.device)


class UpscalerDecoderTrainer(UpscalerTrainer):
    kind = "DecoderTrainer"

    def __init__(self, config: UpscalerRunConfig, world: World) -> None:
        super().__init__(config, world)
        painter = StyleVARMethod.load(
            config.painter,
            ModelOptions(device=str(self.device), dtype=config.dtype),
            identified=True,
        )
        self.painter, self.identity["painter's weights"] = (
            painter.pipeline,
            digest(painter.fingerprints.values()),
        )
        self.echoes = Echoes(config.echoes, self._prepare)

    def batches(
        self, loader: Loader[Example], config: RunConfig, first_step: int
    ) -> Iterator[list[Example]]:
        return self.echoes.batches(loader, config, first_step)

    def step(self, batch: list[Example], step: int, lr: float) -> dict[str, float]:
        def losses(examples: Sequence[Example]) -> dict[str, Tensor]:
            draws = [torch.rand((), generator=generator(item.seed, step)) for item in examples]
            strength = 2 * torch.stack(draws).to(self.device) - 1
            materials, targets = self.echoes.prepared(examples)
            return self._losses(materials, targets, strength)[0]

        return self.update_on_mean_loss(batch, losses, lr)

    @torch.no_grad()
    def _prepare(self, examples: Sequence[Example]) -> tuple[Materials, Targets]:
        batch, model = Batch.stack(examples, self.device), self.model
        pair = (batch.content, batch.style)
        small = (F.interpolate(x, self.painter.size, mode="bilinear", antialias=True) for x in pair)
        painting = self.painter.generate(next(small), next(small), batch.seeds)
        with mixed_precision(self.device, self.dtype):
            materials = model.gather(painting, *map(model.describe, pair))
        return materials, Targets.of(self.network, *pair)

    def _losses(
        self, materials: Materials, targets: Targets, strength: Tensor
    ) -> tuple[dict[str, Tensor], Tensor]:
        with mixed_precision(self.device, self.dtype):
            pictures = self.model.decoder(materials, strength)
        guide, _, content = materials.pixels.split(3, 1)
        weights = self.config.weights
        losses = picture_losses(self.network, pictures, guide, content, targets, strength, weights)
        return losses, pictures

    def measure(self, samples: Sequence[Example]) -> dict[str, Tensor]:
        strength = torch.zeros(len(samples), device=self.device)
        return self._losses(*self._prepare(samples), strength)[0]

    def sample_grid(self, samples: Sequence[Example]) -> Image.Image:
        materials, targets = self._prepare(samples)
        pictures = self._losses(materials, targets, materials.style.new_zeros(len(samples)))[1]
        guide, collage, content = materials.pixels.split(3, 1)
        columns = {"content": content, "style": Batch.stack(samples, self.device).style}
        return labelled_grid(columns | {"guide": guide, "collage": collage, "output": pictures})


def main(argv: list[str]) -> None:
    config = parse_config(UpscalerRunConfig, argv, "stylevar train-upscaler")
    train(config, UpscalerEncoderTrainer if config.part == "encoder" else UpscalerDecoderTrainer)
