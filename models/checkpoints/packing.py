"""Inference on x86 with the transformer's weights held in oneDNN's own layout.

PyTorch otherwise rearranges a weight on every call, and decoding makes ten calls with few rows.
Packed layers cannot be trained, saved or moved.
"""

import torch
from torch import Tensor, nn

from stylevar.models.attention import Linear
from stylevar.models.stylevar import StyleVAR


class PackedLinear(nn.Module):
    def __init__(self, layer: nn.Linear, gelu: bool = False) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight, 256)
        self.bias = layer.bias
        self.fused: tuple[str, list[float], str] = (
            ("gelu", [], "tanh") if gelu else ("none", [], "")
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.packed.dtype)
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, *self.fused)


def pack(model: StyleVAR, dtype: torch.dtype) -> None:
    """Pack a frozen model on the CPU in place, if this processor and PyTorch can."""
    x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if not (x86 and torch.backends.mkldnn.is_available()):
        return
    if dtype == torch.bfloat16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return
    model.set_submodule("head", PackedLinear(model.head))
    for block in model.blocks:
        block.activation = nn.Identity()
        for name, layer in list(block.named_modules()):
            if isinstance(layer, Linear):
                block.set_submodule(name, PackedLinear(layer, gelu=name == "fc1"))
