"""Whether a small model keeps the content and takes the palette, on held-out images."""

from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from stylevar.eval.benchmarks import BenchmarkConfig, load_benchmarks
from stylevar.finish import luminance
from stylevar.stylizer import Stylizer
from stylevar.utils.config import parse_config
from stylevar.utils.errors import require, run_command
from stylevar.utils.grid import labelled_grid
from stylevar.utils.images import load_square, save_image, to_tensor
from stylevar.utils.seeds import generator


@dataclass
class ScoreConfig:
    """Score native outputs for pairs of held-out photographs and paintings."""

    photos: str = ""
    """The folder of photographs that the model was trained with."""
    paintings: str = ""
    """The folder of paintings."""
    ckpt: str = "mini"
    """The model."""
    pairs: int = 240
    """Pairs to score."""
    grid: str | None = None
    """A picture of the first pairs, to write."""


def main(argv: list[str]) -> None:
    config = parse_config(ScoreConfig, argv, "score_mini.py")
    require(config.photos and config.paintings, "give --photos and --paintings")
    roots = {"coco_root": Path(config.photos), "wikiart_root": Path(config.paintings)}
    items = load_benchmarks(roots, BenchmarkConfig(num=config.pairs, val_fraction=0.1))[0].items
    stylizer = Stylizer.from_pretrained(config.ckpt)
    size = stylizer.method.size
    contents = torch.stack([load_square(item.content, size) for item in items])
    styles = torch.stack([load_square(item.style, size) for item in items])
    results = (
        stylizer(item.content, item.style, seed, native=True) for seed, item in enumerate(items)
    )
    outputs = torch.stack(list(map(to_tensor, results)))
    print(f"{len(items)} pairs | luminance correlation | own content of 8 | own palette of 6")
    for label, images in ((stylizer.method.label, outputs), ("Unchanged content", contents)):
        correlations = _shapes(images) @ _shapes(contents).T
        distances = torch.cdist(_palettes(images), _palettes(styles), p=1)
        print(
            f"{label} | {correlations.diagonal().mean():.3f} | "
            f"{_own_is_nearest(-correlations, 8):.1%} | {_own_is_nearest(distances, 6):.1%}"
        )
    if config.grid:
        columns = {"content": contents[:8], "style": styles[:8], "output": outputs[:8]}
        save_image(labelled_grid(columns), Path(config.grid))


def _shapes(images: Tensor) -> Tensor:
    """Unit vectors whose products are the correlations of the images' luminance."""
    luma = torch.stack([luminance(image).flatten() for image in images])
    return F.normalize(luma - luma.mean(1, keepdim=True))


def _palettes(images: Tensor) -> Tensor:
    """Vectors whose L1 distances are sliced Wasserstein distances between the pixels' colours."""
    directions = F.normalize(torch.randn(16, 3, generator=generator("palette")))
    step = images[0, 0].numel() // 64
    return torch.stack(
        [(directions @ x.flatten(1)).sort().values[:, step // 2 :: step].flatten() for x in images]
    )


def _own_is_nearest(distances: Tensor, among: int) -> float:
    """The share of rows whose own column is nearer than those of the next pairs."""
    rivals = torch.stack([distances.roll(-k, 1).diagonal() for k in range(1, among)])
    return (distances.diagonal() < rivals.amin(0)).float().mean().item()


if __name__ == "__main__":
    run_command(main)
