"""Painting for the web page, as a stream of events that ends the work when it is closed."""

import base64
import contextlib
import io
import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from stylevar.models.options import ModelOptions
from stylevar.settings import Settings
from stylevar.stylizer import Job, Stylizer
from stylevar.utils.errors import InputError, first_line, out_of_memory
from stylevar.utils.hub import DownloadError
from stylevar.utils.images import flatten, write_image

METHODS = {"stylevar": "StyleVAR", "adain": "AdaIN", "efdm": "EFDM", "gatys": "Gatys"}

Event = dict[str, Any]


@dataclass
class Order:
    """One press of Stylize."""

    content: Image.Image
    style: Image.Image
    method: str
    seed: int
    settings: Settings
    abandoned: bool = False
    stage: str = "Waiting for another picture to finish…"
    share: float | None = None


class Painter:
    """Each method is loaded when it is first chosen. A slow one holds up no other."""

    def __init__(self, options: ModelOptions, ckpts: dict[str, str | None]) -> None:
        self.options, self.ckpts = options, ckpts
        self.loaded = {"stylevar": Stylizer.load("stylevar", ckpts["stylevar"], options)}
        self.locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def events(self, order: Order) -> Iterator[Event]:
        """Progress five times a second, and then the picture or a message."""
        outcome: Future[Event] = Future()
        # A daemon, so that a stalled download cannot keep the command from ending.
        threading.Thread(
            target=lambda: outcome.set_result(self._outcome(order)), daemon=True
        ).start()
        try:
            while not wait([outcome], 0.2).done:
                stage = order.stage if order.method in self.loaded else _loading(order.method)
                yield {"stage": stage, "share": order.share}
            yield outcome.result()
        finally:
            order.abandoned = True

    def _outcome(self, order: Order) -> Event:
        try:
            with self.locks[order.method]:
                return self._paint(order)
        except CancelledError:
            return {"error": "Stopped."}
        except DownloadError as error:
            return {
                "error": f"{METHODS[order.method]} needs a file that could not be downloaded. "
                "Check the connection and press Stylize again. StyleVAR works without one.",
                "detail": str(error),
            }
        except InputError as error:
            return {"error": str(error)}
        except Exception as error:
            if out_of_memory(error):
                return {"error": "Out of memory. Try a smaller photograph, or a smaller --size."}
            logging.getLogger("stylevar").exception("painting failed")
            return {"error": "Painting failed; the terminal has more.", "detail": first_line(error)}

    def _paint(self, order: Order) -> Event:
        def report(done: int, total: int) -> None:
            if order.abandoned:
                raise CancelledError
            order.stage = f"Painting, step {done} of {total}…" if total else "Painting…"
            order.share = done / total if total else None

        if order.method not in self.loaded and not order.abandoned:
            ckpt = self.ckpts.get(order.method)
            self.loaded[order.method] = Stylizer.load(order.method, ckpt, self.options)
        report(0, 0)
        stylizer = self.loaded[order.method]
        content, style = stylizer.read_content(order.content), stylizer.read_style(order.style)
        (picture,) = stylizer.run([Job(content, [style], order.seed, (), report)], order.settings)
        report(0, 0)
        picture_file = _encoded(lambda file: write_image(picture, file, "PNG"))
        return {
            "picture": picture_file,
            "preview": preview(picture),
            "made": stylizer.summary(order.settings),
        }


def preview(image: Image.Image) -> str:
    """A JPEG that any browser shows, and that is small enough for a phone."""
    small = flatten(image.reduce(max(max(image.size) // 1400, 1)))
    return _encoded(lambda file: write_image(small, file, "JPEG"))


def _encoded(write: Callable[[io.BytesIO], None]) -> str:
    write(file := io.BytesIO())
    return base64.b64encode(file.getbuffer()).decode()


def _loading(method: str) -> str:
    """PyTorch's downloader reports only to the terminal, so this measures its unfinished files."""
    size = 0
    for path in Path(torch.hub.get_dir()).glob("checkpoints/*.partial"):
        with contextlib.suppress(OSError):
            size += path.stat().st_size
    so_far = f": {size / 1e6:.0f} MB so far" if size else ""
    return f"Getting the weights of {METHODS[method]}{so_far}…"
