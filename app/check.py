"""`stylevar check`: a first five minutes on a new machine, and a report to paste into a bug."""

import platform
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import torch
from torch import Tensor

from stylevar.bench import BenchConfig, measure_jobs
from stylevar.bench_jobs import packaged_recipe, stand_in_model
from stylevar.models.checkpoints import catalog
from stylevar.models.checkpoints.load import build_pipeline
from stylevar.models.compiling import CompilerError
from stylevar.models.pipeline import Pipeline
from stylevar.models.sampling import Sampling
from stylevar.train.train_grpo import GRPOConfig
from stylevar.train.train_sft import SFTConfig
from stylevar.utils.config import Hardware, parse_config
from stylevar.utils.device import describe, resolve, unusable_card
from stylevar.utils.errors import first_line, require, require_positive
from stylevar.utils.files import check_output, write_text
from stylevar.utils.seeds import generator

_MAX_KL = 0.02
_TITLE = "# StyleVAR check"
_PAPERS_TRIPLETS = 267_710


@dataclass
class CheckConfig(Hardware):
    """Try this machine on stand-in weights. Nothing is downloaded."""

    depth: int | None = None
    """Blocks of the model that is timed. Unset: the paper's 20 on CUDA, and 2 elsewhere."""
    compile: bool = True
    """Also try the compiled path, which takes a few minutes."""
    out: str = "stylevar-check.md"
    """The report to write."""

    def __post_init__(self) -> None:
        require_positive(self, "depth")


def main(argv: list[str]) -> None:
    config = parse_config(CheckConfig, argv, "stylevar check")
    parts: list[tuple[str, Callable[[CheckConfig], Iterator[str]]]] = [
        ("Machine", _machine),
        ("Agreement with float32 on the CPU", _agreement),
        ("Speed and memory", _speed),
    ]
    resolve(config)
    _check_out(Path(config.out))
    lines, failed = [_TITLE], []
    for title, part in parts:
        lines.append(f"\n## {title}\n")
        print(lines[-1])
        try:
            for line in part(config):
                lines.append(line)
                print(line, flush=True)
        except Exception as error:  # the report is for whatever goes wrong
            failed.append(title.lower())
            lines.append(f"\nFAILED: {type(error).__name__}: {first_line(error)}")
            print(lines[-1])
    write_text(Path(config.out), "\n".join(lines).replace(str(Path.home()), "~") + "\n")
    print(f"\nWrote {config.out}")
    require(not failed, f"the check failed in: {'; '.join(failed)}")


def _check_out(out: Path) -> None:
    check_output(out, [])
    if out.exists():
        with out.open("rb") as file:
            is_report = file.read(len(_TITLE)) in (_TITLE.encode(), b"")
        require(is_report, f"{out}: exists and is not an earlier report; name another --out")


def _machine(config: CheckConfig) -> Iterator[str]:
    device, dtype = resolve(config)
    yield f"- StyleVAR {version('stylevar')}, torch {torch.__version__}, CUDA {torch.version.cuda}"
    yield f"- Python {platform.python_version()} on {platform.platform()}"
    yield f"- Computing on {describe(device, dtype)}"
    if device.type == "cuda":
        yield f"- The card has {torch.cuda.mem_get_info(device)[1] / 1e9:.1f} GB"
    if problem := unusable_card():
        yield f"- Not using the GPU: {problem}"
    for name in catalog.RELEASED:
        found = catalog.released_path(name).exists()
        yield f"- `{name}`: " + (
            "downloaded" if found else f"run `stylevar download {name}` for it"
        )


def _agreement(config: CheckConfig) -> Iterator[str]:
    """Each path scores the tokens that the CPU chose, and then chooses its own."""
    (device, dtype), stored = resolve(config), stand_in_model(2)
    images = torch.rand(2, 1, 3, 256, 256, generator=generator("check"))
    paths = [(torch.device("cpu"), torch.float32, False), (device, dtype, False)]
    paths += [
        (device, precision, True) for precision in {torch.float32: 0, dtype: 0}
    ] * config.compile
    wanted = tokens = None
    for place, precision, compiled in paths:
        pipeline = build_pipeline(stored, Path("stand-in"), place, precision)
        if compiled:
            pipeline.compile()
        try:
            own, log_probs = _decode_and_score(pipeline, images, tokens)
        except CompilerError as error:
            config.compile = False
            yield f"- Going on without the compiled path: {error}"
            return
        if wanted is None or tokens is None:
            wanted, tokens = log_probs, own
            continue
        kl = float((wanted.exp() * (wanted - log_probs)).sum(-1).mean())
        same, name = float((own == tokens).float().mean()), describe(place, precision)
        name += ", compiled" * compiled
        yield f"- {name}: KL {kl:.1e} per token, {same:.0%} of tokens the same"
        require(kl < _MAX_KL, f"that KL is above {_MAX_KL}")


@torch.no_grad()
def _decode_and_score(
    pipeline: Pipeline, images: Tensor, tokens: Tensor | None
) -> tuple[Tensor, Tensor]:
    model, quantizer = pipeline.transformer, pipeline.tokenizer.quantizer
    conditions = pipeline.conditions(*images.to(pipeline.device))
    own = pipeline.sample(conditions, [0], Sampling(temperature=0))
    given = own if tokens is None else quantizer.replay(tokens.to(pipeline.device))
    log_probs = model(conditions, quantizer.target_input(given), model.blend()).log_softmax(-1)
    # The decoding loop, which a CUDA graph may replay, must have chosen what this pass prefers.
    forced = model(conditions, quantizer.target_input(own), model.blend())
    regret = forced.amax(-1) - forced.gather(-1, own.tokens[..., None])[..., 0]
    require(regret.mean() < 0.05 * forced.std(), "decoding disagrees with teacher forcing")
    return own.tokens.cpu(), log_probs.cpu()


def _speed(config: CheckConfig) -> Iterator[str]:
    on_card, medians = resolve(config)[0].type == "cuda", dict[str, float]()
    depth = config.depth or (20 if on_card else 2)
    repeats, batch, group = (3, 4, 16) if on_card else (1, 2, 4)
    runs = [(["image", "sft", "grpo", "grpo_fast"], False)] + [(["image"], True)] * config.compile
    for jobs, compiled in runs:
        hardware = {"device": config.device, "dtype": config.dtype}
        bench = BenchConfig(jobs, repeats, depth, batch, group, compiled, **hardware)  # type: ignore[arg-type]
        yield from measure_jobs(bench, medians)
        yield ""
    yield from _projections(medians, depth)


def _projections(medians: dict[str, float], depth: int) -> Iterator[str]:
    """How long each recipe would take, at the pace of the steps that were just timed."""
    model = "the paper's model" if depth == 20 else f"a model of depth {depth}, not the paper's 20,"
    yield f"At that pace {model} on {_PAPERS_TRIPLETS:,} triplets would take about:\n"
    for name in ("sft", "grpo", "grpo_fast"):
        recipe = packaged_recipe(SFTConfig if name == "sft" else GRPOConfig, name)
        units = recipe.epochs * _PAPERS_TRIPLETS * getattr(recipe, "group_size", 1)
        hours = medians[name] * units / 3600
        length = f"{hours:.1f} hours" if hours < 48 else f"{hours / 24:.1f} days"
        yield f"- `configs/{name}.yaml`: {length}"
    yield "\nThese estimates leave out loading, validation and the reward's network."
