"""AdaIN, EFDM and their variants: encode both images, match the features, decode."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from stylevar.models.baselines.decoder import (
    BalancedDecoder,
    balanced_features,
    load_decoder,
    require_encoder,
)
from stylevar.models.baselines.matching import RULES
from stylevar.models.checkpoints import catalog
from stylevar.models.methods.base import Method, Pair, saved_upscaler, style_share, weighted_sum
from stylevar.models.options import ADAIN_ENCODER, Controls, Rule
from stylevar.models.perceptual.backbone import load_backbone
from stylevar.utils.checkpoint import fingerprint, model_section, read_file
from stylevar.utils.pretrained import is_copy_of, network_name

TITLES = {"adain": "AdaIN", "efdm": "EFDM", "adamean": "AdaMean", "adastd": "AdaStd", "hm": "HM"}


class FeatureMatching(Method[Tensor, Tensor]):
    def __init__(
        self,
        rule: Rule,
        decoder: str,
        encoder: str | None,
        size: int,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        self.rule, self.size, self.device, self.dtype = rule, size, device, dtype
        self.decoder, config, path = load_decoder(decoder, rule)
        self.default_upscaler = saved_upscaler(read_file(path), path) or "none"
        self.config = config
        encoder, self.history = encoder or config.encoder, config.splits
        self.encoder = load_backbone(encoder)
        self.fingerprints = [fingerprint(m.state_dict()) for m in (self.encoder, self.decoder)]
        require_encoder(config, encoder, self.encoder, path)
        if config.balanced:
            self.encoder.pad_by_reflection()
        self.weights = self.decoder.state_dict()  # as they were stored, in float32
        for network in (self.encoder, self.decoder):
            network.to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        notes = [] if is_copy_of(encoder, ADAIN_ENCODER) else [f"encoder {network_name(encoder)}"]
        if config.rule is None:
            notes.append(f"decoder {path.name} of unknown rule")
        elif config.rule != rule:
            notes.append(f"{TITLES[config.rule]}'s decoder")
        elif config.encoder_fingerprint:
            notes.append("bundled decoder" if catalog.is_bundled(path) else "retrained decoder")
        self.label = TITLES[rule] + (f" ({', '.join(notes)})" if notes else "")

    def uses_seed(self, controls: Controls) -> bool:
        return False

    def identity(self) -> dict[str, Any]:
        encoder, decoder = self.fingerprints
        details = {"rule": self.rule, "size": self.size, "dtype": str(self.dtype)}
        return {"encoder": encoder, "decoder": decoder, **details}

    def sections(self) -> dict[str, Any]:
        return {"decoder": model_section(self.config, self.weights)}

    def encode_content(self, image: Tensor) -> Tensor:
        maps = self.encoder(image, self.encoder.layers.encoder[-1:])[0].float()
        balanced = isinstance(self.decoder, BalancedDecoder)
        return balanced_features(maps, image, self.rule) if balanced else maps

    def encode_style(self, image: Tensor) -> Tensor:
        return self.encode_content(image)

    def paint(self, pairs: Sequence[Pair], controls: Controls) -> list[Tensor]:
        share = style_share(controls.strength)
        return [self.decode(pair, share)[0].clamp(0, 1) for pair in pairs]

    def decode(self, pair: Pair, share: float) -> Tensor:
        """The unclamped picture for share x matched + (1 - share) x content features."""
        matched = (RULES[self.rule](pair.content, style) for style in pair.styles)
        features = torch.lerp(pair.content, weighted_sum(matched, pair.weights), share)
        return self.decoder(features.to(self.dtype, memory_format=torch.channels_last)).float()
