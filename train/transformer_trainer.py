"""What SFT and GRPO share: the model in training, whole or through an adapter, and its saving."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL import Image

from stylevar.models.checkpoints import catalog
from stylevar.models.checkpoints.format import Network, Stored, from_sections
from stylevar.models.checkpoints.load import (
    build_tokenizer,
    build_transformer,
    read_model,
    usual_tokenizer,
)
from stylevar.models.pipeline import Pipeline
from stylevar.models.stylevar import ADAPTED_LAYERS
from stylevar.train.optim import Optimizer
from stylevar.train.trainer import RunConfig, Trainer
from stylevar.utils.checkpoint import KEPT_BASES, Weights, check_layout, fingerprint, write_file
from stylevar.utils.data.datasets import Batch, Example
from stylevar.utils.data.history import merged
from stylevar.utils.device import mixed_precision
from stylevar.utils.distributed import World
from stylevar.utils.errors import require, require_positive
from stylevar.utils.files import is_run_checkpoint
from stylevar.utils.grid import labelled_grid
from stylevar.utils.lora import Adapter, StoredAdapter


@dataclass
class TransformerRunConfig(RunConfig):
    """Settings that both training stages have."""

    ckpt: str | None = None
    """The model to start from: mini, sft, grpo, var or a path."""
    vae_ckpt: str | None = None
    """The VQ-VAE, if the checkpoint holds none and it is not the downloaded one."""
    lora_rank: int | None = None
    """Train a LoRA adapter of this rank and leave the model's own weights frozen."""
    lora_alpha: float | None = None
    """The adapter is scaled by alpha / rank. Unset: twice the rank."""
    activation_checkpointing: bool = False
    """Recompute each block in the backward pass, for much less memory."""
    compile: bool = False
    """Compile the networks, which takes minutes at the start and makes each step faster."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "lora_rank", "lora_alpha")
        require(self.lora_rank or not self.lora_alpha, "lora_alpha needs a lora_rank")

    def adopt(self, stored: Mapping[str, Any]) -> None:
        super().adopt(stored)
        if self.lora_rank == stored.get("lora_rank"):
            self.lora_alpha = self.lora_alpha or stored.get("lora_alpha")


class Start(NamedTuple):
    """The model that a run starts from, with its tokenizer."""

    model: Stored
    path: Path
    loaded: Stored | None = None  # what that file holds, which SFT may have added to

    @classmethod
    def read(cls, config: TransformerRunConfig) -> "Start":
        assert config.ckpt is not None
        stored = read_model(path := catalog.locate(config.ckpt), config.vae_ckpt)
        return cls(stored, path, stored)


class TransformerTrainer(Trainer[Example]):
    """Holds a float32 transformer and a frozen tokenizer."""

    trains_transformer = True

    def __init__(self, config: TransformerRunConfig, world: World, start: Start) -> None:
        super().__init__(config, world)
        model, path, loaded = start
        assert model.tokenizer is not None
        self.transformer = build_transformer(model, path, self.device, torch.float32)
        tokenizer = build_tokenizer(model.tokenizer, self.device, self.dtype)
        self.pipeline = Pipeline(self.transformer, tokenizer, model.sampling)
        # The pipeline's copy may be in bfloat16, and the one in `start` keeps its file mapped.
        weights = {name: tensor.clone() for name, tensor in model.tokenizer.weights.items()}
        self.stored_tokenizer = Network(model.tokenizer.config, weights)
        self.identity["VQ-VAE"] = fingerprint(weights)
        self.upscaler_name = model.upscaler_name
        self.history, self.base_path, self.kept_path = list(model.history), str(path.resolve()), ""
        if loaded:
            self.identity["starting weights"] = loaded.fingerprint()
        # An adapter's files must open by themselves, so what they cannot find again is kept.
        self.keeps_tokenizer = model.tokenizer_is_own and (
            catalog.locate(config.vae_ckpt or path).resolve()
            != usual_tokenizer(model, path).resolve()
        )
        at_risk = (
            filter(is_run_checkpoint, model.files) if config.lora_rank and world.is_main else ()
        )
        self.bases_to_keep = {file: model.files[file] for file in at_risk}
        self.adapter: Adapter | None = None
        self.base_changed = not config.lora_rank
        self.transformer.requires_grad_(True)
        if rank := config.lora_rank:
            alpha = config.lora_alpha or 2 * rank
            self.adapter = Adapter(self.transformer, ADAPTED_LAYERS, rank, alpha, config.seed)

    def start(self, config: TransformerRunConfig) -> None:
        """The last step of setting up."""
        if unusual := self.transformer.config.unusual_blend():
            self.world.say(f"This run {unusual}")
        if config.compile:
            self.pipeline.compile()
        self.optimizer = Optimizer(self.transformer, config.optim, self.world)

    def open_folder(self, folder: Path) -> None:
        """Copy any base that lies in another run's folder, which that run may replace or prune."""
        for place, (source, contents) in enumerate(self.bases_to_keep.items()):
            tag = self.identity["starting weights"] + f"-{place}" * bool(place)
            copy = folder.resolve() / KEPT_BASES.replace("*", tag)
            if not copy.exists():
                write_file({k: part for k, part in contents.items() if k != "training"}, copy)
            if str(source.resolve()) == self.base_path:
                self.kept_path = str(copy)
        self.bases_to_keep = {}

    def stack(self, examples: Sequence[Example]) -> Batch:
        return Batch.stack(examples, self.device)

    def sample_grid(self, samples: Sequence[Example]) -> Image.Image:
        batch = self.stack(samples)
        with mixed_precision(self.device, self.dtype):
            output = self.pipeline.generate(batch.content, batch.style, batch.seeds)
        columns = {"content": batch.content, "style": batch.style, "target": batch.target}
        given = {label: images for label, images in columns.items() if images is not None}
        return labelled_grid(given | {"output": output})

    def export(self) -> dict[str, Any]:
        """The adapter alone while the base is the one that it started from; else everything."""
        stored = Stored(sampling=self.pipeline.sampling, history=self.history)
        stored.upscaler_name = self.upscaler_name
        if self.adapter:
            stored.adapter = StoredAdapter(
                self.adapter.weights(),
                self.adapter.alpha,
                self.identity["starting weights"],
                base_path="" if self.base_changed else self.base_path,
                kept_path="" if self.base_changed else self.kept_path,
                blend_weights=self.transformer.config.blend_weights,
            )
        if self.base_changed:
            stored.transformer = Network(self.transformer.config, self._base_weights())
        if self.base_changed or self.keeps_tokenizer:
            stored.tokenizer = self.stored_tokenizer
        return stored.sections()

    def restore(self, checkpoint: dict[str, Any]) -> None:
        stored = from_sections(checkpoint)
        require(bool(stored.adapter) == bool(self.adapter), "was trained with another lora_rank")
        if stored.adapter and self.adapter:
            same_base = stored.adapter.base == self.identity["starting weights"]
            require(same_base, "was started from another --ckpt")
            require(stored.adapter.alpha == self.adapter.alpha, "has another lora_alpha")
            self.adapter.load(stored.adapter.weights)
        if stored.tokenizer:
            same = fingerprint(stored.tokenizer.weights) == self.identity["VQ-VAE"]
            require(same, "was trained with another VQ-VAE")
        if stored.transformer:
            own = self._base_weights()
            check_layout(stored.transformer.weights, own)
            for name, tensor in own.items():
                tensor.copy_(stored.transformer.weights[name])
            self.base_changed = True
        self.history = merged(stored.history, self.history)

    def _base_weights(self) -> Weights:
        return {k: t for k, t in self.transformer.state_dict().items() if ".lora_" not in k}
