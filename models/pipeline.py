"""A transformer with its tokenizer: images in, images out."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from stylevar.models.compiling import Captured, compile_networks
from stylevar.models.options import Progress
from stylevar.models.sampling import Sampling, decode, draw_noise
from stylevar.models.stylevar import Conditions, Encoded, StyleVAR
from stylevar.models.tokenizer.quantizer import Pyramid
from stylevar.models.tokenizer.vqvae import VQVAE
from stylevar.utils.device import mixed_precision


@dataclass
class Pipeline:
    """Images are floats in [0, 1], (B, 3, size, size), on the models' device."""

    transformer: StyleVAR
    tokenizer: VQVAE
    sampling: Sampling = field(default_factory=Sampling)

    def __post_init__(self) -> None:
        loop = functools.partial(decode, self.transformer, self.tokenizer.quantizer)
        self.decoding_loop: Callable[..., Pyramid] = loop

    def compile(self) -> None:
        """Compile the networks and, on CUDA, capture the decoding loop. First calls are slow."""
        compile_networks(self.transformer, self.tokenizer)
        if self.device.type == "cuda":
            self.decoding_loop = Captured(self.decoding_loop, self.device)

    @property
    def size(self) -> int:
        return self.tokenizer.config.image_size

    @property
    def device(self) -> torch.device:
        return self.transformer.levels.device

    def encode_content(self, images: Tensor) -> Encoded:
        return self._encode(images, self.transformer.content_encoder)

    def encode_style(self, images: Tensor) -> Encoded:
        return self._encode(images, self.transformer.style_encoder)

    def _encode(self, images: Tensor, encoder: nn.Module) -> Encoded:
        # Outside autocast, so that training sees the same tokens as inference.
        with mixed_precision(self.device, torch.float32):
            features = self.tokenizer.quantizer.condition_features(self.tokenizer.tokenize(images))
        return Encoded(features, self.transformer.summarize(encoder, images))

    def conditions(self, content: Tensor, style: Tensor) -> Conditions:
        return self.transformer.conditions(self.encode_content(content), self.encode_style(style))

    def sample(
        self,
        conditions: Conditions,
        seeds: Sequence[int],
        sampling: Sampling | None = None,
        blend: Tensor | None = None,
        group_size: int = 1,
        progress: Progress | None = None,
    ) -> Pyramid:
        """Draw `group_size` pyramids for each pair. A pair's draws depend only on its seed."""
        noise = draw_noise(self.transformer, seeds, group_size)
        blend = self.transformer.blend() if blend is None else blend
        # A captured graph runs as a whole, so it cannot report each scale.
        report = () if isinstance(self.decoding_loop, Captured) else (progress,)
        return self.decoding_loop(conditions, blend, noise, sampling or self.sampling, *report)

    @torch.no_grad()
    def generate(self, content: Tensor, style: Tensor, seeds: Sequence[int]) -> Tensor:
        """Stylize each pair with the model's own settings."""
        return self.draw(self.sample(self.conditions(content, style), seeds))[:, 0]

    def draw(self, pyramid: Pyramid) -> Tensor:
        """The pictures, (B, G, 3, size, size), decoded in the tokenizer's own precision."""
        with mixed_precision(self.device, torch.float32):
            return self.tokenizer.decode(pyramid.sums[-1])
