"""From a checkpoint to a model that is ready to run."""

import dataclasses
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from torch import Tensor, nn

from stylevar.models.attention import BlendedAttention, Linear
from stylevar.models.checkpoints import catalog
from stylevar.models.checkpoints.format import Network, Stored, read_stored
from stylevar.models.checkpoints.packing import pack
from stylevar.models.pipeline import Pipeline
from stylevar.models.stylevar import ADAPTED_LAYERS, StyleVAR, TransformerConfig
from stylevar.models.tokenizer.autoencoder import Decoder, Encoder, TokenizerConfig
from stylevar.models.tokenizer.vqvae import VQVAE
from stylevar.utils.checkpoint import Weights, assign_weights, check_layout, release_pages
from stylevar.utils.data.history import Stage, merged, tokenizer_stages
from stylevar.utils.errors import InputError, naming, require
from stylevar.utils.lora import StoredAdapter

Source = str | os.PathLike[str]


def read_model(path: Path, vae_ckpt: Source | None) -> Stored:
    """Read a checkpoint that can stylize by itself, and give it its tokenizer."""
    stored = read_stored(path)
    with naming(path):
        whole_transformer(stored)
    attach_tokenizer(stored, path, vae_ckpt)
    return stored


def build_pipeline(
    stored: Stored, path: Path, device: torch.device, dtype: torch.dtype
) -> Pipeline:
    """Build the model in `stored`, which was read from `path`, with any adapter baked in."""
    assert stored.tokenizer is not None
    transformer = build_transformer(stored, path, device, dtype)
    for layer in transformer.modules():
        if isinstance(layer, BlendedAttention):
            layer.fold_value_bias()
    if device.type == "cpu":
        pack(transformer, dtype)
    return Pipeline(transformer, build_tokenizer(stored.tokenizer, device, dtype), stored.sampling)


def build_transformer(
    stored: Stored, path: Path, device: torch.device, dtype: torch.dtype
) -> StyleVAR:
    """A frozen transformer."""
    with naming(path):
        config, weights = whole_transformer(stored)
        with torch.device("meta"):
            model = StyleVAR(config)
        _fill(model, weights, device, dtype)
    return model


def whole_transformer(stored: Stored) -> tuple[TransformerConfig, Iterator[tuple[str, Tensor]]]:
    """The config and weights of a checkpoint that can stylize by itself."""
    require(not stored.plain_var, "is plain VAR, which cannot stylize; `stylevar sft` starts there")
    if stored.transformer is None:
        raise InputError(
            "holds only a LoRA adapter, and its base was not found; give both to `stylevar merge`"
            if stored.adapter
            else "holds only a VQ-VAE, which belongs in --vae_ckpt"
        )
    config, weights = stored.transformer.config, stored.transformer.weights
    if stored.adapter is None:
        return config, iter(weights.items())
    check_adapter(stored.adapter, weights)
    if stored.adapter.blend_weights:
        config = dataclasses.replace(config, blend_weights=stored.adapter.blend_weights)
    return config, stored.adapter.folded_into(weights)


def check_adapter(adapter: StoredAdapter, base: Weights) -> None:
    """Require a pair of factors of the right shapes for each adapted layer of `base`."""
    rank = next((len(t) for name, t in adapter.weights.items() if name.endswith("lora_A")), 0)
    layout = {}
    for name, weight in base.items():
        if (layer := name.removesuffix(".weight")).endswith(ADAPTED_LAYERS):
            layout[f"{layer}.lora_A"] = torch.empty(rank, weight.shape[1], device="meta")
            layout[f"{layer}.lora_B"] = torch.empty(weight.shape[0], rank, device="meta")
    with naming("the adapter does not fit the model"):
        check_layout(adapter.weights, layout)


def read_tokenizer(vae_ckpt: Source) -> tuple[Network[TokenizerConfig], list[Stage]]:
    """The tokenizer in a file of its own or inside a model's checkpoint, and its history."""
    stored = read_stored(path := catalog.locate(vae_ckpt))
    if stored.tokenizer is None:
        raise InputError(f"{path}: holds no VQ-VAE")
    return stored.tokenizer, tokenizer_stages(stored.history)


def usual_tokenizer(stored: Stored, path: Path) -> Path:
    """For a checkpoint that holds none: the released one beside it, or else among the downloads."""
    beside = [path, *stored.bases][-1].with_name(catalog.RELEASED["vae"][1])
    return beside if beside.exists() else catalog.released_path("vae")


def attach_tokenizer(stored: Stored, path: Path, vae_ckpt: Source | None) -> None:
    """Give `stored` the tokenizer `vae_ckpt`, else leave it its own, else find the usual one."""
    assert stored.transformer is not None
    if vae_ckpt is None and stored.tokenizer:
        return
    stored.tokenizer_is_own = vae_ckpt is not None
    if vae_ckpt is None:
        vae_ckpt = usual_tokenizer(stored, path)
        require(
            vae_ckpt.exists(),
            f"{path}: needs its VQ-VAE; give --vae_ckpt or run `stylevar download vae`",
        )
    tokenizer, history = read_tokenizer(vae_ckpt)
    fits = all(
        getattr(tokenizer.config, size) == getattr(stored.transformer.config, size)
        for size in ("vocab_size", "latent_channels", "scales")
    )
    if fits and (codebook := stored.known_codebook()) is not None:
        given = tokenizer.weights["quantizer.codebook"]
        fits = torch.allclose(codebook.float(), given.float(), rtol=1e-2, atol=1e-4)
    require(fits, f"{vae_ckpt}: is not the VQ-VAE that {path} was trained with")
    stored.tokenizer, stored.history = tokenizer, merged(history, stored.history)


def build_tokenizer(
    tokenizer: Network[TokenizerConfig], device: torch.device, dtype: torch.dtype
) -> VQVAE:
    """A frozen VQ-VAE."""
    with torch.device("meta"):
        model = VQVAE(tokenizer.config)
    with naming("the VQ-VAE"):
        _fill(model, tokenizer.weights.items(), device, dtype)
    return model


def _fill(
    model: nn.Module,
    weights: Iterable[tuple[str, Tensor]],
    device: torch.device,
    dtype: torch.dtype,
) -> None:
    """Copy weights to a model on the meta device, a tensor at a time, and freeze it.

    Only the heavy layers take `dtype`. The quantiser, embeddings, ResNets and head stay float32.
    Copying all of them lets go of the file, which may then be replaced while the model runs.
    """
    heavy = (Linear, Encoder, Decoder)
    lowered = tuple(f"{name}." for name, part in model.named_modules() if isinstance(part, heavy))
    placed = {}
    for name, tensor in weights:
        precision = dtype if name.startswith(lowered) else torch.float32
        placed[name] = tensor.to(
            device,
            precision if tensor.is_floating_point() else tensor.dtype,
            copy=True,
            memory_format=torch.channels_last if tensor.ndim == 4 else torch.contiguous_format,
        )
        release_pages(tensor)
        require(placed[name].sum().isfinite(), f"damaged: {name} holds NaN or infinity")
    assign_weights(model, placed)
    model.to(device).eval().requires_grad_(False)
