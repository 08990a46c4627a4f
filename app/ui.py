"""`stylevar ui`: a web page that only this machine can reach."""

import functools
import html
import importlib.util
import os
import signal
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from stylevar.models.checkpoints import catalog
from stylevar.models.options import MethodName, ModelOptions
from stylevar.utils.config import parse_config
from stylevar.utils.errors import InputError, require, require_between

if TYPE_CHECKING:
    import gradio as gr

_METHODS = [("StyleVAR", "stylevar"), ("AdaIN", "adain"), ("EFDM", "efdm"), ("Gatys", "gatys")]


@dataclass
class UIConfig(ModelOptions):
    """Serve the web page on 127.0.0.1."""

    ckpt: str | None = None
    """mini, sft, grpo or a path. Unset: grpo if it has been downloaded, else mini."""
    adain_decoder: str | None = None
    """Unset: the published one."""
    efdm_decoder: str | None = None
    """Unset: AdaIN's, which the page then says."""
    port: int = 7860
    """The port to listen on."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between(self, 1, 65535, "port")


class Studio:
    """What the page's button does. Each method is loaded when it is first chosen."""

    def __init__(self, config: UIConfig, scratch: Path) -> None:
        from stylevar.models.methods.load import load_method
        from stylevar.stylizer import Stylizer

        efdm = config.efdm_decoder or config.adain_decoder
        ckpts = {"stylevar": config.ckpt, "adain": config.adain_decoder, "efdm": efdm}
        self.load = functools.cache(
            lambda name: Stylizer(load_method(name, ckpts.get(name), config))
        )
        self.load("stylevar")  # a wrong --ckpt is reported now, in the terminal
        self.scratch = scratch

    def paint(
        self,
        content: str | None,
        style: str | None,
        method: MethodName,
        strength: float,
        seed: int | None,
        keep_colors: bool,
    ) -> tuple[tuple[str, str], str, str]:
        """The files to compare, the file to download, and the method that was used."""
        import gradio as gr

        from stylevar.utils.images import open_image, save_image

        try:
            if not (content and style):
                raise InputError("Add a photograph and a style image first.")
            stylizer, photograph = self.load(method), open_image(content)
            result = stylizer(
                photograph, style, seed or 0, strength=strength, keep_colors=keep_colors
            )
        except InputError as error:
            raise gr.Error(html.escape(str(error)), print_exception=False) from error
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        before, after = folder / "photograph.png", folder / "stylized.png"
        save_image(photograph, before)
        save_image(result, after)
        return (str(before), str(after)), str(after), stylizer.method.label


def build_page(studio: Studio) -> "gr.Blocks":
    import gradio as gr

    with gr.Blocks(title="StyleVAR", analytics_enabled=False, delete_cache=(600, 3600)) as page:
        gr.Markdown("# StyleVAR")
        with gr.Row():
            with gr.Column(scale=2):
                with gr.Row():
                    inputs = [_image_input("Photograph", "content"), _image_input("Style", "style")]
                method = gr.Radio(_METHODS, value="stylevar", label="Method")
                strength = gr.Slider(-1, 1, value=0, step=0.05, label="Strength")
                with gr.Row():
                    seed = gr.Number(0, precision=0, label="Seed")
                    keep_colors = gr.Checkbox(label="Keep the photograph's colours")
                button = gr.Button("Stylize", variant="primary")
            with gr.Column(scale=3):
                comparison = gr.ImageSlider(
                    label="Before and after", interactive=False, max_height=600
                )
                used = gr.Textbox(label="Made with", interactive=False)
                download = gr.DownloadButton("Download")
        controls = [*inputs, method, strength, seed, keep_colors]
        gr.on(
            [button.click, strength.release], studio.paint, controls, [comparison, download, used]
        )
    return page


def _image_input(label: str, role: str) -> "gr.Image":
    """A drop area, with the examples under it where the project's folder has them."""
    import gradio as gr

    with gr.Column(min_width=160):
        # With no mode the file arrives as it was saved, for the one loader to read.
        image = gr.Image(
            label=label,
            type="filepath",
            image_mode=None,
            sources=["upload", "clipboard"],
            height=220,
            elem_id=role,
        )
        if examples := sorted((catalog.PROJECT_DIR / "data" / "examples" / role).glob("*.jpg")):
            gr.Examples(list(map(str, examples)), image, elem_id=f"{role}-examples")
    return image


def main(argv: list[str]) -> None:
    config = parse_config(UIConfig, argv, "stylevar ui")
    require(importlib.util.find_spec("gradio"), "the page needs Gradio: pip install gradio")
    # Uploads and results live in a private folder that goes when the server stops.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="stylevar-") as scratch:
        os.environ.update(GRADIO_ANALYTICS_ENABLED="False", GRADIO_TEMP_DIR=scratch)
        page = build_page(Studio(config, Path(scratch)))
        page.launch(
            server_name="127.0.0.1",
            server_port=config.port,
            share=False,
            ssr_mode=False,
            footer_links=[],
        )
