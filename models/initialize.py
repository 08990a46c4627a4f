"""Starting weights for a transformer that is trained from scratch."""

import math

import torch
from torch import Tensor, nn

from stylevar.models.blocks import Block
from stylevar.models.style_attention import StyleAttention
from stylevar.models.stylevar import StyleVAR, TransformerConfig
from stylevar.utils.checkpoint import Weights


@torch.no_grad()
def initialize(model: StyleVAR, quick_start: bool = False) -> None:
    """Initialise as VAR does. The two ResNets are left as they are.

    `quick_start` suits small budgets: the gates start open, positions start as Fourier features
    of their coordinates, and the tokenizer's features enter at full strength.
    """
    width, depth = model.config.width, model.config.depth
    std = math.sqrt(1 / (3 * width))
    for embedding in model.parameters(recurse=False):
        nn.init.trunc_normal_(embedding, std=std)
    for layer in model.modules():
        if isinstance(layer, nn.Linear):
            nn.init.trunc_normal_(layer.weight, std=std)
            if layer.bias is not None:
                layer.bias.zero_()
    model.head.weight.mul_(0.02)
    model.head_modulation.weight.mul_(0.5)
    for block in model.blocks:
        assert isinstance(block, Block)
        block.modulation.weight[: 2 * width].mul_(1e-5)
        block.modulation.weight[2 * width :].mul_(0.5)
        block.attn.proj.weight.div_(math.sqrt(2 * depth))
        block.fc2.weight.div_(math.sqrt(2 * depth))
        if block.style_attention:
            block.style_attention.proj.weight.zero_()
        if quick_start:
            block.modulation.bias[: 2 * width] = 1
            block.attn.key_value.weight[:width] = block.attn.query.weight
            block.attn.log_temperature.fill_(math.log(10))
    if quick_start:
        model.position_embedding[0] = 0.3 * _fourier_features(model.scales.sides, width)
        model.level_embedding.normal_(std=0.2)
        if model.stream_embedding is not None:
            model.stream_embedding.normal_(std=0.5)
        # Keeps the style vector out of SiLU's flat part, where the style would have no effect.
        model.feat_emb.bias.fill_(0.5)
        for layer in filter(None, (model.word_embed, model.content_skip)):
            layer.weight.normal_(std=1 / math.sqrt(layer.in_features))


@torch.no_grad()
def neutral_additions(config: TransformerConfig) -> Weights:
    """Weights for the parts beyond the paper, with which a trained model stays exactly as it is."""
    width, additions = config.width, {}
    if config.content_skip:
        additions["content_skip.weight"] = torch.zeros(width, config.latent_channels)
    if config.stream_tags:
        additions["stream_embedding"] = torch.zeros(2, width)
    for index in range(config.depth * config.style_attention):
        layer = StyleAttention(width, config.heads)
        layer.proj.weight.zero_()
        additions |= layer.state_dict(prefix=f"blocks.{index}.style_attention.")
    return additions


def _fourier_features(sides: tuple[int, ...], width: int) -> Tensor:
    """Random waves over the image, sampled at each token's centre: (length, width)."""
    axes = [(torch.arange(side) + 0.5) / side for side in sides]
    centres = torch.cat([torch.cartesian_prod(axis, axis) for axis in axes])
    frequencies, phases = torch.randn(2, width) * sides[-1] / 8, torch.rand(width)
    return torch.sin(2 * math.pi * (centres @ frequencies + phases))
