"""The next-scale transformer. It takes features and holds no tokenizer."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from stylevar.models.attention import KVCache
from stylevar.models.blocks import AdaptiveNorm, Block, Prepared, adaptive_norm
from stylevar.models.resnet import make_resnet
from stylevar.models.scales import PAPER_BLEND_WEIGHTS, PAPER_SCALES, Scales
from stylevar.utils.device import mixed_precision
from stylevar.utils.errors import require, require_positive

ADDITIONS = ("content_skip", "stream_tags", "style_attention")  # the parts beyond the paper
ADAPTED_LAYERS = ("attn.query", "attn.key_value", "attn.proj", "fc1", "fc2")


@dataclass
class TransformerConfig:
    """The transformer's sizes. The defaults are the paper's. The tokenizer sets the last three."""

    depth: int = 20
    width: int = 1280
    heads: int = 20
    blend_weights: tuple[float, ...] = PAPER_BLEND_WEIGHTS  # the style's share at each scale
    encoder_width: int = 64  # first-stage channels of the two ResNets
    encoder_blocks: int = 2  # in each ResNet stage
    content_skip: bool = False  # beyond the paper: the content's features join the target's input
    stream_tags: bool = False  # beyond the paper: a learned vector marks each of the two streams
    style_attention: bool = False  # beyond the paper: the style's tokens are keys and values too
    vocab_size: int = 4096
    latent_channels: int = 32
    scales: tuple[int, ...] = PAPER_SCALES

    def __post_init__(self) -> None:
        require_positive(self, "depth", "width", "heads", "encoder_width", "encoder_blocks")
        require(self.width % self.heads == 0, f"{self.heads} heads do not divide {self.width}")
        require(
            all(0 <= weight <= 1 for weight in self.blend_weights),
            f"blend weights must be from 0 to 1, not {self.blend_weights}",
        )
        require(
            len(self.blend_weights) == len(self.scales),
            f"{len(self.scales)} scales need as many blend weights, not {len(self.blend_weights)}",
        )

    def unusual_blend(self) -> str:
        """A sentence that names the blend weights if they are not the paper's, else nothing."""
        if self.scales != PAPER_SCALES or self.blend_weights == PAPER_BLEND_WEIGHTS:
            return ""
        own, papers = (", ".join(map(str, w)) for w in (self.blend_weights, PAPER_BLEND_WEIGHTS))
        return f"uses the blend weights {own}, and not the paper's {papers}"


class Encoded(NamedTuple):
    """A content or style image as the transformer sees it."""

    features: Tensor  # condition features, (B, length, latent_channels)
    vector: Tensor  # the start vector or the style vector, (B, C)


class Conditions(NamedTuple):
    """What every block and scale shares for B pairs."""

    streams: Tensor  # the content's tokens and the style's, (B, 2, length, C)
    style: Tensor  # SiLU of the style vector, (B, 1, 1, C)
    base: Tensor  # the target stream less its embedded input, (B, 1, length, C)
    head_norm: AdaptiveNorm


class DecodingLayer(NamedTuple):
    """What one block keeps from scale to scale."""

    prepared: Prepared
    cache: KVCache


