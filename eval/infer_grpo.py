"""`python eval/infer_grpo.py`: SFT and GRPO outputs side by side, for the same items and seeds."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import torch

from stylevar.eval.benchmarks import BenchmarkConfig, find_roots, load_benchmarks
from stylevar.eval.held_out import SeenBy
from stylevar.eval.items import Item
from stylevar.eval.rows import MethodRow
from stylevar.models.checkpoints import catalog
from stylevar.models.checkpoints.format import read_stored
from stylevar.models.checkpoints.load import attach_tokenizer
from stylevar.models.checkpoints.merge import merge_adapter
from stylevar.models.methods.stylevar import StyleVARMethod
from stylevar.models.options import Controls, ModelOptions
from stylevar.utils.config import Hardware, parse_config
from stylevar.utils.device import describe, resolve
from stylevar.utils.errors import notice, require_positive, run_command
from stylevar.utils.files import check_output
from stylevar.utils.grid import labelled_grid
from stylevar.utils.images import output_format, save_image
from stylevar.utils.listing import find_images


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
    out, (device, dtype), paper = Path(config.out), resolve(config), config.protocol == "paper"
    output_format(out)
    options = ModelOptions(config.vae_ckpt, device=config.device, dtype=config.dtype)
    # `mini` alone names the model after GRPO, and here it stands for that model's first stage.
    sft = name if (name := f"{config.sft_ckpt}-sft") in catalog.BUNDLED else config.sft_ckpt
    methods = {"SFT": StyleVARMethod.load(sft, options, identified=True)}
    if not config.sft_only:
        methods["GRPO"] = _load_grpo(sft, config.grpo_ckpt, options)
    items = _items(config, SeenBy([(method.label, method.history) for method in methods.values()]))
    check_output(out, [p for item in items for p in (item.content, item.style, item.target) if p])
    read = [item.read(bilinear=paper) for item in items]
    roles = ["content", "style"] + ["target"] * all(item.target for item in items)
    columns = {role: torch.stack([files.at(256)[role] for files in read]) for role in roles}
    for label, method in methods.items():
        if method.unusual and not paper:
            notice(f"the {label} model {method.unusual}")
        row = MethodRow(method, Controls(), config.seed, paper)
        columns[label] = torch.stack([row.output(files, method.size)[0] for files in read])
    save_image(labelled_grid(columns), out)
    print(f"Wrote {out}, on {describe(device, dtype)}")


def _items(config: InferConfig, seen: SeenBy) -> list[Item]:
    if roots := find_roots(config):
        rows = itertools.zip_longest(*(b.items for b in load_benchmarks(roots, config, seen)))
        return [item for row in rows for item in row if item][: config.count]
    examples = catalog.EXAMPLES
    print(f"No data set was found under {config.data_dir}; using {examples}")
    pairs = itertools.product(find_images(examples / "style"), find_images(examples / "content"))
    return [Item(f"{c.name}&&{s.name}", c, s) for s, c in itertools.islice(pairs, config.count)]


def _load_grpo(sft: str, grpo: str, options: ModelOptions) -> StyleVARMethod:
    """As `stylevar eval` loads it, unless it is an adapter that cannot find its base by itself."""
    base, path = catalog.locate(sft), catalog.locate(grpo)
    if read_stored(path).transformer:
        return StyleVARMethod.load(grpo, options, identified=True)
    merged, _ = merge_adapter(base, path)
    attach_tokenizer(merged, base, options.vae_ckpt)
    return StyleVARMethod(merged, path, grpo, *resolve(options))


if __name__ == "__main__":
    run_command(main)
