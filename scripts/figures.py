"""The figures of the EFDM paper and of Gatys's, for the example images."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from PIL import Image, ImageOps

from stylevar import Stylizer
from stylevar.models.options import GatysOptions
from stylevar.utils.config import parse_config
from stylevar.utils.errors import run_command
from stylevar.utils.grid import labelled_grid
from stylevar.utils.images import save_image

EXAMPLES = Path(__file__).resolve().parent.parent / "data" / "examples"
PAIRS = {"astronaut": "cafe_terrace", "chelsea": "alice", "rocket": "tago_bay"}
CORNERS = ("cafe_terrace", "alice", "tago_bay", "night_cafe")

Figures = Iterator[tuple[str, Mapping[str, list[Image.Image]]]]


@dataclass
class FiguresConfig:
    """Draw one paper's figures."""

    paper: Literal["efdm", "gatys"] = "efdm"
    """EFDM's need the decoders that `run_experiments.sh` trains."""
    runs: str = "runs/experiments"
    """Where those decoders are."""
    out_dir: str = "outputs/figures"
    """Where the figures go."""
    size: int = 512
    """The side at which EFDM paints. Gatys paints at half of it."""
    backbone: str = "timm/vgg16.tv_in1k"
    """The VGG for Gatys."""
    steps: int | None = None
    """Gatys's steps. Unset: its default."""


def example(name: str, size: int) -> Image.Image:
    return ImageOps.fit(Image.open(next(EXAMPLES.glob(f"*/{name}.jpg"))), (size, size))


def efdm(config: FiguresConfig) -> Figures:
    def load(rule: str, tuned: str = "") -> Stylizer:
        ckpt = Path(config.runs, f"decoder_{tuned}", "latest.pth") if tuned else "mini"
        return Stylizer.from_pretrained(ckpt, method=rule, size=config.size)

    def compare(pairs: Mapping[str, str], stylizers: Mapping[str, Stylizer]) -> dict[str, Any]:
        contents, styles = ([example(n, config.size) for n in x] for x in (pairs, pairs.values()))
        painted = {label: list(map(own, contents, styles)) for label, own in stylizers.items()}
        return {"Content": contents, "Style": styles} | painted

    adain, efdm = load("adain"), load("efdm")
    moments = {"Mean": load("adamean", "adamean"), "Deviation": load("adastd", "adastd")}
    yield "rules", compare(PAIRS, moments | {"AdaIN": adain, "HM": load("hm", "hm"), "EFDM": efdm})
    yield "photo", compare({"rocket": "coffee", "coffee": "rocket"}, {"AdaIN": adain, "EFDM": efdm})
    weighted = {"0.1": load("efdm", "light"), "0.8": efdm, "6": load("efdm", "heavy")}
    yield "weights", compare(PAIRS, {f"Style weight {w}": own for w, own in weighted.items()})

    content, styles = example("astronaut", config.size), [example(n, config.size) for n in CORNERS]
    shares = (0, 0.25, 0.5, 0.75, 1)
    row = {f"Share {share}": [efdm(content, styles[0], strength=share - 1)] for share in shares}
    yield "tradeoff", {"Content": [content]} | row | {"Style": styles[:1]}

    def mix(x: float, y: float) -> Image.Image:
        weights = [(1 - x) * (1 - y), (1 - x) * y, x * (1 - y), x * y]
        return efdm(content, styles, style_weights=weights)

    blank = Image.new("RGB", (1, 1), "white")
    grid = {f"{x:.0%} right": [mix(x, y) for y in (0, 0.5, 1)] for x in (0, 0.5, 1)}
    left, right = ([top, blank, bottom] for top, bottom in (styles[:2], styles[2:]))
    yield "interpolation", {"Left styles": left} | grid | {"Right styles": right}


def gatys(config: FiguresConfig) -> Figures:
    size = config.size // 2
    content, style = example("astronaut", size), example("cafe_terrace", size)

    def paint(**settings: Any) -> list[Image.Image]:
        options = GatysOptions(config.backbone, config.steps, **settings)
        return [Stylizer.from_pretrained(method="gatys", size=size, gatys=options)(content, style)]

    depths = range(1, 6)
    from_noise = {
        f"conv{n}_2": paint(start="noise", beta=0, smoothness=0.1, content_layer=f"conv{n}_2")
        for n in depths
    }
    yield "content", {"Content": [content]} | from_noise
    textures = {
        f"Up to conv{n}_1": paint(start="noise", alpha=0, layer_weights=(1,) * n + (0,) * (5 - n))
        for n in depths
    }
    yield "texture", {"Style": [style]} | textures
    row = {f"beta {beta:g}": paint(beta=beta) for beta in (0.1, 1, 10, 100)}
    yield "weights", {"Content": [content]} | row | {"Style": [style]}


def main(argv: list[str]) -> None:
    config = parse_config(FiguresConfig, argv, "figures.py")
    for name, columns in (efdm if config.paper == "efdm" else gatys)(config):
        save_image(
            labelled_grid(columns), path := Path(config.out_dir, f"{config.paper}_{name}.jpg")
        )
        print(f"Wrote {path}")


if __name__ == "__main__":
    run_command(main)
