"""`stylevar sft`: stage 1, supervised fine-tuning, on each target's true earlier scales."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from stylevar.models.checkpoints.load import build_tokenizer
from stylevar.models.options import RESNET18
from stylevar.models.stylevar import TransformerConfig
from stylevar.train.sft_start import ModelRequest, starting_point
from stylevar.train.transformer_trainer import TransformerRunConfig, TransformerTrainer
from stylevar.utils.data.augment import Augment
from stylevar.utils.data.datasets import Batch, Example, Preprocess, TripletSet
from stylevar.utils.device import mixed_precision, true_float32
from stylevar.utils.distributed import World
from stylevar.utils.errors import require, require_between, run_as
from stylevar.utils.seeds import derive_seed, generator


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

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between(self, 0, 1, "blend_jitter")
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
    kind, best_by = "SFTTrainer", "loss_last_scale"

    def __init__(
        self, config: SFTConfig, world: World, quick_start: bool = False, cached_tokens: bool = True
    ) -> None:
        start = starting_point(
            config.ckpt, config.vae_ckpt, config.model, config.encoder_weights, quick_start
        )
        unchanged = start.model is start.loaded
        require(unchanged or not config.lora_rank, "LoRA needs a StyleVAR --ckpt, left as it is")
        super().__init__(config, world, start)
        self.config, length = config, self.transformer.scales.length
        self.train_set, self.val_set = config.open_pairs(
            Preprocess(self.pipeline.size, config.content_augment, config.style_augment),
            self.history,
            self.identity["VQ-VAE"] if cached_tokens else None,
        )
        self.check_data()
        self.token_weights = torch.full((length,), 1 / length, device=self.device)
        # bfloat16 would change a fifth of the labels, which must not depend on the precision.
        self.labeller = build_tokenizer(self.stored_tokenizer, self.device, torch.float32)
        self.start(config)

    def check_data(self) -> None:
        has_targets = isinstance(self.train_set, TripletSet)
        require(has_targets, "unpaired folders need a --teacher, or `stylevar make-triplets`")

    def trains_batch_norm(self, step: int) -> bool:
        return not self.config.lora_rank

    def step(self, batch: list[Example], step: int, lr: float) -> dict[str, float]:
        """One update on the mean cross-entropy of the targets' tokens."""
        self.transformer.train(self.trains_batch_norm(step))  # nothing else reads the mode
        rng, jitter = (
            random.Random(derive_seed(self.config.seed, "blend", step)),
            self.config.blend_jitter,
        )
        blend = self.transformer.blend(rng.uniform(-jitter, jitter))

        def losses(examples: Sequence[Example]) -> dict[str, Tensor]:
            return {"loss": self.token_losses(examples, blend, True)[0] @ self.token_weights}

        return self.update_on_mean_loss(batch, losses, lr)

    def token_losses(
        self, examples: Sequence[Example], blend: Tensor, training: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Cross-entropy, (B, length), with the logits and the labels."""
        batch = self.stack(examples)
        with true_float32():
            target_input, labels = self.teacher_forcing(examples, batch, training)
        keep = self._drop_path(batch.seeds) if training else None
        with mixed_precision(self.device, self.dtype):
            conditions = self.pipeline.conditions(batch.content, batch.style)
            recompute = training and self.config.activation_checkpointing
            logits = self.transformer(conditions, target_input[:, None], blend, keep, recompute)
        losses = F.cross_entropy(logits.flatten(0, 2), labels.flatten(), reduction="none")
        return losses.view_as(labels), logits[:, 0], labels

    @torch.no_grad()
    def teacher_forcing(
        self, examples: Sequence[Example], batch: Batch, training: bool
    ) -> tuple[Tensor, Tensor]:
        """The target input, which holds the true earlier scales, and the labels."""
        quantizer = self.labeller.quantizer
        if batch.target is None:
            pyramid = quantizer.replay(torch.stack([self._tokens(example) for example in examples]))
        else:
            pyramid = self.labeller.tokenize(batch.target)
        return quantizer.target_input(pyramid), pyramid.tokens

    def _tokens(self, example: Example) -> Tensor:
        if example.target is not None:  # the cache does not cover this item
            return self.labeller.tokenize(example.target[None].to(self.device)).tokens[0]
        assert example.target_tokens is not None
        return example.target_tokens.to(self.device)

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
        losses, logits, labels = self.token_losses(samples, self.transformer.blend(), False)
        by_token = {"loss": losses, "accuracy": (logits.argmax(-1) == labels).float()}
        return {
            name + part: values[:, span].mean(1)
            for name, values in by_token.items()
            for part, span in parts.items()
        }


if __name__ == "__main__":
    run_as("sft")
