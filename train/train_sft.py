"""`stylevar sft`: stage 1, supervised fine-tuning, on each target's true earlier scales."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from stylevar.models.baselines.color import transfer_palette
from stylevar.models.baselines.texture import transfer_texture
from stylevar.models.checkpoints.load import build_tokenizer
from stylevar.models.options import RESNET18
from stylevar.models.stylevar import TransformerConfig
from stylevar.train.grpo.loss import panw_weights
from stylevar.train.loop import train
from stylevar.train.sft_start import ModelRequest, starting_point
from stylevar.train.transformer_trainer import TransformerRunConfig, TransformerTrainer
from stylevar.utils.checkpoint import fingerprint
from stylevar.utils.config import parse_config
from stylevar.utils.data.augment import Augment
from stylevar.utils.data.datasets import Batch, Example, Preprocess, UnpairedSet, open_pairs
from stylevar.utils.device import mixed_precision
from stylevar.utils.distributed import World
from stylevar.utils.errors import require, require_between, run_command
from stylevar.utils.seeds import derive_seed, generator

TEACHERS = {"palette": transfer_palette, "texture": transfer_texture}


@dataclass
class SFTConfig(TransformerRunConfig):
    """Train the transformer to predict its targets. Without --ckpt it starts from scratch."""

    model: ModelRequest = field(default_factory=ModelRequest)
    encoder_weights: str | None = RESNET18
    """ImageNet ResNet-18 for a start from VAR or scratch: a file, URL or timm model, or null."""
    content_augment: Augment = field(default_factory=Augment)
    style_augment: Augment = field(default_factory=Augment)
    drop_path: float | None = None
    """The last block's drop-path rate. The default is 0.1 x depth / 24."""
    blend_jitter: float = 0.0
    """Shift all blend weights by up to this much each step, which makes strength usable."""
    teacher: Literal["palette", "texture"] | None = None
    """Beyond the paper: the method that makes the targets for two unpaired folders."""
    panw_gamma: float = 0.0
    """Beyond the paper: weigh a token of a scale with n tokens by n^-gamma."""
    token_noise: float = 0.0
    """Beyond the paper: disturb the tokens fed in, so that the model learns to correct errors."""
    freeze_batch_norm_after: int | None = None
    """Beyond the paper: fix the ResNets' statistics after this many steps. LoRA always does."""
    quick_start: bool = False
    """Beyond the paper: an initialisation that learns faster on a small budget."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between(self, 0, 1, "blend_jitter", "panw_gamma")
        require_between(self, 0, math.inf, "token_noise", "freeze_batch_norm_after")
        require(0 <= (self.drop_path or 0) < 1, f"drop_path must be below 1, not {self.drop_path}")

    def adopt(self, stored: Mapping[str, Any]) -> None:
        """A stored run lists every size, and shows one that was unset as the paper's."""
        super().adopt(stored)
        papers, asked = vars(TransformerConfig()), stored.get("sizes given", [])
        kept = {k: v for k, v in self.model.given().items() if v != papers[k] or k in asked}
        self.model = ModelRequest(**kept)

    def comparable(self) -> dict[str, Any]:
        papers, given = vars(TransformerConfig()), self.model.given()
        sizes = {name: given.get(name, papers[name]) for name in vars(self.model)}
        return super().comparable() | {"model": sizes, "sizes given": list(given)}


