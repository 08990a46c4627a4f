"""`stylevar ui`: a web page that only this machine can reach. The server stores nothing."""

import importlib.util
import json
import logging
import signal
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stylevar.models.options import ModelOptions
from stylevar.settings import Settings
from stylevar.utils.config import parse_config
from stylevar.utils.errors import InputError, require, require_between

if TYPE_CHECKING:
    from flask import Flask

    from stylevar.ui.studio import Choice

_POLICY = "default-src 'self' blob: data:; script-src 'self'; frame-ancestors 'none'"


@dataclass
class UIConfig(ModelOptions):
    """Serve the web page on 127.0.0.1."""

    ckpt: str | None = None
    """A name, a path or a hub id. Unset: grpo if it has been downloaded, else mini."""
    adain_decoder: str | None = None
    """mini or a path. Unset: the published one."""
    efdm_decoder: str | None = None
    """mini or a path. Unset: as for AdaIN, and the page says if that is AdaIN's decoder."""
    port: int = 7860
    """The port to listen on."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between(self, 1, 65535, "port")


def _choices(config: UIConfig, default: str) -> dict[str, "Choice"]:
    from stylevar.ui.studio import Choice

    choices = {
        "stylevar": Choice(f"StyleVAR ({Path(default).name})", "stylevar", default),
        "mini": Choice("StyleVAR (mini)", "stylevar", "mini"),
        "replica": Choice("StyleVAR (replica)", "stylevar", "replica"),
        "small_adain": Choice("AdaIN (bundled)", "adain", "mini"),
        "small_efdm": Choice("EFDM (bundled)", "efdm", "mini"),
        "adain": Choice("AdaIN", "adain", config.adain_decoder),
        "efdm": Choice("EFDM", "efdm", config.efdm_decoder or config.adain_decoder),
        "gatys": Choice("Gatys", "gatys", None),
    }
    first = {choice[1:]: name for name, choice in reversed(choices.items())}
    return {name: choice for name, choice in choices.items() if name in first.values()}


def _settings(form: Mapping[str, str], mixed: bool) -> tuple[int, Settings]:
    """The seed and the settings that the page sent."""
    try:
        share = int(form.get("mix", 50))
        return int(form["seed"]), Settings(
            strength=float(form["strength"]),
            stroke_size=float(form.get("stroke_size", 1)),
            keep_colors=form.get("keep_colors") == "true",
            style_weights=[100 - share, share] if mixed else [],
        )
    except (KeyError, ValueError) as error:
        raise InputError(f"The settings cannot be used: {error}") from error


def make_app(config: UIConfig) -> "Flask":
    from flask import Flask, Response, abort, request, send_from_directory

    from stylevar.models.checkpoints.catalog import EXAMPLES, default_checkpoint
    from stylevar.ui.runs import Run
    from stylevar.ui.studio import ROLES, Studio, Upload, preview

    studio = Studio(config, _choices(config, config.ckpt or default_checkpoint()))
    app = Flask(__name__)
    app.config.update(TRUSTED_HOSTS=["127.0.0.1", "localhost"], MAX_CONTENT_LENGTH=2**31)

    def uploaded(role: str) -> Upload:
        return Upload(role, request.files[role].filename or role, request.files[role].read())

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
        roles = ("content", "style")
        examples = {r: sorted(path.name for path in EXAMPLES.glob(f"{r}/*.jpg")) for r in roles}
        model = studio.loaded["stylevar"].summary(Settings())
        return {
            "model": model,
            "methods": list(map(studio.describe, studio.choices)),
            "examples": examples,
        }

    @app.get("/examples/<path:name>")
    def example(name: str) -> Response:
        return send_from_directory(EXAMPLES, name)

    @app.post("/preview/<any(content, style, second, mask):role>")
    def show(role: str) -> dict[str, str]:
        return {"preview": preview(uploaded(role).image())}

    @app.post("/paint")
    def paint() -> Response:
        uploads = {role: uploaded(role) for role in ROLES if role in request.files}
        name, (seed, settings) = (
            request.form["method"],
            _settings(request.form, "second" in uploads),
        )
        require(name in studio.choices, "That method is no longer offered; reload the page.")
        require(uploads.keys() >= {"content", "style"}, "Add a photograph and a style image first.")
        events = Run().events(lambda run: studio.paint(name, uploads, seed, settings, run))
        return Response((json.dumps(e) + "\n" for e in events), mimetype="application/x-ndjson")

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
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    with listener:
        app = make_app(config)
        server = make_server("127.0.0.1", config.port, app, threaded=True, fd=listener.fileno())
        address, hardware = f"http://127.0.0.1:{config.port}", describe(*resolve(config))
        print(f"The page is at {address} and paints on {hardware}. Ctrl-C stops it.", flush=True)
        server.serve_forever()
