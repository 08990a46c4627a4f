"""Every tensor name of the released checkpoints, and the way to and from this project's."""

import math
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from stylevar.models.scales import Scales
from stylevar.models.stylevar import StyleVAR, TransformerConfig
from stylevar.models.tokenizer.autoencoder import TokenizerConfig
from stylevar.models.tokenizer.vqvae import VQVAE
from stylevar.utils.checkpoint import Weights, bare_weights, check_layout
from stylevar.utils.errors import InputError, require

# Parts of our names, and what the released files call them.
_TRANSFORMER_NAMES = {
    "start_embedding": "pos_start",
    "position_embedding": "pos_1LC",
    "level_embedding": "lvl_embed.weight",
    "head_modulation": "head_nm.ada_lin.1",
    ".modulation": ".ada_lin.1",
    ".fc": ".ffn.fc",
    "query.bias": "q_bias_guide",
    ".query.": ".mat_qkv_guide.",
    ".key_value.": ".mat_qkv_target.",
    "value_bias": "v_bias_target",
    "log_temperature": "scale_mul_1H11",
}
_TOKENIZER_NAMES = {
    "quantizer.codebook": "quantize.embedding.weight",
    "quantizer.convs": "quantize.quant_resi.qresi_ls",
}
_DEAD_BIASES = ("v_bias_guide", "q_bias_target", "zero_k_bias_guide", "zero_k_bias_target")
_NOT_IN_VAR = ("content_encoder.", "style_encoder.", "feat_emb.")


def unwrap(contents: Mapping[str, Any]) -> tuple[Weights, Weights]:
    """The transformer's and the tokenizer's tensors in a released file. Either may be empty."""
    if isinstance(trainer := contents.get("trainer"), Mapping):
        parts = [bare_weights(trainer.get(name, {})) for name in ("var_wo_ddp", "vae_local")]
    else:
        weights = bare_weights(contents)
        parts = [{}, weights] if "encoder.conv_in.weight" in weights else [weights, {}]
    for part in parts:
        plain = all(isinstance(value, Tensor) for value in part.values())
        require(plain, "not a StyleVAR checkpoint")
    # The released LoRA layer renames the tensors that it wraps.
    return {name.replace(".base_", "."): t for name, t in parts[0].items()}, dict(parts[1])


def is_plain_var(released: Weights) -> bool:
    return "class_emb.weight" in released and "feat_emb.weight" not in released


def read_transformer(
    released: Weights, args: Mapping[str, Any]
) -> tuple[TransformerConfig, Weights]:
    """Check a released StyleVAR or VAR state dict whole, and return views of its live rows.

    Plain VAR has no ResNets and no `feat_emb`, so those are absent from the result.
    """
    config = _infer_transformer(released, args)
    with torch.device("meta"):
        ours = StyleVAR(config).state_dict()
    layout = write_transformer(config, ours)
    if is_plain_var(released):
        ours = {name: t for name, t in ours.items() if not name.startswith(_NOT_IN_VAR)}
        in_var = {name: _var_name(name) for name in layout if not name.startswith(_NOT_IN_VAR)}
        released = {name: t for name, t in released.items() if name != "class_emb.weight"}
        check_layout(released, {theirs: layout[name] for name, theirs in in_var.items()})
        released = {name: released[theirs] for name, theirs in in_var.items()}
    else:
        check_layout(released, layout)
    return config, {name: _live(name, released).reshape(t.shape) for name, t in ours.items()}


