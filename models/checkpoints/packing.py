"""Inference on x86 with the transformer's weights held in oneDNN's own layout.

PyTorch otherwise rearranges a weight on every call, and decoding makes ten calls with few rows.
Packed layers cannot be trained, saved or moved.
"""

import torch
from torch import Tensor, nn

from stylevar.models.attention import Linear
from stylevar.models.stylevar import StyleVAR


def _product(x: Tensor, packed: Tensor, bias: Tensor | None, gelu: bool) -> Tensor:
    fused: tuple[str, list[float], str] = ("gelu", [], "tanh") if gelu else ("none", [], "")
    return torch.ops.mkldnn._linear_pointwise(x, packed, bias, *fused)


# The compiler cannot read packed weights, so it is given the product as one opaque operator.
_opaque_product = torch.library.custom_op("stylevar::packed_linear", _product, mutates_args=())
_opaque_product.register_fake(lambda x, packed, *_: x.new_empty(*x.shape[:-1], packed.shape[0]))


class PackedLinear(nn.Module):
    def __init__(self, layer: nn.Linear, gelu: bool = False) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight, 256)
        self.bias, self.gelu = layer.bias, gelu

    def forward(self, x: Tensor) -> Tensor:
        product = _opaque_product if torch.compiler.is_compiling() else _product
        return product(x.to(self.packed.dtype), self.packed, self.bias, self.gelu)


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
