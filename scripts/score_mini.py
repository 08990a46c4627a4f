"""Small models and baselines on held-out pairs: the tables of the model card and of the results.

A row may hold several models, one per training seed. Each pair's values are averaged over them.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from stylevar.eval.benchmarks import BenchmarkConfig, load_benchmarks
from stylevar.eval.resemblance import Judges, Pairs
from stylevar.eval.summary import estimate
from stylevar.eval.tables import markdown_table, markdown_text
from stylevar.models.baselines.matching import match_histogram
from stylevar.models.baselines.texture import transfer_texture
from stylevar.models.methods.base import Method, Request
from stylevar.models.methods.load import load_method
from stylevar.models.methods.stylevar import StyleVARMethod
from stylevar.models.options import Controls, ModelOptions
from stylevar.utils.checkpoint import fingerprint, read_file, write_file
from stylevar.utils.config import parse_config
from stylevar.utils.device import keep_freed_memory, pick_device, pick_dtype
from stylevar.utils.errors import require, require_positive, run_command
from stylevar.utils.files import write_text
from stylevar.utils.grid import labelled_grid
from stylevar.utils.images import save_image
from stylevar.utils.seeds import derive_seed

Values = dict[str, Tensor]

_PLAIN: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "content": lambda content, _: content,
    "histogram": match_histogram,
    "teacher": transfer_texture,
}
_SHOWN = 8


@dataclass
class ScoreConfig(ModelOptions, Controls):
    """Score native outputs for pairs of held-out photographs and paintings."""

    photos: str = ""
    """The folder of photographs that the models were trained with."""
    paintings: str = ""
    """The folder of paintings."""
    rows: dict[str, list[str]] = field(default_factory=lambda: {"mini": ["mini"]})
    """Each row's label and models: a checkpoint, adain:DECODER, efdm:DECODER, gatys, content,
    histogram, teacher, or tokenized:CKPT for the teacher's picture after that tokenizer."""
    pairs: int = 200
    """Pairs to score."""
    val_fraction: float = 0.1
    """The share that training held out; 1 for folders that it never saw."""
    size: int | None = 128
    """The models' side."""
    judges: dict[str, str] = field(
        default_factory=lambda: {
            "VGG-16": "timm/vgg16.tv_in1k",
            "ResNet-18": "timm/resnet18.tv_in1k",
            "ResNet-50": "timm/resnet50.a1_in1k",
        }
    )
    """The networks that judge the Gram loss. The first also gives the reward."""
    content_weight: float = 0.5
    """That of the reward."""
    out: str = "runs/scores/mini"
    """Written with .md and .png added. Finished scores are kept in `cache/` beside them."""


@torch.no_grad()
def main(argv: list[str]) -> None:
    config = parse_config(ScoreConfig, argv, "score_mini.py")
    require(config.photos and config.paintings, "give --photos and --paintings")
    require(config.size and config.rows, "size and rows cannot be empty")
    require_positive(config, "pairs", "val_fraction")
    keep_freed_memory()
    roots = {"coco_root": Path(config.photos), "wikiart_root": Path(config.paintings)}
    drawn = BenchmarkConfig(num=config.pairs, val_fraction=config.val_fraction)
    items = load_benchmarks(roots, drawn)[0].items
    scorer = Scorer(config, Pairs(items, config.size or 0, pick_device(config.device)))
    rows = {label: list(map(scorer.score, models)) for label, models in config.rows.items()}
    tables = _tables(rows, scorer.score("histogram"), list(config.judges))
    write_text(Path(f"{config.out}.md"), tables)
    shown = {"Content": scorer.pairs.contents[:_SHOWN], "Style": scorer.pairs.styles[:_SHOWN]}
    shown |= {label: seeds[0]["pictures"] for label, seeds in rows.items()}
    save_image(labelled_grid(shown), Path(f"{config.out}.png"))
    print(tables)


