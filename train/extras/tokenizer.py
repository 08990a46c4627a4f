"""`stylevar train-tokenizer`: the multi-scale VQ-VAE, on any folders of images."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from stylevar.models.checkpoints.load import read_tokenizer
from stylevar.models.perceptual.backbone import load_backbone, relative_error
from stylevar.models.perceptual.ssim import structural_similarity
from stylevar.models.tokenizer.autoencoder import TokenizerConfig
from stylevar.models.tokenizer.vqvae import VQVAE
from stylevar.train.extras.critic import Critic
from stylevar.train.loop import train
from stylevar.train.optim import Optimizer
from stylevar.train.trainer import RunConfig, Trainer
from stylevar.utils.checkpoint import fingerprint, model_section, restore_section
from stylevar.utils.config import parse_config
from stylevar.utils.data.augment import Augment
from stylevar.utils.data.history import HISTORY_KEY, merged
from stylevar.utils.data.layouts import find_triplets
from stylevar.utils.data.splits import Split, split_images, split_triplets
from stylevar.utils.decoding import open_image
from stylevar.utils.device import mixed_precision
from stylevar.utils.distributed import World
from stylevar.utils.errors import naming, require, require_between, require_positive
from stylevar.utils.grid import labelled_grid
from stylevar.utils.seeds import generator


@dataclass
class TokenizerRunConfig(RunConfig):
    """Train the multi-scale VQ-VAE on any folders of images."""

    model: TokenizerConfig = field(default_factory=TokenizerConfig)
    ckpt: str | None = None
    """A VQ-VAE to fine-tune, in place of `model`. Its quantiser stays as it is."""
    augment: Augment = field(default_factory=Augment)
    perceptual_weight: float = 0.1
    """Weight of the loss on a network's features. With 0 no network is loaded."""
    perceptual_network: str = "timm/resnet18.a1_in1k"
    """That network, a VGG or ResNet: a file, a URL or a timm model on Hugging Face."""
    ssim_weight: float = 0.0
    """Weight of one minus the SSIM, which keeps the faint texture that a pixel loss gives up."""
    texture_weight: float = 0.0
    """Weight of the loss on those features' local means, which wants texture but not its place."""
    adversarial_weight: float = 0.0
    """Weight of the loss from a critic that reads those features."""
    quantizer_weight: float = 1.0
    """Weight of the loss that pulls the running sums to the latent."""
    commitment: float = 0.25
    """How hard the latent is pulled back, relative to that."""
    revive_every: int = 50
    """A code that goes unused for this many steps is moved onto a residual of the batch."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "revive_every", "quantizer_weight")
        require_between(self, 0, math.inf, "perceptual_weight", "commitment")
        require_between(self, 0, math.inf, "texture_weight", "adversarial_weight", "ssim_weight")
        require(
            self.perceptual_weight or not (self.texture_weight or self.adversarial_weight),
            "texture_weight and adversarial_weight need a perceptual_weight above 0",
        )


@dataclass
class ImageSet:
    """Single images."""

    files: list[Path]
    size: int
    augment: Augment

    def __post_init__(self) -> None:
        self.names = [path.stem for path in self.files]

    def load(self, index: int, seed: int) -> Tensor:
        return self.augment.apply(open_image(self.files[index]), self.size, random.Random(seed))


class TokenizerTrainer(Trainer[Tensor]):
    kind = "TokenizerTrainer"

    def __init__(self, config: TokenizerRunConfig, world: World) -> None:
        super().__init__(config, world)
        self.config = config
        start, self.history = read_tokenizer(config.ckpt) if config.ckpt else (None, [])
        self.model = VQVAE(start.config if start else config.model).to(self.device)
        if start:
            with naming(config.ckpt):
                config.model = config.checked_sizes(config.model, start.config)
            self.identity["starting weights"] = fingerprint(start.weights)
            self.model.load_state_dict(start.weights)
            self.model.quantizer.requires_grad_(False)
        fraction = config.settle_split(self.history)
        splits = [_split(Path(folder), fraction, config) for folder in config.data]
        size = self.model.config.image_size
        self.train_set = ImageSet([p for s in splits for p in s.train], size, config.augment)
        self.val_set = ImageSet([p for s in splits for p in s.held_out], size, Augment())
        self.backbone, self.critic = None, None
        if config.perceptual_weight:
            self.backbone = load_backbone(config.perceptual_network).to(self.device)
            self.identity["perceptual network"] = fingerprint(self.backbone.state_dict())
        if config.adversarial_weight:
            maps = self._features(torch.zeros(1, 3, size, size, device=self.device))
            self.critic = Critic([layer.shape[1] for layer in maps[1:]]).to(self.device)
        trained = nn.ModuleList(filter(None, [self.model, self.critic]))
        self.optimizer = Optimizer(trained, config.optim, world)
        # Every code starts overdue, so the first step fills the codebook from real residuals.
        self.last_used = torch.full((self.model.config.vocab_size,), -config.revive_every)

    def step(self, batch: list[Tensor], step: int, lr: float) -> dict[str, float]:
        used: list[Tensor] = [torch.zeros(0, dtype=torch.long)]

        def losses(chunk: Sequence[Tensor]) -> dict[str, Tensor]:
            values, tokens, _ = self._losses(torch.stack(list(chunk)).to(self.device))
            used.append(tokens.unique().cpu())
            return values

        metrics = self.update_on_mean_loss(batch, losses, lr)
        self.last_used[torch.cat(self.world.gather(torch.cat(used)))] = step
        return metrics | {"revived_codes": 0 if self.config.ckpt else self._revive(batch, step)}

    def _losses(self, images: Tensor) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        """Each image's losses, its tokens and its reconstruction."""
        config = self.config
        with mixed_precision(self.device, self.dtype):
            latent = self.model.encode(images)
            tokens, sums = self.model.quantizer.encode(latent)
            drawn = self.model.decode(latent + (sums[-1] - latent).detach(), clamp=False)
            losses = {"pixel": (drawn - images).abs().mean((1, 2, 3))}
            if self.backbone:
                losses |= self._feature_losses(drawn, images)
        if config.ssim_weight:
            losses["ssim"] = structural_similarity(drawn, images)
        # As in VAR, every running sum is held to the latent, so that early scales carry the most.
        stacked = torch.stack(sums)
        pull = (stacked - latent.detach()).square()
        commit = (stacked.detach() - latent).square()
        losses["quantizer"] = (pull + config.commitment * commit).mean((0, 2, 3))
        losses["loss"] = (
            losses["pixel"]
            + config.perceptual_weight * losses.get("perceptual", 0)
            + config.ssim_weight * (1 - losses.get("ssim", 1))
            + config.texture_weight * losses.get("texture", 0)
            + config.adversarial_weight * (losses.get("adversarial", 0) + losses.get("critic", 0))
            + config.quantizer_weight * losses["quantizer"]
        )
        losses["psnr"] = -10 * (drawn.clamp(0, 1) - images).square().mean((1, 2, 3)).log10()
        return losses, tokens, drawn

    def _features(self, images: Tensor) -> list[Tensor]:
        assert self.backbone is not None
        return self.backbone(images, self.backbone.layers.encoder[:3])

    def _feature_losses(self, drawn: Tensor, images: Tensor) -> dict[str, Tensor]:
        ours, theirs = self._features(drawn), self._features(images)
        losses = {"perceptual": _mean_error(ours, theirs)}
        if self.config.texture_weight:
            cells = self.model.config.scales[-1] // 2  # each spans two by two of the finest tokens
            pooled = ([F.adaptive_avg_pool2d(x, cells) for x in maps] for maps in (ours, theirs))
            losses["texture"] = _mean_error(*pooled)
        if self.critic:
            losses["adversarial"], losses["critic"] = self.critic.losses(ours[1:], theirs[1:])
        return losses

    @torch.no_grad()
    def _revive(self, batch: list[Tensor], step: int) -> int:
        """Move the overdue codes onto residuals of the batch."""
        overdue = (step - self.last_used >= self.config.revive_every).nonzero()[:, 0]
        if not len(overdue):
            return 0
        quantizer, vectors = self.model.quantizer, None
        whole = self.config.revision > 1
        batch = self.world.whole_batch(batch) if whole else batch[: self.micro_batch_size]
        if self.world.is_main and batch:
            with mixed_precision(self.device, self.dtype):
                latent = self.model.encode(torch.stack(batch).to(self.device))
            residuals = quantizer.residuals(latent, quantizer.encode(latent)).flatten(0, 1).cpu()
            draws = generator(self.config.seed, "revive", step)
            vectors = residuals[torch.randint(len(residuals), overdue.shape, generator=draws)]
        if (vectors := self.world.gather(vectors)[0]) is None:
            return 0
        quantizer.codebook[overdue] = vectors.to(self.device)
        self.last_used[overdue] = step
        return len(overdue)

    def measure(self, samples: Sequence[Tensor]) -> dict[str, Tensor]:
        return self._losses(torch.stack(list(samples)).to(self.device))[0]

    def sample_grid(self, samples: Sequence[Tensor]) -> Image.Image:
        images = torch.stack(list(samples)).to(self.device)
        return labelled_grid({"image": images, "reconstruction": self._losses(images)[2]})

    def export(self) -> dict[str, Any]:
        section = model_section(self.model.config, self.model.state_dict())
        return {"tokenizer": section, HISTORY_KEY: self.history}

    def restore(self, checkpoint: dict[str, Any]) -> None:
        restore_section(self.model, checkpoint["tokenizer"])
        self.history = merged(checkpoint.get(HISTORY_KEY, []), self.history)

    def state_dict(self) -> dict[str, Any]:
        critic = self.critic.state_dict() if self.critic else {}
        return super().state_dict() | {"last_used": self.last_used, "critic": critic}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.last_used = state["last_used"].clone()
        if self.critic:
            self.critic.load_state_dict(state["critic"])


def _split(folder: Path, fraction: float, config: RunConfig) -> Split[Path]:
    """A plain folder's images, or a data set's, divided as every other stage divides them."""
    if config.revision < 2 or not (triplets := find_triplets(folder)):
        return split_images(folder, fraction, config.revision < 2)
    train, held_out = split_triplets(folder, triplets, fraction, config.split_by)
    trained = {path for t in train for path in (t.content, t.style, t.target)}
    return Split(sorted(trained), [triplet.target for triplet in held_out])


def _mean_error(ours: list[Tensor], theirs: list[Tensor]) -> Tensor:
    return torch.stack(list(map(relative_error, ours, theirs))).mean(0)


def main(argv: list[str]) -> None:
    train(parse_config(TokenizerRunConfig, argv, "stylevar train-tokenizer"), TokenizerTrainer)
