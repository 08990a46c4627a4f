"""`--compile`: the eager code under `torch.compile`, and on CUDA replayed as a captured graph."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from stylevar.models.blocks import Block
from stylevar.models.stylevar import StyleVAR
from stylevar.models.tokenizer.vqvae import VQVAE
from stylevar.utils.errors import InputError, first_line, out_of_memory

Result = TypeVar("Result")


class CompilerError(InputError):
    """This machine cannot generate code."""


def compile_networks(transformer: StyleVAR, tokenizer: VQVAE) -> None:
    """Compile in place, with no graph break. All blocks and scales share their compiled code."""
    for block in transformer.blocks:
        assert isinstance(block, Block)
        block.forward = _compiled(block.forward)  # type: ignore[method-assign]
        block.prepare = _compiled(block.prepare)  # type: ignore[method-assign]
    if transformer.levels.device.type == "cpu":
        return  # there PyTorch's own GroupNorm is twice as fast as the compiled one
    for half in (tokenizer.encoder, tokenizer.decoder):
        half.forward = _compiled(half.forward)  # type: ignore[method-assign]


def _compiled(function: Callable[..., Result]) -> Callable[..., Result]:
    compiled = torch.compile(function, fullgraph=True)

    def call(*arguments: Any) -> Result:
        # Sampling, scoring and a batch of one are variants, and GRPO has more than the usual 8.
        try:
            with torch._dynamo.config.patch(cache_size_limit=64):
                return compiled(*arguments)
        except torch._dynamo.exc.TorchDynamoException as error:
            if out_of_memory(error):
                raise
            raise CompilerError(
                "--compile needs a C++ compiler, and on a GPU also Triton, which PyTorch brings "
                f"only on Linux; leave it out. It failed with: {first_line(error)}"
            ) from error

    return call


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    result: Any


class Captured(Generic[Result]):
    """Records a function's CUDA kernels once for each shape of its inputs, and then replays them.

    The function must not draw random numbers or wait for the device. Any weights that it reads must
    stay where they are, though their values may change.

    All graphs share one stream and one memory pool, and none is ever dropped: freeing one could
    free a cuBLAS workspace that the others replay into. Results are copied out at once, so the pool
    needs to be only as large as the largest graph.
    """

    def __init__(self, function: Callable[..., Result], device: torch.device) -> None:
        self.function = function
        self.graphs: dict[str, _Graph] = {}
        self.stream, self.pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()

    @torch.no_grad()
    def __call__(self, *arguments: Any) -> Result:
        tensors = [leaf for leaf in pytree.tree_leaves(arguments) if isinstance(leaf, Tensor)]
        shapes = pytree.tree_map_only(Tensor, lambda t: str((t.shape, t.dtype)), arguments)
        key = repr((shapes, torch.is_autocast_enabled("cuda")))
        with torch.cuda.device(tensors[0].device):
            graph = self.graphs[key] = self.graphs.get(key) or self._capture(arguments)
            torch._foreach_copy_(graph.inputs, tensors)
            graph.graph.replay()
        return pytree.tree_map_only(Tensor, Tensor.clone, graph.result)

    def _capture(self, arguments: tuple[Any, ...]) -> _Graph:
        own = pytree.tree_map_only(Tensor, Tensor.clone, arguments)
        graph, stream = torch.cuda.CUDAGraph(), self.stream
        # Autocast's cached copies of the weights would be freed, or go stale, under the graph.
        torch.clear_autocast_cache()
        mixed = torch.is_autocast_enabled("cuda")
        with torch.autocast("cuda", torch.bfloat16, mixed, cache_enabled=False):
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                for _ in range(2):  # compiling and allocating cannot be captured
                    self.function(*own)
            torch.cuda.current_stream().wait_stream(stream)
            with torch.cuda.graph(graph, self.pool, stream, capture_error_mode="thread_local"):
                result = self.function(*own)
        return _Graph(graph, [t for t in pytree.tree_leaves(own) if isinstance(t, Tensor)], result)