class Scorer:
    def __init__(self, config: ScoreConfig, pairs: Pairs) -> None:
        self.config, self.pairs = config, pairs
        dtype = pick_dtype(config.dtype, pairs.contents.device)
        self.judges = Judges(config.judges, pairs, dtype)
        self.controls = Controls(temperature=config.temperature, strength=config.strength)
        images = fingerprint({"contents": pairs.contents, "styles": pairs.styles})
        self.setup = (images, config.judges, config.content_weight, dtype, self.controls)

    def score(self, model: str) -> Values:
        """Each pair's values, and the first pictures."""
        kind, method = self._load(model)
        known = derive_seed(self.setup, kind, method.identity() if method else None)
        path = Path(self.config.out).with_name("cache") / f"{known:016x}.pth"
        if not path.exists():
            outputs = self._outputs(kind, method).float().clamp(0, 1)
            values = self.pairs.resemblance(outputs)
            values |= self.judges.losses(outputs, self.config.content_weight)
            write_file(values | {"pictures": outputs[:_SHOWN].clone()}, path)
        return read_file(path)

    def _load(self, model: str) -> tuple[str, Method[Any, Any] | None]:
        kind, _, source = model.partition(":")
        if model in _PLAIN:
            return model, None
        if kind in ("adain", "efdm", "gatys"):
            return kind, load_method(kind, source or None, self.config)  # type: ignore[arg-type]
        kind, source = (kind, source) if kind == "tokenized" else ("stylevar", model)
        method = load_method("stylevar", source, self.config)
        require(method.size == self.config.size, f"{source}: needs --size {method.size}")
        return kind, method

    def _outputs(self, kind: str, method: Method[Any, Any] | None) -> Tensor:
        contents, styles = self.pairs.contents, self.pairs.styles
        if method is None:
            return _PLAIN[kind](contents, styles)
        if isinstance(method, StyleVARMethod) and kind == "tokenized":
            tokenizer = method.pipeline.tokenizer
            return tokenizer.decode(tokenizer.tokenize(transfer_texture(contents, styles)).sums[-1])
        outputs = torch.empty_like(contents)
        for group in self.pairs.by_style:
            style = [method.encode_style(styles[group[:1]])]
            jobs = [Request(method.encode_content(contents[[i]]), style, [1.0], i) for i in group]
            outputs[group] = torch.stack(method.paint(jobs, self.controls))
        return outputs


def _tables(rows: dict[str, list[Values]], histogram: Values, judges: list[str]) -> str:
    """The scores, and each row's paired differences from the first."""
    scores, differences, first = [], [], None
    for label, seeds in rows.items():
        own = {name: torch.stack([seed[name] for seed in seeds]).mean(0) for name in seeds[0]}
        ratios = [own[f"gram {j}"].sum(1) / histogram[f"gram {j}"].sum(1) for j in judges]
        even = [(own[f"gram {j}"] / histogram[f"gram {j}"]).log().mean(1).exp() for j in judges]
        scores.append(
            [markdown_text(label), f"{own['correlation'].mean():.3f}"]
            + [f"{own[name].mean():.1%}" for name in ("own content", "own palette")]
            + [f"{a.median():.2f} ({b.median():.2f})" for a, b in zip(ratios, even, strict=True)]
        )
        compared = [own["reward"], own["correlation"], own["palette distance"].log()]
        compared += [ratio.log() for ratio in even[1:]]
        if first is None:
            first = compared
            continue
        twins = zip(seeds, itertools.cycle(next(iter(rows.values()))))
        by_seed = ", ".join(f"{(a['reward'] - b['reward']).mean():+.3f}" for a, b in twins)
        changes = (estimate((a - b).tolist()) for a, b in zip(compared, first, strict=True))
        cells = [f"{e.mean:+.3f} [{e.low:+.3f}, {e.high:+.3f}]" for e in changes]
        differences.append([markdown_text(label), cells[0], by_seed, *cells[1:]])
    titles = ["Luminance correlation ↑", "Own content of 8 ↑", "Own palette of 6 ↑"]
    text = markdown_table([""], titles + [f"Gram ratio, {j} ↓" for j in judges], scores) + "\n"
    titles = ["Reward ↑", "By seed", "Luminance correlation ↑", "Log palette distance ↓"]
    titles += [f"Log Gram, {judge} ↓" for judge in judges[1:]]
    against = [f"Minus {markdown_text(next(iter(rows)))}"]
    return text + (f"\n{markdown_table(against, titles, differences)}\n" if differences else "")


if __name__ == "__main__":
    run_command(main)
