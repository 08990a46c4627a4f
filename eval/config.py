"""The settings of `stylevar eval`."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from stylevar.eval.benchmarks import Benchmark, BenchmarkConfig
from stylevar.models.options import Controls, ModelOptions, Networks, check_method
from stylevar.models.perceptual.measures import MEASURES
from stylevar.utils.errors import notice, require, require_between, require_positive

_PAPERS_METRICS = ["style_loss", "content_loss", "lpips", "ssim", "dreamsim", "clip"]
_UNPAIRED_METRICS = ["transfer", "gram_ratio", "dino_patch", "palette"]


def _list(description: str) -> Any:
    return field(default_factory=list, metadata={"help": description})


@dataclass
class EvalConfig(ModelOptions, Controls, BenchmarkConfig):
    """Score checkpoints and baselines on the same items. Running it again continues."""

    ckpt: list[str] = _list("StyleVAR checkpoints: names, paths or hub ids.")  # noqa: RUF009
    out_dir: str = "eval_out"
    """Where the tables, figures and cache go."""
    metrics: list[str] = _list(  # noqa: RUF009
        f"Any of {', '.join(MEASURES)}, or your module:name. Unset: the paper's six, or for "
        f"unpaired data {', '.join(_UNPAIRED_METRICS)}."
    )
    networks: Networks = field(default_factory=Networks)
    skip_stylevar: bool = False
    """Score no StyleVAR checkpoint."""
    also_adain: bool = False
    """Add AdaIN."""
    also_efdm: bool = False
    """Add EFDM."""
    also_gatys: bool = False
    """Add Gatys."""
    method: list[str] = _list("More methods to add: any of `stylize`, or your module:name.")  # noqa: RUF009
    adain_decoder: str | None = None
    """mini or a path. Unset: the published one."""
    efdm_decoder: str | None = None
    """mini or a path. Unset: as for AdaIN, and the tables say if that is AdaIN's decoder."""
    decoders: list[str] = _list(  # noqa: RUF009
        "Files of train-decoder. Each adds the rule that it was trained for."
    )
    upscaler: str = "none"
    """mini or a path: also score each checkpoint, and histogram matching, with this upscaler."""
    images: list[str] = _list("Folders of other systems' pictures to score.")  # noqa: RUF009
    labels: list[str] = _list(  # noqa: RUF009
        "One for each checkpoint, method, decoder and folder. Rows that share one are averaged."
    )
    dataset_labels: list[str] = _list("One for each data set.")  # noqa: RUF009
    figure_rows: list[str] = _list(  # noqa: RUF009
        "The items to show, by name or by number in items.csv, from 1. Unset: the first eight."
    )
    size: int | None = None
    """The side for scoring. Unset: 512 for --content, else the first checkpoint's, or 256."""
    paint_size: int | None = None
    """The side at which AdaIN, EFDM and Gatys paint, before resizing to that. Unset: the same."""
    also_reconstruction: bool = False
    """Add the first checkpoint's tokenizer's own reconstruction of each target, as a ceiling."""
    batch_size: int = 8
    """Images per pass of a metric's network."""

    def __post_init__(self) -> None:
        ModelOptions.__post_init__(self)
        Controls.__post_init__(self)
        require_positive(self, "num", "batch_size", "val_fraction")
        require_between(self, 0, 1, "val_fraction")
        require_between(self, 32, 4096, "paint_size")
        for name, size in {"size": self.size, "paint_size": self.paint_size}.items():
            require((size or 0) % 8 == 0, f"{name} must be a multiple of 8, not {size}")
        require(
            not (self.skip_stylevar and self.also_reconstruction), "a reconstruction needs a --ckpt"
        )
        self.metrics = [name for names in self.metrics for name in names.split(",")]
        for name in self.metrics:
            known = name in MEASURES or ":" in name
            require(known, f"no metric is called {name!r}; there are {', '.join(MEASURES)}")
        if self.skip_stylevar and self.ckpt:
            notice("--ckpt has no effect with --skip_stylevar")
        for name in self.method:
            check_method(name)
        if self.protocol == "paper":
            require(self.upscaler == "none", "the paper's protocol has no upscaler")
            self.gatys = dataclasses.replace(self.gatys, coarse_to_fine=False)

    def metrics_for(self, benchmark: Benchmark) -> list[str]:
        papers = benchmark.paired or self.protocol == "paper"
        names = self.metrics or (_PAPERS_METRICS if papers else _UNPAIRED_METRICS)
        parts = {"artfid": ["artfid", "fid", "art_lpips"]}
        return list(dict.fromkeys(part for name in names for part in parts.get(name, [name])))
