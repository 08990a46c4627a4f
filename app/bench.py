"""`stylevar bench`: time each job at the paper's size, on stand-in weights."""

import contextlib
import io
import math
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil
import torch
from torch.utils.flop_counter import FlopCounterMode

from stylevar.bench_jobs import BenchJobs
from stylevar.utils.allocator import keep_freed_memory
from stylevar.utils.config import Hardware, parse_config
from stylevar.utils.device import describe, pick_device, resolve
from stylevar.utils.errors import require, require_positive

JOBS = (
    "image",
    "mini",
    "batch",
    "one_style",
    "sft",
    "grpo",
    "grpo_fast",
    "adain",
    "efdm",
    "gatys",
    "evaluation",
    "loader",
    "cold_start",
)


@dataclass
class BenchConfig(Hardware):
    """Time each job in a process of its own, after one call to warm up."""

    jobs: list[str] = field(
        default_factory=lambda: list(JOBS), metadata={"help": f"Any of {', '.join(JOBS)}."}
    )
    repeats: int = 3
    """Timed calls of each job."""
    depth: int = 20
    """The model's blocks; its width is 64 times that."""
    batch_size: int = 4
    """Images per batch, samples per SFT step and items per evaluation."""
    group_size: int = 16
    """Rollouts per GRPO step."""
    compile: bool = False
    """Compile StyleVAR. Compiling is part of the warm-up."""

    def __post_init__(self) -> None:
        require_positive(self, "repeats", "depth", "batch_size", "group_size")
        for job in self.jobs:
            require(job in JOBS, f"no job is called {job!r}; there are {', '.join(JOBS)}")


def main(argv: list[str]) -> None:
    for line in measure_jobs(parse_config(BenchConfig, argv, "stylevar bench")):
        print(line, flush=True)


def measure_jobs(config: BenchConfig, medians: dict[str, float] | None = None) -> Iterator[str]:
    """The lines of a Markdown table. Each job's median seconds also go into `medians`."""
    medians = {} if medians is None else medians
    device, dtype = resolve(config)
    rate = _matrix_rate(device, dtype)
    model = f"Depth {config.depth}" + ", compiled," * config.compile
    yield f"{model} on {describe(device, dtype)}, at {rate / 1e9:.0f} GFLOP/s"
    yield "\n| Job | Median seconds | Range | Peak GB | Share of that rate |"
    yield "| --- | ---: | ---: | ---: | ---: |"
    with tempfile.TemporaryDirectory() as folder:
        sizes = (config.depth, config.batch_size, config.group_size)
        bench_jobs = BenchJobs(Path(folder), *sizes, config.device, config.dtype, config.compile)
        _in_new_process(bench_jobs.write_stand_ins)
        for job in config.jobs:
            row, medians[job] = _in_new_process(_measure, bench_jobs, job, config.repeats, rate)
            yield row


def _in_new_process(function: Callable[..., Any], *args: object) -> Any:
    """So that no job's peak memory, or warm caches, are counted for the next."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def _measure(bench_jobs: BenchJobs, job: str, repeats: int, rate: float) -> tuple[str, float]:
    """A row of the table, and its median."""
    device = pick_device(bench_jobs.device)
    keep_freed_memory()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        call, count, unit = getattr(bench_jobs, job)()
        packed = (
            {torch.ops.mkldnn._linear_pointwise: _linear_flops}
            if torch.backends.mkldnn.is_available()
            else {}
        )
        counter = FlopCounterMode(display=False, custom_mapping=packed)
        with contextlib.nullcontext() if bench_jobs.compile else counter:  # it would stop compiling
            call()
        seconds = [_seconds(call, device) / count for _ in range(repeats)]
    median, flops = statistics.median(seconds), counter.get_total_flops() / count
    share = f"{flops / median / rate:.0%}" if flops else ""
    spread = f"{min(seconds):.3g} to {max(seconds):.3g}"
    peak = _peak_bytes(device) / 1e9
    return f"| {job}, per {unit} | {median:.3g} | {spread} | {peak:.1f} | {share} |", median


def _linear_flops(x: torch.Size, weight: torch.Size, *_: object, **__: object) -> int:
    return 2 * math.prod(x) * weight[0]


def _seconds(call: Callable[[], object], device: torch.device) -> float:
    start = time.perf_counter()
    call()
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter() - start


def _matrix_rate(device: torch.device, dtype: torch.dtype) -> float:
    """FLOP/s of the quicker of a large product and a large convolution, at its best."""
    side = 2048 if device.type == "cpu" else 8192
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    maps, kernels = matrix.view(1, -1, 8, side).permute(0, 3, 1, 2), matrix[..., None, None]
    calls = [lambda: matrix @ matrix, lambda: torch.nn.functional.conv2d(maps, kernels)]
    return 2 * side**3 / min(_seconds(call, device) for call in calls * 5)


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    peak = max(
        resource.getrusage(who).ru_maxrss
        for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    return peak if sys.platform == "darwin" else 1024 * peak
