"""StyleVAR behind the interface that all methods share."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from stylevar.models.checkpoints import catalog
from stylevar.models.checkpoints.load import Source, build_pipeline, read_model
from stylevar.models.methods.base import Method, Request, style_share, weighted_sum
from stylevar.models.options import Controls
from stylevar.models.stylevar import Encoded
from stylevar.models.tokenizer.quantizer import Pyramid
from stylevar.utils.checkpoint import fingerprint
from stylevar.utils.errors import require


class Content(NamedTuple):
    encoded: Encoded
    as_style: Encoded | None  # what strength fades towards, in a model that fades


class StyleVARMethod(Method[Content, Encoded]):
    def __init__(
        self, ckpt: Source, vae_ckpt: Source | None, device: torch.device, dtype: torch.dtype
    ) -> None:
        self.path, self.vae_ckpt = catalog.locate(ckpt), vae_ckpt
        stored = read_model(self.path, vae_ckpt)
        self.pipeline = build_pipeline(stored, self.path, device, dtype)
        self.splits = stored.splits
        self.label = f"StyleVAR ({ckpt})"
        self.device, self.dtype, self.size = device, dtype, self.pipeline.size

    def canvas(self, width: int, height: int) -> tuple[int, int]:
        return self.size, self.size

    def identity(self) -> dict[str, Any]:
        stored = read_model(self.path, self.vae_ckpt)
        assert stored.tokenizer is not None
        return {
            "transformer": stored.fingerprint(),
            "tokenizer": fingerprint(stored.tokenizer.weights),
            "blend_weights": self.pipeline.transformer.config.blend_weights,
            "sampling": dataclasses.asdict(self.pipeline.sampling),
            "dtype": str(self.dtype),
            "device": self.device.type,
        }

    def encode_content(self, image: Tensor) -> Content:
        encoded, model = self.pipeline.encode_content(image), self.pipeline.transformer
        if not self.pipeline.sampling.fade:
            return Content(encoded, None)
        return Content(
            encoded, encoded._replace(vector=model.summarize(model.style_encoder, image))
        )

    def encode_style(self, image: Tensor) -> Encoded:
        return self.pipeline.encode_style(image)

    def paint(self, requests: Sequence[Request], controls: Controls) -> list[Tensor]:
        return list(self.pipeline.tokenizer.decode(self._sample(requests, controls).sums[-1])[:, 0])

    def paint_scales(self, request: Request, controls: Controls) -> Tensor:
        """The picture after each scale, (scales, 3, size, size). The last is what `paint` gives."""
        return self.pipeline.tokenizer.decode(torch.cat(self._sample([request], controls).sums))[
            :, 0
        ]

    def _sample(self, requests: Sequence[Request], controls: Controls) -> Pyramid:
        model, given = self.pipeline.transformer, tuple(controls.blend_weights)
        scales = len(model.scales)
        require(len(given) in (0, scales), f"blend_weights needs {scales} values, one per scale")
        sampling = self.pipeline.sampling.override(
            top_k=controls.top_k, top_p=controls.top_p, temperature=controls.temperature
        )
        contents = [request.content.encoded for request in requests]
        styles = [_mixed_style(request, controls.strength) for request in requests]
        batches = (Encoded(*map(torch.cat, zip(*side, strict=True))) for side in (contents, styles))
        seeds = [request.seed for request in requests]
        blend = model.blend(controls.strength / 2, given)
        return self.pipeline.sample(model.conditions(*batches), seeds, sampling, blend)


def _mixed_style(request: Request, strength: float) -> Encoded:
    styles, weights = list(request.styles), list(request.weights)
    if request.content.as_style is not None and strength:
        share = style_share(strength)
        styles.append(request.content.as_style)
        weights = [share * weight for weight in weights] + [1 - share]
    return Encoded(*(weighted_sum(parts, weights) for parts in zip(*styles, strict=True)))
