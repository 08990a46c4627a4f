"""A plain function as a method: a user's own, or a control that needs no network."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from stylevar.models.methods.base import Method, Request, style_share, weighted_sum
from stylevar.models.options import Controls
from stylevar.utils.plugins import load_plugin


class FunctionMethod(Method[Tensor, Tensor]):
    """`function(content, style)` takes (1, 3, H, W) twice and returns the content's shape."""

    def __init__(
        self,
        label: str,
        function: Callable[[Tensor, Tensor], Tensor],
        size: int,
        device: torch.device,
        code: str = "",
    ) -> None:
        self.label, self.function, self.size, self.device = label, function, size, device
        self.code = code

    @classmethod
    def named(cls, name: str, size: int, device: torch.device) -> "FunctionMethod":
        plugin = load_plugin(name)
        return cls(name, lambda c, s: plugin(tuple(c.shape), c, s), size, device, plugin.code)

    def identity(self) -> dict[str, Any]:
        return {"function": self.label, "code": self.code, "size": self.size}

    def encode_content(self, image: Tensor) -> Tensor:
        return image

    def encode_style(self, image: Tensor) -> Tensor:
        return image

    def paint(self, requests: Sequence[Request], controls: Controls) -> list[Tensor]:
        return [self._paint(request, style_share(controls.strength)) for request in requests]

    def _paint(self, request: Request, share: float) -> Tensor:
        """Mixing and strength act on the pixels, and the seed on PyTorch's own generator."""
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(request.seed)
            pictures = [self.function(request.content.clone(), s.clone()) for s in request.styles]
        return request.content.lerp(weighted_sum(pictures, request.weights), share)[0].clamp(0, 1)
