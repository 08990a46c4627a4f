"""A plain function as a method: a user's own, or a control that needs no network."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from stylevar.models.methods.base import Method, Pair, style_share, weighted_sum
from stylevar.models.options import Controls
from stylevar.utils.errors import require
from stylevar.utils.plugins import load_plugin
from stylevar.utils.seeds import seeded_globally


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

    def paint(self, pairs: Sequence[Pair], controls: Controls) -> list[Tensor]:
        return [self._paint(pair, style_share(controls.strength)) for pair in pairs]

    def _paint(self, pair: Pair, share: float) -> Tensor:
        """Mixing and strength act on the pixels."""
        with seeded_globally(pair.seed, self.device):
            pictures = (self.function(pair.content.clone(), s.clone()) for s in pair.styles)
            mixed = weighted_sum(map(self._checked, pictures), pair.weights)
        return pair.content.lerp(mixed, share)[0].clamp(0, 1)

    def _checked(self, picture: Tensor) -> Tensor:
        """An overshoot is clamped later, but a picture on another scale would be ruined by that."""
        low, high = (float(value) for value in picture.detach().aminmax())
        outside = float(((picture < -0.1) | (picture > 1.1)).float().mean())
        require(
            max(-low, high) < 64 and outside < 0.25,
            f"{self.label}: must return values from 0 to 1, not from {low:g} to {high:g}",
        )
        return picture
