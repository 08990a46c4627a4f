"""Muon (Jordan et al., 2024): momentum whose update is made nearly orthogonal."""

from collections.abc import Iterable

import torch
from torch import Tensor

from stylevar.utils.device import pick_dtype


class Muon(torch.optim.Optimizer):
    """For matrices and convolution kernels. PyTorch's own, from 2.9 on, takes only matrices."""

    def __init__(self, parameters: Iterable[Tensor], momentum: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": 0.0, "momentum": momentum, "decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                velocity = self.state[weight].setdefault("velocity", torch.zeros_like(weight))
                velocity.lerp_(weight.grad, 1 - group["momentum"])
                ahead = weight.grad.lerp(velocity, group["momentum"])
                weight.mul_(1 - group["lr"] * group["decay"])
                weight.sub_(_orthogonal(ahead.flatten(1)).reshape(weight.shape), alpha=group["lr"])


def _orthogonal(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps in bfloat16, which move every singular value close to 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    # Without bfloat16 hardware, a float32 product that is rounded afterwards is far faster.
    dtype = pick_dtype("auto", matrix.device)

    def rounded(values: Tensor) -> Tensor:
        return values.bfloat16().to(dtype)

    x = rounded(matrix / (matrix.norm() + 1e-12))
    for _ in range(5):
        square = rounded(x @ x.T)
        polynomial = rounded(torch.addmm(square, square, square, beta=-4.775, alpha=2.0315))
        x = rounded(torch.addmm(x, polynomial, x, beta=3.4445))
    return x.float()
