"""StyleVAR behind the interface that all methods share."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from stylevar.models.checkpoints import catalog
from stylevar.models.checkpoints.format import Stored
from stylevar.models.checkpoints.load import Source, build_pipeline, read_model
from stylevar.models.checkpoints.sharing import as_shared
from stylevar.models.methods.base import Method, Pair, saved_upscaler, style_share, weighted_sum
from stylevar.models.options import Controls, ModelOptions
from stylevar.models.sampling import Sampling
from stylevar.models.scales import PAPER_BLEND_WEIGHTS, PAPER_SCALES
from stylevar.models.stylevar import Encoded
from stylevar.models.tokenizer.quantizer import Pyramid
from stylevar.utils.checkpoint import fingerprint, read_file
from stylevar.utils.data.history import HISTORY_KEY, tokenizer_stages
from stylevar.utils.device import resolve
from stylevar.utils.errors import require
from stylevar.utils.files import change_stamp


class Content(NamedTuple):
    encoded: Encoded
    as_style: Encoded | None  # what strength fades towards, in a model that fades


class StyleVARMethod(Method[Content, Encoded]):
    fixed_size = sampled = True

    def __init__(
        self, stored: Stored, path: Path, name: str, device: torch.device, dtype: torch.dtype
    ) -> None:
        self.pipeline = build_pipeline(stored, path, device, dtype)
        self.label, self.history = f"StyleVAR ({name})", stored.history
        self.device, self.dtype, self.size = device, dtype, self.pipeline.size
        self.unusual = self.pipeline.transformer.config.unusual_blend()
        self.default_upscaler = _default_upscaler(stored, path)
        self.read_again: Callable[[], Stored] = lambda: stored
        self.fingerprints: dict[str, str] = {}

    @classmethod
    def load(cls, ckpt: Source, options: ModelOptions, identified: bool) -> "StyleVARMethod":
        """Hashing the paper's model takes seconds, so it is done at once only if `identified`."""
        stored = read_model(path := catalog.locate(ckpt), options.vae_ckpt)
        files = [*stored.files, *map(catalog.locate, filter(None, [options.vae_ckpt]))]
        stamps = list(map(change_stamp, files))
        method = cls(stored, path, str(ckpt), *resolve(options))
        if identified:
            method.identity()

        def read_again() -> Stored:
            again = read_model(path, options.vae_ckpt)
            require(
                list(map(change_stamp, files)) == stamps, f"{path}: changed after it was loaded"
            )
            return again

        method.read_again = read_again  # which lets go of the files
        if options.compile:
            method.pipeline.compile()
            method.compiled = True
        return method

    def sections(self) -> dict[str, Any]:
        return as_shared(self.read_again()).sections()

    def uses_seed(self, controls: Controls) -> bool:
        sampling = self._sampling(controls)
        return sampling.temperature > 0 and sampling.top_k != 1

    def papers_controls(self, controls: Controls) -> Controls:
        """The authors' evaluation ignores the blend weights that a checkpoint records."""
        if controls.blend_weights or self.pipeline.transformer.config.scales != PAPER_SCALES:
            return controls
        return dataclasses.replace(controls, blend_weights=list(PAPER_BLEND_WEIGHTS))

    def identity(self) -> dict[str, Any]:
        if not self.fingerprints:
            stored = self.read_again()
            assert stored.tokenizer is not None
            self.fingerprints["transformer"] = stored.fingerprint()
            self.fingerprints["tokenizer"] = fingerprint(stored.tokenizer.weights)
        return self.fingerprints | {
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

    def paint(self, pairs: Sequence[Pair], controls: Controls) -> list[Tensor]:
        return list(self.pipeline.draw(self._sample(pairs, controls))[:, 0])

    def paint_scales(self, pair: Pair, controls: Controls) -> dict[str, Tensor]:
        pictures = self.pipeline.tokenizer.decode(torch.cat(self._sample([pair], controls).sums))
        steps = enumerate(zip(self.pipeline.transformer.scales.sides, pictures, strict=True), 1)
        return {f"{k}: {side} x {side}": picture for k, (side, picture) in steps}

    def _sampling(self, controls: Controls) -> Sampling:
        return self.pipeline.sampling.override(
            top_k=controls.top_k, top_p=controls.top_p, temperature=controls.temperature
        )

    def _sample(self, pairs: Sequence[Pair], controls: Controls) -> Pyramid:
        model, given = self.pipeline.transformer, tuple(controls.blend_weights)
        scales = len(model.scales)
        require(len(given) in (0, scales), f"blend_weights needs {scales} values, one per scale")
        contents = [pair.content.encoded for pair in pairs]
        styles = [_mixed_style(pair, controls.strength) for pair in pairs]
        batches = (Encoded(*map(torch.cat, zip(*side, strict=True))) for side in (contents, styles))
        seeds = [pair.seed for pair in pairs]
        blend = model.blend(controls.strength / 2, given)
        conditions, sampling = model.conditions(*batches), self._sampling(controls)
        return self.pipeline.sample(conditions, seeds, sampling, blend, progress=pairs[0].progress)


def _default_upscaler(stored: Stored, path: Path) -> str:
    """The one that was saved with it, or else `mini`'s for a model that was tuned from `mini`."""
    if saved := saved_upscaler(stored.files.get(path, {}), path):
        return saved
    mini = catalog.locate("mini-sft")
    if mini.resolve() in map(Path.resolve, stored.files):
        return "mini"
    own = [stage for stage in stored.history if stage not in tokenizer_stages(stored.history)]
    inherited = own[:1] == read_file(mini)[HISTORY_KEY][:1]
    return "mini" if inherited else "none"


def _mixed_style(pair: Pair, strength: float) -> Encoded:
    styles, weights = list(pair.styles), list(pair.weights)
    if pair.content.as_style is not None and strength:
        share = style_share(strength)
        styles.append(pair.content.as_style)
        weights = [share * weight for weight in weights] + [1 - share]
    return Encoded(*(weighted_sum(parts, weights) for parts in zip(*styles, strict=True)))