class StyleVAR(nn.Module):
    levels: Tensor

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.config, self.scales, width = config, Scales(config.scales), config.width
        self.content_encoder = make_resnet(config.encoder_width, config.encoder_blocks)
        self.style_encoder = make_resnet(config.encoder_width, config.encoder_blocks)
        self.feat_emb = nn.Linear(8 * config.encoder_width, width)
        self.word_embed = nn.Linear(config.latent_channels, width)
        self.content_skip = None
        if config.content_skip:
            self.content_skip = nn.Linear(config.latent_channels, width, bias=False)
        self.start_embedding = nn.Parameter(torch.zeros(1, 1, width))
        self.position_embedding = nn.Parameter(torch.zeros(1, self.scales.length, width))
        self.level_embedding = nn.Parameter(torch.zeros(len(self.scales), width))
        self.stream_embedding = nn.Parameter(torch.zeros(2, width)) if config.stream_tags else None
        self.blocks = nn.ModuleList(
            Block(width, config.heads, config.style_attention) for _ in range(config.depth)
        )
        self.head_modulation = nn.Linear(width, 2 * width)
        self.head = nn.Linear(width, config.vocab_size)
        self.register_buffer("levels", self.scales.levels(), persistent=False)

    def summarize(self, encoder: nn.Module, images: Tensor) -> Tensor:
        """Images in [0, 1] through one of the two ResNets and `feat_emb`: (B, C)."""
        # Up to 16 px the last stage starts from one pixel, for which PyTorch's strided bfloat16
        # convolution on the CPU returns uninitialised memory as weight gradients.
        one_pixel = images.shape[-1] <= 16
        with mixed_precision(images.device, torch.float32) if one_pixel else nullcontext():
            pooled = encoder((images * 2 - 1).contiguous(memory_format=torch.channels_last))
        return self.feat_emb(pooled.flatten(1)).float()

    def conditions(self, content: Encoded, style: Encoded) -> Conditions:
        with mixed_precision(content.vector.device, torch.float32):
            positions = self.position_embedding + F.embedding(self.levels, self.level_embedding)
            streams = (
                self.word_embed(torch.stack([content.features, style.features], 1)) + positions
            )
            if self.stream_embedding is not None:
                streams = streams + self.stream_embedding[:, None]
            start = content.vector[:, None] + self.start_embedding
            base = positions + F.pad(start, (0, 0, 0, self.scales.length - 1))
            if self.content_skip is not None:
                base = base + self.content_skip(content.features)
            drive = F.silu(style.vector)[:, None, None]
            scale, shift = self.head_modulation(drive).chunk(2, -1)
        return Conditions(streams, drive, base[:, None], AdaptiveNorm(1 + scale, shift))

    def blend(self, shift: float = 0.0, weights: tuple[float, ...] | None = None) -> Tensor:
        """Each scale's blend weight. Shifted weights are clamped to [0.01, 0.99]."""
        by_scale = torch.tensor(weights or self.config.blend_weights, device=self.levels.device)
        return (by_scale + shift).clamp(0.01, 0.99) if shift else by_scale

    def forward(
        self,
        conditions: Conditions,
        target_input: Tensor,
        blend: Tensor,
        keep: Tensor | None = None,
        checkpointing: bool = False,
    ) -> Tensor:
        """Teacher forcing: (B, G, length - 1, latent_channels) to logits, (B, G, length, vocab).

        `keep`, (B, depth, 2), holds the drop-path factors. `checkpointing` recomputes each block
        in the backward pass instead of keeping its activations.
        """

        def run(block: nn.Module, x: Tensor, factors: Tensor | None) -> Tensor:
            return block(x, self._prepare(block, conditions, factors), blend)

        x = self._embed(conditions, target_input, slice(0, self.scales.length))
        for index, block in enumerate(self.blocks):
            inputs = (block, x, None if keep is None else keep[:, index])
            x = checkpoint(run, *inputs, use_reentrant=False) if checkpointing else run(*inputs)
        return self._logits(conditions, x)

    def start_decoding(self, conditions: Conditions, group_size: int) -> list[DecodingLayer]:
        """Prepare each block, with an empty cache for `group_size` samples of each pair."""
        layers = []
        for block in self.blocks:
            prepared = self._prepare(block, conditions, None)
            pairs, heads, _, head_width = (like := prepared.queries[0].content).shape
            shape = (pairs * group_size, heads, self.scales.length, head_width)
            cache = KVCache(like.new_empty(shape), like.new_empty(shape))
            layers.append(DecodingLayer(prepared, cache))
        return layers

    def decode_scale(
        self,
        conditions: Conditions,
        layers: list[DecodingLayer],
        scale: int,
        target_input: Tensor,
        blend: Tensor,
    ) -> Tensor:
        """One scale's logits, (B, G, n, vocab), from its input, (B, G, n, latent_channels)."""
        span, own = self.scales.spans[scale], slice(scale, scale + 1)
        x = self._embed(conditions, target_input if scale else target_input[:, :, :0], span)
        weight = blend[own].to(layers[0].cache.keys.dtype)
        for block, ((modulation, queries, memory), cache) in zip(self.blocks, layers, strict=True):
            prepared = Prepared(modulation, queries[own], memory[own])
            x = block(x, prepared, weight, cache.up_to(span.stop))
        return self._logits(conditions, x)

    def _prepare(self, block: nn.Module, conditions: Conditions, keep: Tensor | None) -> Prepared:
        assert isinstance(block, Block)
        return block.prepare(conditions.streams, conditions.style, self.scales.counts, keep)

    def _embed(self, conditions: Conditions, target_input: Tensor, span: slice) -> Tensor:
        with mixed_precision(target_input.device, torch.float32):
            embedded = self.word_embed(target_input)
        if span.start == 0:  # the first position has no input but the start vector
            embedded = F.pad(embedded, (0, 0, 1, 0))
        return conditions.base[:, :, span] + embedded

    def _logits(self, conditions: Conditions, x: Tensor) -> Tensor:
        with mixed_precision(x.device, torch.float32):
            return self.head(adaptive_norm(x, conditions.head_norm))
