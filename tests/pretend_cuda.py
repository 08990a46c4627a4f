"""CPU tensors that claim to be on CUDA, and that raise where a real card would."""

import weakref

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

CUDA = torch.device("cuda")
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as"}
INDEXING = {"__getitem__", "__setitem__"}


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls, "cpu")

    def __init__(self, device="cpu"):
        self.on_card = is_cuda(device)


def is_cuda(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class PretendCuda(TorchFunctionMode):
    """It marks storages, so views and parameters follow by themselves."""

    def __init__(self):
        super().__init__()
        self.marked, self.calls = weakref.WeakSet(), 0

    def on_card(self, tensor):
        return not tensor.is_mkldnn and tensor.untyped_storage() in self.marked

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        leaves = tree_leaves((args, kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        there = any(map(self.on_card, tensors))
        if name in ("_parse_to", "device") or (name == "__get__" and not there):
            return function(*args, **kwargs)
        if name == "__get__" and function.__self__.__name__ == "device":
            return CUDA
        places = [leaf for leaf in leaves if isinstance(leaf, torch.device) or is_cuda(leaf)]
        places += ["cpu"] * (
            name == "cpu" or any(isinstance(x, str) and x == "cpu" for x in leaves)
        )
        moving = name in ("to", "cpu")
        if moving:
            there = self.on_card(tensors[-1])
        elif name == "copy_":
            there = self.on_card(args[0])
        elif there:
            self.check(name, args, tensors)
        there = is_cuda(places[0]) if places else there
        for leaf in leaves:
            if isinstance(leaf, Generator) and leaf.on_card != there:
                raise RuntimeError(f"{name} has a generator of another device")
        args, kwargs = tree_map(lambda x: "cpu" if is_cuda(x) else x, (args, kwargs))
        result = function(*args, **kwargs)
        if moving and self.on_card(result) != there:
            result = result.clone()
        for leaf in tree_leaves(result) if there else ():
            if isinstance(leaf, torch.Tensor):
                self.marked.add(leaf.untyped_storage())
                self.calls += 1
        return result

    def check(self, name, args, tensors):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert a CUDA tensor to NumPy")
        if name in MAY_MIX or (name in INDEXING and self.on_card(args[0])):
            return
        if any(tensor.ndim and not self.on_card(tensor) for tensor in tensors):
            raise RuntimeError(f"{name} has tensors on both cuda and cpu")
