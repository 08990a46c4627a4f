"""The weights that SFT starts from: a StyleVAR checkpoint, plain VAR, or scratch."""

import dataclasses
from pathlib import Path
from typing import Any

import torch

from stylevar.models.checkpoints import catalog
from stylevar.models.checkpoints.format import Network, Stored, read_stored
from stylevar.models.checkpoints.load import attach_tokenizer, read_tokenizer, whole_transformer
from stylevar.models.initialize import initialize, neutral_additions
from stylevar.models.perceptual.backbone import load_backbone
from stylevar.models.stylevar import StyleVAR, TransformerConfig
from stylevar.train.transformer_trainer import Start
from stylevar.utils.checkpoint import Weights
from stylevar.utils.errors import naming, require


@dataclasses.dataclass
class ModelRequest:
    """The transformer's sizes. An unset one is the checkpoint's, or from scratch the paper's."""

    depth: int | None = None
    """Blocks."""
    width: int | None = None
    """Channels of the streams."""
    heads: int | None = None
    """Attention heads."""
    blend_weights: tuple[float, ...] | None = None
    """The style query's share of the attention at each scale."""
    encoder_width: int | None = None
    """First-stage channels of the two ResNets."""
    encoder_blocks: int | None = None
    """Blocks per ResNet stage."""
    content_skip: bool | None = None
    """Beyond the paper: add a linear map of the content's features to the target's input."""
    stream_tags: bool | None = None
    """Beyond the paper: add a learned vector to each stream, so that the two can be told apart."""
    style_attention: bool | None = None
    """Beyond the paper: let the target attend to the style's tokens as keys and values."""

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


def starting_point(
    ckpt: str | None,
    vae_ckpt: str | None,
    request: ModelRequest,
    encoder_weights: str | None,
    quick_start: bool,
) -> Start:
    if ckpt is None:
        tokenizer, history = read_tokenizer(vae_ckpt or "vae")
        config = TransformerConfig(
            **request.given(),
            vocab_size=tokenizer.config.vocab_size,
            latent_channels=tokenizer.config.latent_channels,
            scales=tokenizer.config.scales,
        )
        weights = _new_weights(config, encoder_weights, quick_start)
        return Start(
            Stored(Network(config, weights), tokenizer, history=history), Path("a new model")
        )
    path = catalog.locate(ckpt)
    stored = read_stored(path)
    with naming(path):
        config, tensors = whole_transformer(dataclasses.replace(stored, plain_var=False))
        wanted = _adjusted(config, request)
    attach_tokenizer(stored, path, vae_ckpt)
    if wanted == config and not stored.plain_var:
        return Start(stored, path, stored)
    weights = dict(tensors)
    if stored.plain_var:
        weights = _new_weights(config, encoder_weights, quick_start=False) | weights
    changed = dataclasses.replace(stored, adapter=None, plain_var=False)
    changed.transformer = Network(wanted, neutral_additions(wanted) | weights)
    return Start(changed, path, stored)


def _new_weights(
    config: TransformerConfig, encoder_weights: str | None, quick_start: bool
) -> Weights:
    model = StyleVAR(config)
    initialize(model, quick_start)
    if encoder_weights:
        backbone = load_backbone(encoder_weights)
        require(
            (backbone.kind, config.encoder_width, config.encoder_blocks) == ("ResNet-18", 64, 2),
            "encoder_weights must be null unless they and the model's encoders are ResNet-18",
        )
        pretrained = torch.nn.Sequential(*backbone.stack).state_dict()  # numbers the layers
        model.content_encoder.load_state_dict(pretrained)
        model.style_encoder.load_state_dict(pretrained)
    return model.state_dict()


def _adjusted(config: TransformerConfig, request: ModelRequest) -> TransformerConfig:
    """The checkpoint's config with what the user set, which may change the blend or add a part."""
    asked = request.given()
    for name, value in asked.items():
        own = getattr(config, name)
        fixed = name != "blend_weights" and own is not False
        require(not fixed or value == own, f"has {name} {own}, but model.{name} asks for {value}")
    return dataclasses.replace(config, **asked)
