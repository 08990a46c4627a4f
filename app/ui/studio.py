"""The methods that the page offers, and painting with them."""

import base64
import dataclasses
import io
import shlex
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from PIL import Image

from stylevar.jobs import Job, read_mask
from stylevar.models.methods.load import unused_options
from stylevar.models.options import ModelOptions
from stylevar.settings import Settings
from stylevar.stylizer import Stylizer
from stylevar.ui.downloads import download
from stylevar.ui.runs import Event, Run
from stylevar.utils.decoding import open_image
from stylevar.utils.images import write_image
from stylevar.utils.pretrained import MAY_DOWNLOAD, NotDownloaded

ROLES = {
    "content": "The photograph",
    "style": "The style image",
    "second": "The second style",
    "mask": "The mask",
}


class Upload(NamedTuple):
    role: str
    name: str
    data: bytes

    def image(self) -> Image.Image:
        image = open_image(io.BytesIO(self.data), f"{ROLES[self.role]}, {self.name}")
        return read_mask(image) if self.role == "mask" else image


class Choice(NamedTuple):
    """An entry of the page's list of methods."""

    title: str
    method: str
    ckpt: str | None


class Studio:
    """Each method is loaded when it is first chosen. A slow one holds up no other."""

    def __init__(self, options: ModelOptions, choices: dict[str, Choice]) -> None:
        self.options, self.choices = options, choices
        self.loaded = {"stylevar": Stylizer.load("stylevar", choices["stylevar"].ckpt, options)}
        self.locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def describe(self, name: str) -> dict[str, Any]:
        """A method's title, and which controls apply to it. Nothing is loaded for that."""
        (title, method, ckpt), options = self.choices[name], self.options
        if stylizer := self.loaded.get(name):
            seeded, upscaled = stylizer.method.uses_seed(Settings()), bool(stylizer.upscaler)
        else:
            seeded = method == "stylevar" or (method == "gatys" and options.gatys.start == "noise")
            by_default = (method, ckpt) == ("stylevar", "mini")
            upscaled = by_default if options.upscaler == "auto" else options.upscaler != "none"
        return {"name": name, "title": title, "seeded": seeded, "upscaled": upscaled}

    def paint(
        self, name: str, uploads: Mapping[str, Upload], seed: int, settings: Settings, run: Run
    ) -> Event:
        def report(done: int, total: int) -> None:
            run.report(f"Painting, step {done} of {total}…", done / total)

        images = {role: upload.image() for role, upload in uploads.items()}
        stylizer = self._load(name, run)
        with run.holding(self.locks[name]):
            run.report("Painting…")
            content = stylizer.read_content(images["content"])
            styles = [stylizer.read_style(images[r]) for r in ("style", "second") if r in images]
            masks = [images["mask"]] if "mask" in images else []
            run.report("Painting…")
            (picture,) = stylizer.run([Job(content, styles, seed, masks, report)], settings)
        run.report("Sending the picture…")
        return {
            "picture": _data_url(picture, "PNG"),
            "preview": preview(picture),
            "made": stylizer.summary(settings),
            "command": self._command(self.choices[name], uploads, seed, settings),
        }

    def _load(self, name: str, run: Run) -> Stylizer:
        """Downloads happen outside the lock, and where they can be stopped."""
        choice = self.choices[name]
        MAY_DOWNLOAD.set(False)  # in this run's thread alone
        while name not in self.loaded:
            try:
                with run.holding(self.locks[name]):
                    run.report(f"Loading {choice.title}…")
                    if name not in self.loaded:
                        self.loaded[name] = Stylizer.load(
                            choice.method, choice.ckpt, self._options(choice)
                        )
            except NotDownloaded as missing:
                download(missing.args[0], run)
        return self.loaded[name]

    def _options(self, choice: Choice) -> ModelOptions:
        """The server's, less those that are for another checkpoint or another method."""
        bundled = choice.ckpt in ("mini", "replica") and choice != self.choices["stylevar"]
        dropped = unused_options(choice.method) + ["vae_ckpt", "encoder"] * bundled
        names = (field.name for field in dataclasses.fields(ModelOptions))
        return ModelOptions(**{n: getattr(self.options, n) for n in names if n not in dropped})

    def _command(
        self, choice: Choice, uploads: Mapping[str, Upload], seed: int, settings: Settings
    ) -> str:
        """The command that makes the same picture, in the folder that holds the files."""
        files = {r: "./" * own.name.startswith(("-", "~")) + own.name for r, own in uploads.items()}
        words = ["stylevar", "stylize", "--content", files["content"], "--style", files["style"]]
        words += [files["second"]] if "second" in files else []
        words += ["--mask", files["mask"]] if "mask" in files else []
        words += ["--method", choice.method] * (choice.method != "stylevar")
        words += ["--ckpt", choice.ckpt] if choice.ckpt else []
        words += ["--seed", str(seed)] * bool(seed)
        words += [*_flags(settings), *_flags(self._options(choice))]
        out = next(
            n for n in ("result.png", "stylized.png", "painted.png") if n not in files.values()
        )
        return shlex.join([*words, "--out", out])


def _flags(config: Any, prefix: str = "--") -> Iterator[str]:
    """Those of a config's settings that are not at their defaults."""
    for name, default in vars(type(config)()).items():
        if dataclasses.is_dataclass(value := getattr(config, name)):
            yield from _flags(value, f"{prefix}{name}.")
        elif value != default:
            yield prefix + name
            values = value if isinstance(value, list | tuple) else [value]
            yield from (str(v).lower() if isinstance(v, bool) else str(v) for v in values)


def preview(image: Image.Image) -> str:
    """A picture that any browser shows, and that is small enough for a phone."""
    small = image.reduce(max(max(image.size) // 1400, 1))
    return _data_url(small, "JPEG" if small.mode == "RGB" else "PNG")


def _data_url(image: Image.Image, kind: str) -> str:
    write_image(image, file := io.BytesIO(), kind)
    return f"data:image/{kind.lower()};base64,{base64.b64encode(file.getbuffer()).decode()}"
