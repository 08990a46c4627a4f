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
from stylevar.models.sampling import Sampling
from stylevar.models.scales import PAPER_BLEND_WEIGHTS, PAPER_SCALES
from stylevar.models.stylevar import Encoded
from stylevar.models.tokenizer.quantizer import Pyramid
from stylevar.utils.checkpoint import fingerprint, read_file
from stylevar.utils.errors import require


class Content(NamedTuple):
    encoded: Encoded
    as_style: Encoded | None  # what strength fades towards, in a model that fades


class StyleVARMethod(Method[Content, Encoded]):
    fixed_size = sampled = True

    def __init__(
        self,
        ckpt: Source,
        vae_ckpt: Source | None,
        device: torch.device,
        dtype: torch.dtype,
        compiled: bool = False,
    ) -> None:
        self.path, self.vae_ckpt = catalog.locate(ckpt), vae_ckpt
        stored = read_model(self.path, vae_ckpt)
        self.pipeline = build_pipeline(stored, self.path, device, dtype)
        if compiled:
            self.pipeline.compile()
        self.label, self.splits = f"StyleVAR ({ckpt})", stored.splits
        self.device, self.dtype, self.size = device, dtype, self.pipeline.size
        self.unusual = self.pipeline.transformer.config.unusual_blend()
        # A model that was fine-tuned from the bundled one inherits its history.
        bundled = read_file(catalog.locate("mini-sft"))["splits"]
        tuned = any(map(catalog.is_bundled, stored.bases)) or stored.splits[:1] == bundled[:1]
        self.upscaled_by_default = tuned

    def uses_seed(self, controls: Controls) -> bool:
        sampling = self._sampling(controls)
        return sampling.temperature > 0 and sampling.top_k != 1

    def papers_controls(self, controls: Controls) -> Controls:
        """The authors' evaluation ignores the blend weights that a checkpoint records."""
        if controls.blend_weights or self.pipeline.transformer.config.scales != PAPER_SCALES:
            return controls
        return dataclasses.replace(controls, blend_weights=list(PAPER_BLEND_WEIGHTS))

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

    def paint_scales(self, request: Request, controls: Controls) -> dict[str, Tensor]:
        pictures = self.pipeline.tokenizer.decode(torch.cat(self._sample([request], controls).sums))
        steps = enumerate(zip(self.pipeline.transformer.scales.sides, pictures, strict=True), 1)
        return {f"{k}: {side} x {side}": picture for k, (side, picture) in steps}

    def _sampling(self, controls: Controls) -> Sampling:
        return self.pipeline.sampling.override(
            top_k=controls.top_k, top_p=controls.top_p, temperature=controls.temperature
        )

    def _sample(self, requests: Sequence[Request], controls: Controls) -> Pyramid:
        model, given = self.pipeline.transformer, tuple(controls.blend_weights)
        scales = len(model.scales)
        require(len(given) in (0, scales), f"blend_weights needs {scales} values, one per scale")
        contents = [request.content.encoded for request in requests]
        styles = [_mixed_style(request, controls.strength) for request in requests]
        batches = (Encoded(*map(torch.cat, zip(*side, strict=True))) for side in (contents, styles))
        seeds = [request.seed for request in requests]
        blend = model.blend(controls.strength / 2, given)
        return self.pipeline.sample(
            model.conditions(*batches), seeds, self._sampling(controls), blend
        )


def _mixed_style(request: Request, strength: float) -> Encoded:
    styles, weights = list(request.styles), list(request.weights)
    if request.content.as_style is not None and strength:
        share = style_share(strength)
        styles.append(request.content.as_style)
        weights = [share * weight for weight in weights] + [1 - share]
    return Encoded(*(weighted_sum(parts, weights) for parts in zip(*styles, strict=True)))
