"""Stylize every example photograph with four kinds of style, into one labelled grid."""

from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from stylevar.jobs import Job
from stylevar.settings import Settings
from stylevar.stylizer import Stylizer
from stylevar.utils.config import parse_config
from stylevar.utils.decoding import open_image
from stylevar.utils.errors import run_command
from stylevar.utils.grid import labelled_grid
from stylevar.utils.images import save_image
from stylevar.utils.listing import find_images

ROOT = Path(__file__).resolve().parent.parent
EXAMPLES = ROOT / "data" / "examples"
STYLES = {
    "cafe_terrace": "Oil (Van Gogh)",
    "alice": "Line drawing (Tenniel)",
    "tago_bay": "Woodblock print (Hokusai)",
    "grande_jatte": "Dabs of colour (Seurat)",
}


@dataclass
class DemoConfig:
    """Stylize the shipped examples."""

    ckpt: str | None = None
    """mini, sft, grpo or a path. Unset: grpo if it has been downloaded, else mini."""
    out: str = str(ROOT / "outputs" / "demo.jpg")
    """The picture to write."""
    native: bool = False
    """Show the network's own square output."""


def main(argv: list[str]) -> None:
    config = parse_config(DemoConfig, argv, "demo.sh")
    stylizer = Stylizer.from_pretrained(config.ckpt)
    contents = [stylizer.read_content(path) for path in find_images(EXAMPLES / "content")]
    corner = Image.new("RGB", (1, 1), "white")
    columns = {"Photograph": [corner, *(content.image for content in contents)]}
    for name, title in STYLES.items():
        style = stylizer.read_style(path := EXAMPLES / "style" / f"{name}.jpg")
        jobs = [Job(content, [style]) for content in contents]
        results = stylizer.run(jobs, Settings(native=config.native))
        columns[title] = [open_image(path), *results]
    save_image(labelled_grid(columns, (400, 300)), Path(config.out))
    print(f"Wrote {config.out} with {stylizer.summary(Settings(native=config.native))}")


if __name__ == "__main__":
    run_command(main)
