"""`python eval/infer_grpo.py`: SFT and GRPO outputs side by side, for the same items and seeds."""

import dataclasses
import itertools
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from stylevar.eval.benchmarks import BenchmarkConfig, Item, find_roots, load_benchmarks
from stylevar.models.checkpoints import catalog
from stylevar.models.checkpoints.format import read_stored
from stylevar.models.checkpoints.load import build_pipeline, find_tokenizer, load_pipeline
from stylevar.models.checkpoints.merge import merge_adapter
from stylevar.models.pipeline import Pipeline
from stylevar.models.scales import PAPER_BLEND_WEIGHTS, PAPER_SCALES
from stylevar.utils.config import Hardware, parse_config
from stylevar.utils.device import describe, resolve
from stylevar.utils.errors import notice, require, require_positive, run_command
from stylevar.utils.files import check_output
from stylevar.utils.grid import labelled_grid
from stylevar.utils.images import output_format, save_image
from stylevar.utils.listing import find_images
from stylevar.utils.seeds import derive_seed


@dataclass
class InferConfig(BenchmarkConfig, Hardware):
    """Draw SFT's and GRPO's outputs for held-out items, or for the examples if there are none."""

    sft_ckpt: str = "sft"
    """The SFT model: mini, sft or a path."""
    grpo_ckpt: str = "grpo"
    """The GRPO model, merged or still an adapter of --sft_ckpt."""
    sft_only: bool = False
    """Leave the GRPO model out."""
    num: int | None = 8
    """Rows."""
    out: str = "grid.png"
    """The picture to write."""
    vae_ckpt: str | None = None
    """The VQ-VAE, if the checkpoints hold none and it is not the downloaded one."""

    def __post_init__(self) -> None:
        require_positive(self, "num")


def main(argv: list[str]) -> None:
    config = parse_config(InferConfig, argv, "infer_grpo.py")
    out, (device, dtype) = Path(config.out), resolve(config)
    output_format(out)
    items = _items(config)
    check_output(out, [p for item in items for p in (item.content, item.style, item.target) if p])
    pipelines = {"SFT": load_pipeline(config.sft_ckpt, config.vae_ckpt, device, dtype)}
    if not config.sft_only:
        pipelines["GRPO"] = _load_grpo(config, device, dtype)
    shown = [item.load(256, bilinear=False) for item in items]
    roles = ["content", "style"] + ["target"] * all(item.target for item in items)
    columns = {role: torch.stack([images[role] for images in shown]) for role in roles}
    for label, pipeline in pipelines.items():
        model = pipeline.transformer
        if config.protocol == "paper" and model.config.scales == PAPER_SCALES:
            model.config = dataclasses.replace(model.config, blend_weights=PAPER_BLEND_WEIGHTS)
        if unusual := model.config.unusual_blend():
            notice(f"the {label} model {unusual}")
        columns[label] = torch.cat([_generate(pipeline, item, config.seed) for item in items])
    save_image(labelled_grid(columns), out)
    print(f"Wrote {out}, on {describe(device, dtype)}")


def _items(config: InferConfig) -> list[Item]:
    if roots := find_roots(config):
        rows = itertools.zip_longest(*(b.items for b in load_benchmarks(roots, config)))
        return [item for row in rows for item in row if item][: config.count]
    examples = catalog.PROJECT_DIR / "data" / "examples"
    require(examples.is_dir(), f"no data set was found under {config.data_dir}")
    print(f"No data set was found under {config.data_dir}; using {examples}")
    pairs = itertools.product(find_images(examples / "style"), find_images(examples / "content"))
    return [Item(f"{c.name}&&{s.name}", c, s) for s, c in itertools.islice(pairs, config.count)]


def _load_grpo(config: InferConfig, device: torch.device, dtype: torch.dtype) -> Pipeline:
    base, path = catalog.locate(config.sft_ckpt), catalog.locate(config.grpo_ckpt)
    if read_stored(path, find_base=False).adapter is None:
        return load_pipeline(path, config.vae_ckpt, device, dtype)
    merged, _ = merge_adapter(base, path)
    merged.tokenizer = find_tokenizer(merged, base, config.vae_ckpt)
    return build_pipeline(merged, path, device, dtype)


def _generate(pipeline: Pipeline, item: Item, seed: int) -> Tensor:
    images = item.load(pipeline.size, bilinear=False)
    content, style = (images[role][None].to(pipeline.device) for role in ("content", "style"))
    return pipeline.generate(content, style, [derive_seed(seed, item.name)]).cpu()


if __name__ == "__main__":
    run_command(main)