def read_adapter(released: Weights, args: Mapping[str, Any]) -> tuple[Weights, float]:
    """The live rows of a released LoRA adapter, and its alpha."""
    rank, alpha = args.get("lora_rank", 256), args.get("lora_alpha", 512.0)
    width = _shape(released, "blocks.0.attn.proj.lora_B", 2)[0]
    with torch.device("meta"):
        sizes = {
            "attn.query": (3 * width, width),
            "attn.key_value": (3 * width, width),
            "attn.proj": (width, width),
            "fc1": (4 * width, width),
            "fc2": (width, 4 * width),
        }
        layout = {
            f"blocks.{block}.{layer}.{factor}": torch.empty(shape)
            for block in range(width // 64)
            for layer, (rows, columns) in sizes.items()
            for factor, shape in (("lora_A", (rank, columns)), ("lora_B", (rows, rank)))
        }
    check_layout(released, {_rename(name, _TRANSFORMER_NAMES): t for name, t in layout.items()})
    return {name: _live(name, released) for name in layout}, float(alpha)


def read_tokenizer(released: Weights) -> tuple[TokenizerConfig, Weights]:
    """Check a released VQ-VAE state dict whole and rename it."""
    vocab_size, channels = _shape(released, "quantize.embedding.weight", 2)
    width = _shape(released, "encoder.conv_in.weight", 4)[0]
    config = TokenizerConfig(width=width, latent_channels=channels, vocab_size=vocab_size)
    with torch.device("meta"):
        ours = VQVAE(config).state_dict()
    names = {name: _rename(name, _TOKENIZER_NAMES) for name in ours}
    # Usage counts, whose shape varies between releases.
    released = {name: t for name, t in released.items() if name != "quantize.ema_vocab_hit_SV"}
    check_layout(released, {theirs: ours[name] for name, theirs in names.items()})
    return config, {name: released[theirs] for name, theirs in names.items()}


def fits_released_layout(config: TransformerConfig) -> bool:
    """Whether the authors' code can build this architecture."""
    paper = TransformerConfig(depth=config.depth, width=64 * config.depth, heads=config.depth)
    return vars(config) == vars(paper) | {"blend_weights": config.blend_weights}


def write_transformer(config: TransformerConfig, weights: Mapping[str, Tensor]) -> Weights:
    """The released layout, with zeros in the rows and biases that never affect the output."""
    released = {}
    for name, tensor in weights.items():
        if name.endswith("query.weight"):
            tensor = torch.cat([tensor, tensor.new_zeros(2 * config.width, config.width)])
        elif name.endswith("key_value.weight"):
            tensor = torch.cat([tensor.new_zeros(config.width, config.width), tensor])
        elif name.endswith("log_temperature"):
            tensor = tensor.reshape(1, -1, 1, 1)
        released[_rename(name, _TRANSFORMER_NAMES)] = tensor
    for block in range(config.depth):
        for bias in _DEAD_BIASES:
            released[f"blocks.{block}.attn.{bias}"] = torch.zeros(config.width)
    levels = Scales(config.scales).levels()
    mask = torch.where(levels[:, None] >= levels, 0.0, -math.inf)
    return released | {"lvl_1L": levels[None], "attn_bias_for_masking": mask[None, None]}


def write_args(config: TransformerConfig) -> dict[str, str]:
    """The blend weights as the released trainer records them."""
    return {"alpha_nums": "_".join(map(str, config.blend_weights))}


def _infer_transformer(released: Weights, args: Mapping[str, Any]) -> TransformerConfig:
    require(any(name.startswith("blocks.") for name in released), "not a StyleVAR checkpoint")
    width, channels = _shape(released, "word_embed.weight", 2)
    vocab_size = _shape(released, "head.weight", 2)[0]
    # Released models have as many blocks as heads, so a file that lost its last blocks is caught.
    heads = _shape(released, "blocks.0.attn.scale_mul_1H11", 4)[1]
    recorded = args.get("alpha_nums") or TransformerConfig.blend_weights
    try:
        blend = tuple(map(float, recorded.split("_") if isinstance(recorded, str) else recorded))
    except (TypeError, ValueError) as error:
        raise InputError(f"its blend weights, {recorded!r}, are not numbers") from error
    return TransformerConfig(
        heads, width, heads, blend, vocab_size=vocab_size, latent_channels=channels
    )


def _shape(released: Weights, name: str, dimensions: int) -> torch.Size:
    require(name in released, f"incomplete: lacks {name}")
    shape = released[name].shape
    require(len(shape) == dimensions, f"{name} has the wrong shape, {tuple(shape)}")
    return shape


def _live(name: str, released: Weights) -> Tensor:
    """Our tensor `name`: the guide's Q rows, the target's K and V rows, or a whole tensor."""
    tensor = released[_rename(name, _TRANSFORMER_NAMES)]
    if name.endswith(("query.weight", "query.lora_B")):
        return tensor[: len(tensor) // 3]
    if name.endswith(("key_value.weight", "key_value.lora_B")):
        return tensor[len(tensor) // 3 :]
    return tensor


def _rename(name: str, parts: Mapping[str, str]) -> str:
    for ours, theirs in parts.items():
        name = name.replace(ours, theirs)
    return name


def _var_name(released_name: str) -> str:
    """VAR has one QKV matrix and one set of biases, which feed both of StyleVAR's streams."""
    return re.sub("_(guide|target)", "", released_name)