class SFTTrainer(TransformerTrainer):
    best_by = "loss_last_scale"

    def __init__(self, config: SFTConfig, world: World) -> None:
        start, path, unchanged = starting_point(
            config.ckpt, config.vae_ckpt, config.model, config.encoder_weights, config.quick_start
        )
        require(unchanged or not config.lora_rank, "LoRA needs a StyleVAR --ckpt, left as it is")
        super().__init__(config, world, start, path)
        self.config = config
        self.train_set, self.val_set = open_pairs(
            config.data,
            Preprocess(self.pipeline.size, config.content_augment, config.style_augment),
            config.val_fraction,
            config.split_by,
            # Cached tokens cannot be disturbed: that needs the latent.
            None if config.token_noise else fingerprint(self.stored_tokenizer.weights),
        )
        unpaired = isinstance(self.train_set, UnpairedSet)
        require(config.teacher or not unpaired, "unpaired folders need a --teacher for the targets")
        require(unpaired or not config.teacher, "triplets have targets; set teacher to null")
        self.token_weights = panw_weights(self.transformer.scales, config.panw_gamma).to(
            self.device
        )
        # bfloat16 would change a fifth of the labels, which must not depend on the precision.
        self.labeller = build_tokenizer(self.stored_tokenizer, self.device, torch.float32)
        self.start(config)

    def step(self, batch: list[Example], step: int, lr: float) -> dict[str, float]:
        config = self.config
        last = 0 if config.lora_rank else config.freeze_batch_norm_after
        self.transformer.train(last is None or step <= last)  # only BatchNorm reads the mode
        rng = random.Random(derive_seed(config.seed, "blend", step))
        blend = self.transformer.blend(rng.uniform(-config.blend_jitter, config.blend_jitter))

        def losses(examples: Sequence[Example]) -> dict[str, Tensor]:
            by_token = self._token_losses(examples, blend, training=True)[0]
            return {"loss": by_token @ self.token_weights}

        return self.update_on_mean_loss(batch, losses, lr)

    def _token_losses(
        self, examples: Sequence[Example], blend: Tensor, training: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Cross-entropy, (B, length), with the logits and the labels."""
        batch = self.stack(examples)
        target_input, labels = self._teacher_forcing(examples, batch, training)
        keep = self._drop_path(batch.seeds) if training else None
        with mixed_precision(self.device, self.dtype):
            conditions = self.pipeline.conditions(batch.content, batch.style)
            recompute = training and self.config.activation_checkpointing
            logits = self.transformer(conditions, target_input[:, None], blend, keep, recompute)
        losses = F.cross_entropy(logits.flatten(0, 2), labels.flatten(), reduction="none")
        return losses.view_as(labels), logits[:, 0], labels

    def stack(self, examples: Sequence[Example]) -> Batch:
        batch = super().stack(examples)
        if self.config.teacher:
            batch.target = TEACHERS[self.config.teacher](batch.content, batch.style)
        return batch

    @torch.no_grad()
    def _teacher_forcing(
        self, examples: Sequence[Example], batch: Batch, training: bool
    ) -> tuple[Tensor, Tensor]:
        """The target input and the labels."""
        quantizer = self.labeller.quantizer
        if batch.target is None:
            pyramid = quantizer.replay(torch.stack([self._tokens(example) for example in examples]))
        elif training and self.config.token_noise:
            latent = self.labeller.encode(batch.target)
            pyramid = quantizer.encode(latent, self._noise(batch.seeds, latent.shape[-1]))
            labels = quantizer.nearest(quantizer.residuals(latent, pyramid))
            return quantizer.target_input(pyramid), labels
        else:
            pyramid = self.labeller.tokenize(batch.target)
        return quantizer.target_input(pyramid), pyramid.tokens

    def _tokens(self, example: Example) -> Tensor:
        if example.target is not None:  # the cache does not cover this item
            return self.labeller.tokenize(example.target[None].to(self.device)).tokens[0]
        assert example.target_tokens is not None
        return example.target_tokens.to(self.device)

    def _noise(self, seeds: list[int], channels: int) -> Tensor:
        """Normal noise, (B, length, channels), each sample's of its own size up to the setting."""
        shape = (self.transformer.scales.length, channels)
        sources = (generator(seed, "noise") for seed in seeds)
        noise = [torch.rand((), generator=g) * torch.randn(shape, generator=g) for g in sources]
        return self.config.token_noise * torch.stack(noise).to(self.device)

    def _drop_path(self, seeds: list[int]) -> Tensor:
        """Factors for each sample's branches, (B, depth, 2), drawn from the sample's own seed."""
        depth, last = self.transformer.config.depth, self.config.drop_path
        rates = torch.linspace(0, 0.1 * depth / 24 if last is None else last, depth)[:, None]
        draws = [torch.rand(depth, 2, generator=generator(seed, "drop")) for seed in seeds]
        return ((torch.stack(draws) >= rates) / (1 - rates)).to(self.device)

    def measure(self, samples: Sequence[Example]) -> dict[str, Tensor]:
        self.transformer.eval()
        spans = self.transformer.scales.spans
        parts = {"": slice(None), "_last_scale": spans[-1]}
        parts |= {f"/scale_{k}": span for k, span in enumerate(spans, 1)}
        losses, logits, labels = self._token_losses(samples, self.transformer.blend(), False)
        by_token = {"loss": losses, "accuracy": (logits.argmax(-1) == labels).float()}
        return {
            name + part: values[:, span].mean(1)
            for name, values in by_token.items()
            for part, span in parts.items()
        }


def main(argv: list[str]) -> None:
    train(parse_config(SFTConfig, argv, "stylevar sft"), SFTTrainer)


if __name__ == "__main__":
    run_command(main, to_save_memory="lower --micro_batch_size")
