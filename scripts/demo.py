"""Stylize every example photograph with every example painting, into one labelled grid."""

from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from stylevar.settings import Settings
from stylevar.stylizer import Job, Stylizer
from stylevar.utils.config import parse_config
from stylevar.utils.errors import run_command
from stylevar.utils.grid import labelled_grid
from stylevar.utils.images import find_images, open_image, save_image

ROOT = Path(__file__).resolve().parent.parent
EXAMPLES = ROOT / "data" / "examples"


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
    for path in find_images(EXAMPLES / "style"):
        style = stylizer.read_style(path)
        jobs = [Job(content, [style]) for content in contents]
        results = stylizer.run(jobs, Settings(native=config.native))
        columns[path.stem.replace("_", " ").capitalize()] = [open_image(path), *results]
    save_image(labelled_grid(columns, (270, 190)), Path(config.out))
    print(f"Wrote {config.out} with {stylizer.method.label}")


if __name__ == "__main__":
    run_command(main)
