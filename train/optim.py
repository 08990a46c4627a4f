"""One optimiser step: accumulation over micro-batches and processes, clipping and the update."""

import copy
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Literal, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from stylevar.train.muon import Muon
from stylevar.utils.distributed import World
from stylevar.utils.errors import require, require_between, require_positive

Chunk = TypeVar("Chunk")
Moments = dict[int, dict[str, Tensor]]

_NO_DECAY = ("embedding", "log_temperature", "codebook")


@dataclass
class OptimConfig:
    """The optimiser and its schedule."""

    lr: float = 5e-4
    """The peak learning rate."""
    schedule: Literal["two_step", "cosine", "linear", "constant"] = "two_step"
    """`two_step` drops to the final rate at `drop_at`, `linear` from there on; `cosine` glides."""
    final_lr_ratio: float = 0.2
    """The final rate as a share of the peak."""
    drop_at: float = 0.6
    """Share of the epochs after which the rate drops."""
    warmup_steps: int = 0
    """Steps over which the rate rises linearly from zero."""
    betas: tuple[float, float] = (0.9, 0.95)
    """AdamW's decay rates. The first is also SGD's momentum."""
    weight_decay: float = 0.05
    """Each step shrinks the matrices and kernels by this share of their learning rate."""
    clip: float = 2.0
    """Largest gradient norm."""
    method: Literal["adamw", "sgd"] = "adamw"
    """The update rule."""
    muon_ratio: float = 0.0
    """Above 0, Muon updates the matrices and kernels, at this multiple of the rate."""

    decays_under_muon = True  # False for a stored run that began without

    def __post_init__(self) -> None:
        require_positive(self, "lr", "clip")
        require_between(self, 0, 1, "final_lr_ratio", "drop_at", "weight_decay")
        require_between(self, 0, math.inf, "warmup_steps", "muon_ratio")
        require(all(0 <= beta < 1 for beta in self.betas), "betas must be from 0 to below 1")

    def learning_rate(self, step: int, total_steps: int) -> float:
        """The rate of the zero-based `step`. It stays at its final value after `total_steps`."""
        progress = min(step / total_steps, 1)
        height = {
            "two_step": float(progress < self.drop_at),
            "cosine": (1 + math.cos(math.pi * progress)) / 2,
            "linear": min((1 - progress) / max(1 - self.drop_at, 1e-9), 1),
            "constant": 1.0,
        }[self.schedule]
        warmup = min((step + 1) / (self.warmup_steps + 1), 1)
        return self.lr * warmup * (self.final_lr_ratio + (1 - self.final_lr_ratio) * height)


class _Loss(nn.Module):
    """Lets DistributedDataParallel, which only watches `forward`, see any loss function."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, compute: Callable[[], Tensor]) -> Tensor:
        return compute()


class Optimizer:
    """Trains those parameters of `module` that require gradients."""

    def __init__(self, module: nn.Module, config: OptimConfig, world: World) -> None:
        self.config, self.world = config, world
        named = {name: p for name, p in module.named_parameters() if p.requires_grad}
        self.parameters = list(named.values())
        matrices = [p for name, p in named.items() if p.ndim > 1 and not name.endswith(_NO_DECAY)]
        known = set(map(id, matrices))
        groups = [
            {"params": [] if config.muon_ratio else matrices, "weight_decay": config.weight_decay},
            {"params": [p for p in self.parameters if id(p) not in known], "weight_decay": 0.0},
        ]
        self.rule = (
            torch.optim.AdamW(groups, config.lr, config.betas, fused=True)
            if config.method == "adamw"
            else torch.optim.SGD(groups, config.lr, config.betas[0])
        )
        decay = config.weight_decay * config.decays_under_muon
        self.muon = Muon(matrices, config.betas[0], decay) if config.muon_ratio else None
        self.loss: nn.Module = _Loss(module)
        if world.size > 1:
            self.loss = DistributedDataParallel(self.loss, gradient_as_bucket_view=True)

    def accumulate(self, chunks: Sequence[Chunk], loss: Callable[[Chunk], Tensor]) -> None:
        """Add up the gradients of `loss`, a sum over a chunk's samples, on all processes."""
        self.loss.zero_grad()
        # A process whose items were all unreadable must still take part in the exchange.
        losses = [functools.partial(loss, chunk) for chunk in chunks] or [
            functools.partial(self.zero_loss)
        ]
        no_sync = getattr(self.loss, "no_sync", nullcontext)
        for place, compute in enumerate(losses, 1):
            with no_sync() if place < len(losses) else nullcontext():
                self.loss(compute).backward()

    def zero_loss(self) -> Tensor:
        """A loss that gives every parameter a gradient of zero."""
        return torch.stack([parameter.sum() for parameter in self.parameters]).sum() * 0

    def step(self, count: int, lr: float) -> float:
        """Apply the mean gradient of `count` samples and return its norm before clipping.

        Nothing changes if there were no samples or the gradient is not finite.
        """
        gradients = [p.grad for p in self.parameters if p.grad is not None]
        scale = self.world.size / max(count, 1)  # DistributedDataParallel averages the processes
        norm = nn.utils.get_total_norm(gradients).item() * scale
        if count and math.isfinite(norm):
            torch._foreach_mul_(gradients, scale * min(1, self.config.clip / (norm + 1e-6)))
            for rule, rate in ((self.rule, lr), (self.muon, lr * self.config.muon_ratio)):
                if rule:
                    for group in rule.param_groups:
                        group["lr"] = rate
                    rule.step()
        self.loss.zero_grad()
        return norm

    def reset(self) -> None:
        """Forget the moments, as a new optimiser would."""
        for rule in self._rules().values():
            rule.state.clear()

    def state_dict(self) -> dict[str, Moments]:
        return {name: rule.state_dict()["state"] for name, rule in self._rules().items()}

    def load_state_dict(self, state: Mapping[str, Moments]) -> None:
        for name, rule in self._rules().items():
            # Copied, so that the run does not keep the checkpoint's file mapped after it is pruned.
            copies = copy.deepcopy(state.get(name, {}))
            rule.load_state_dict(rule.state_dict() | {"state": copies})

    def _rules(self) -> dict[str, torch.optim.Optimizer]:
        return {"optimizer": self.rule} | ({"muon": self.muon} if self.muon else {})
