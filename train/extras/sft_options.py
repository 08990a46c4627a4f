"""`stylevar sft`: the paper's stage 1, with options that help a small model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from stylevar.models.baselines.color import transfer_palette
from stylevar.models.baselines.texture import transfer_texture
from stylevar.train.grpo.loss import panw_weights
from stylevar.train.loop import train
from stylevar.train.train_sft import SFTConfig, SFTTrainer
from stylevar.utils.config import parse_config
from stylevar.utils.data.datasets import Batch, Example, UnpairedSet
from stylevar.utils.distributed import World
from stylevar.utils.errors import require, require_between
from stylevar.utils.seeds import generator

TEACHERS = {"palette": transfer_palette, "texture": transfer_texture}


@dataclass
class SFTOptions(SFTConfig):
    """Train the transformer to predict its targets. Without --ckpt it starts from scratch."""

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
    rounded_head: bool = False
    """Beyond the paper: compute the logits in the run's precision too. A small model gains."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between(self, 0, 1, "panw_gamma")
        require_between(self, 0, math.inf, "token_noise", "freeze_batch_norm_after")
        require(not (self.quick_start and self.ckpt), "quick_start is for a run without a --ckpt")


class SFTWithOptions(SFTTrainer):
    """With every option off, it takes the same steps as the paper's trainer."""

    config: SFTOptions

    def __init__(self, config: SFTOptions, world: World) -> None:
        # Cached tokens cannot be disturbed: that needs the latent.
        super().__init__(config, world, config.quick_start, cached_tokens=not config.token_noise)
        self.token_weights = panw_weights(self.transformer.scales, config.panw_gamma)
        self.token_weights = self.token_weights.to(self.device)
        if config.rounded_head:
            self.transformer.head.forward = self._rounded_head  # type: ignore[method-assign]

    def _rounded_head(self, input: Tensor) -> Tensor:
        head = self.transformer.head
        return F.linear(*(t.to(self.dtype) for t in (input, head.weight, head.bias))).float()

    def check_data(self) -> None:
        if self.config.teacher:
            unpaired = isinstance(self.train_set, UnpairedSet)
            require(unpaired, "triplets have targets; set teacher to null")
        else:
            super().check_data()

    def trains_batch_norm(self, step: int) -> bool:
        last = self.config.freeze_batch_norm_after
        return super().trains_batch_norm(step) and (last is None or step <= last)

    def stack(self, examples: Sequence[Example]) -> Batch:
        batch = super().stack(examples)
        if self.config.teacher:
            batch.target = TEACHERS[self.config.teacher](batch.content, batch.style)
        return batch

    @torch.no_grad()
    def teacher_forcing(
        self, examples: Sequence[Example], batch: Batch, training: bool
    ) -> tuple[Tensor, Tensor]:
        """With noise, each label is the code that best corrects the disturbed scales before it."""
        if not (training and self.config.token_noise):
            return super().teacher_forcing(examples, batch, training)
        assert batch.target is not None
        quantizer, latent = self.labeller.quantizer, self.labeller.encode(batch.target)
        shape = (self.transformer.scales.length, latent.shape[-1])
        sources = (generator(seed, "noise") for seed in batch.seeds)
        noise = [torch.rand((), generator=g) * torch.randn(shape, generator=g) for g in sources]
        pyramid = quantizer.encode(latent, self.config.token_noise * torch.stack(noise).to(latent))
        labels = quantizer.nearest(quantizer.residuals(latent, pyramid))
        return quantizer.target_input(pyramid), labels


def main(argv: list[str]) -> None:
    train(parse_config(SFTOptions, argv, "stylevar sft"), SFTWithOptions)
