"""`stylevar ui`: a web page that only this machine can reach. The server stores nothing."""

import importlib.util
import io
import json
import logging
import signal
import socket
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from stylevar.models.options import ModelOptions
from stylevar.utils.config import parse_config
from stylevar.utils.errors import InputError, require, require_between

if TYPE_CHECKING:
    from flask import Flask

_POLICY = "default-src 'self' blob: data:; script-src 'self'; frame-ancestors 'none'"


@dataclass
class UIConfig(ModelOptions):
    """Serve the web page on 127.0.0.1."""

    ckpt: str | None = None
    """mini, sft, grpo or a path. Unset: grpo if it has been downloaded, else mini."""
    adain_decoder: str | None = None
    """mini or a path. Unset: the published one."""
    efdm_decoder: str | None = None
    """mini or a path. Unset: as for AdaIN, and the page says if that is AdaIN's decoder."""
    port: int = 7860
    """The port to listen on."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between(self, 1, 65535, "port")


def make_app(config: UIConfig) -> "Flask":
    from flask import Flask, Response, abort, request, send_from_directory
    from PIL import Image

    from stylevar.models.checkpoints.catalog import PROJECT_DIR
    from stylevar.settings import Settings
    from stylevar.ui.painter import METHODS, Order, Painter, preview
    from stylevar.utils.decoding import open_image

    efdm = config.efdm_decoder or config.adain_decoder
    painter = Painter(
        config, {"stylevar": config.ckpt, "adain": config.adain_decoder, "efdm": efdm}
    )
    app, examples = Flask(__name__), PROJECT_DIR / "data" / "examples"
    app.config.update(TRUSTED_HOSTS=["127.0.0.1", "localhost"], MAX_CONTENT_LENGTH=2**31)

    def uploaded(role: str) -> Image.Image:
        file = request.files[role]
        title = "The photograph" if role == "content" else "The style image"
        return open_image(io.BytesIO(file.read()), f"{title}, {file.filename}")

    @app.before_request
    def refuse_other_sites() -> None:
        if request.origin not in (None, request.host_url.removesuffix("/")):
            abort(403)

    @app.after_request
    def allow_only_this_site(response: Response) -> Response:
        response.headers["Content-Security-Policy"] = _POLICY
        return response

    @app.errorhandler(InputError)
    def explain(error: InputError) -> tuple[dict[str, str], int]:
        return {"error": str(error)}, 422

    @app.get("/")
    def page() -> Response:
        return app.send_static_file("index.html")

    @app.get("/about")
    def about() -> dict[str, Any]:
        stylizer = painter.loaded["stylevar"]
        seeded = {
            "stylevar": stylizer.method.uses_seed(Settings()),
            "gatys": config.gatys.start == "noise",
        }
        return {
            "model": stylizer.summary(Settings()),
            "methods": [
                {"name": n, "title": t, "seeded": seeded.get(n)} for n, t in METHODS.items()
            ],
            "examples": {
                r: sorted(p.name for p in examples.glob(f"{r}/*.jpg")) for r in ("content", "style")
            },
        }

    @app.get("/examples/<path:name>")
    def example(name: str) -> Response:
        return send_from_directory(examples, name)

    @app.post("/preview/<any(content, style):role>")
    def show(role: str) -> dict[str, str]:
        return {"preview": preview(uploaded(role))}

    @app.post("/paint")
    def paint() -> Response:
        form = request.form
        strength, seed = form.get("strength", type=float), form.get("seed", type=int)
        if strength is None or seed is None or form["method"] not in METHODS:
            raise InputError("Choose a method, a strength from -1 to 1 and a whole number as seed.")
        settings = Settings(strength=strength, keep_colors=form.get("keep_colors") == "true")
        order = Order(uploaded("content"), uploaded("style"), form["method"], seed, settings)
        lines = (json.dumps(event) + "\n" for event in painter.events(order))
        return Response(lines, mimetype="application/x-ndjson")

    return app


def main(argv: list[str]) -> None:
    config = parse_config(UIConfig, argv, "stylevar ui")
    require(importlib.util.find_spec("flask"), "the page needs Flask: pip install 'flask>=3.1'")
    from werkzeug.serving import make_server

    from stylevar.utils.device import describe, resolve

    try:
        listener = socket.create_server(("127.0.0.1", config.port))
    except OSError as error:
        raise InputError(
            f"port {config.port} is in use or barred; choose another with --port"
        ) from error
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    socket.setdefaulttimeout(60)  # or a stalled download would never end
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    with listener:
        app = make_app(config)
        server = make_server("127.0.0.1", config.port, app, threaded=True, fd=listener.fileno())
        address, hardware = f"http://127.0.0.1:{config.port}", describe(*resolve(config))
        print(f"The page is at {address} and paints on {hardware}. Ctrl-C stops it.", flush=True)
        server.serve_forever()
