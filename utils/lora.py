"""Low-rank adapters: weight = base + (alpha / rank) B A."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylevar.utils.checkpoint import Weights, check_layout
from stylevar.utils.seeds import generator


def fold(weight: Tensor, lora_a: Tensor, lora_b: Tensor, alpha: float) -> Tensor:
    """`weight` with the adapter baked in, computed in float32."""
    with torch.autocast(weight.device.type, enabled=False):
        scale = alpha / len(lora_a)
        return torch.addmm(weight.float(), lora_b.float(), lora_a.float(), alpha=scale)


@dataclass
class StoredAdapter:
    """An adapter as a checkpoint holds it: `<layer>.lora_A` and `<layer>.lora_B`."""

    weights: Weights
    alpha: float
    base: str | None = None  # fingerprint of the weights that its training started from
    base_name: str = ""  # that file's name, from the authors' trainer or an export
    base_source: str = ""  # the base's name or hub id, if anyone can get it
    base_path: str = ""  # where that file was during training; an export leaves it out
    kept_path: str = ""  # the copy of it that the run made, if another run could replace it
    blend_weights: tuple[float, ...] | None = None  # those it was trained at, if not the base's

    def folded_into(self, base: Mapping[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
        """Each tensor of `base` with the adapter baked in, one at a time to spare memory."""
        for name, tensor in base.items():
            layer = name.removesuffix(".weight")
            if f"{layer}.lora_A" in self.weights:
                factors = self.weights[f"{layer}.lora_A"], self.weights[f"{layer}.lora_B"]
                tensor = fold(tensor, *factors, self.alpha)
            yield name, tensor


class LoRALinear(nn.Module):
    """A frozen linear layer, under its own parameter names, and a trainable low-rank update."""

    def __init__(self, base: nn.Linear, rank: int, alpha: float) -> None:
        super().__init__()
        self.weight, self.bias, self.alpha = base.weight, base.bias, alpha
        self.lora_A = nn.Parameter(base.weight.new_zeros(rank, base.in_features))
        self.lora_B = nn.Parameter(base.weight.new_zeros(base.out_features, rank))
        self.override: Tensor | None = None  # a weight to use alone, in place of both

    def forward(self, x: Tensor) -> Tensor:
        if self.override is not None:
            return F.linear(x, self.override, self.bias)
        if torch.is_autocast_enabled(x.device.type):  # or each product would keep a copy of x
            x = x.to(torch.get_autocast_dtype(x.device.type))
        update = F.linear(F.linear(x, self.lora_A), self.lora_B)
        return F.linear(x, self.weight, self.bias).add(update, alpha=self.alpha / len(self.lora_A))

    def folded_weight(self) -> Tensor:
        return fold(self.weight, self.lora_A, self.lora_B, self.alpha)


class Adapter:
    """Freezes `model` and adapts its linear layers whose names end in one of `suffixes`."""

    def __init__(
        self, model: nn.Module, suffixes: tuple[str, ...], rank: int, alpha: float, seed: int
    ) -> None:
        model.requires_grad_(False)
        self.alpha = alpha
        self.layers = {
            name: LoRALinear(layer, rank, alpha)
            for name, layer in model.named_modules()
            if isinstance(layer, nn.Linear) and name.endswith(suffixes)
        }
        for name, layer in self.layers.items():
            model.set_submodule(name, layer)
        self.folded_weights: list[Tensor] = []
        self.reset(seed)

    def weights(self) -> Weights:
        """The live tensors, not copies."""
        return {
            f"{name}.{factor}": layer.get_parameter(factor).detach()
            for name, layer in self.layers.items()
            for factor in ("lora_A", "lora_B")
        }

    def load(self, weights: Mapping[str, Tensor]) -> None:
        own = self.weights()
        check_layout(weights, own)
        for name, tensor in own.items():
            tensor.copy_(weights[name])

    @torch.no_grad()
    def reset(self, seed: int) -> None:
        """Start again from an adapter that changes nothing: A is random and B is zero."""
        draws = generator(seed, "lora")
        for layer in self.layers.values():
            bound = 1 / math.sqrt(layer.lora_A.shape[1])
            layer.lora_A.copy_(
                torch.empty(layer.lora_A.shape).uniform_(-bound, bound, generator=draws)
            )
            layer.lora_B.zero_()

    @torch.no_grad()
    def merge(self, seed: int) -> None:
        """Bake the adapter into the base and start a new one. The outputs stay the same."""
        for layer in self.layers.values():
            layer.weight.copy_(layer.folded_weight())
        self.reset(seed)

    @contextmanager
    def disabled(self) -> Iterator[None]:
        """Run the base model alone."""
        with self._overridden([layer.weight for layer in self.layers.values()]):
            yield

    @contextmanager
    def folded(self, dtype: torch.dtype) -> Iterator[None]:
        """Run without gradients at the base model's cost, on weights that are folded once."""
        with torch.no_grad():
            # The same tensors serve every time, because a CUDA graph remembers their addresses.
            layers = self.layers.values()
            if not self.folded_weights:
                self.folded_weights = [layer.weight.to(dtype, copy=True) for layer in layers]
            for weight, layer in zip(self.folded_weights, layers, strict=True):
                weight.copy_(layer.folded_weight())
            with self._overridden(self.folded_weights):
                yield

    @contextmanager
    def _overridden(self, weights: list[Tensor]) -> Iterator[None]:
        for layer, weight in zip(self.layers.values(), weights, strict=True):
            layer.override = weight.detach()
        try:
            yield
        finally:
            for layer in self.layers.values():
                layer.override = None
