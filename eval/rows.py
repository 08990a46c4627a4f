"""The rows of a table: methods, and controls that show what a metric gives for no skill at all."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from stylevar.eval.items import Files
from stylevar.models.baselines.matching import match_histogram
from stylevar.models.methods.base import Method
from stylevar.models.methods.stylevar import StyleVARMethod
from stylevar.models.options import Controls
from stylevar.models.upscaler.upscaler import Upscaler, photograph_share
from stylevar.utils.checkpoint import fingerprint
from stylevar.utils.images import to_image
from stylevar.utils.seeds import derive_seed

UNCHANGED, HISTOGRAM = "Unchanged content", "Histogram matching"
RECONSTRUCTION = "Tokenizer's reconstruction"
UNPAIRED_CONTROLS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    HISTOGRAM: match_histogram,
    "Pixel blend": lambda content, style: content.lerp(style, 0.4),
    UNCHANGED: lambda content, _: content,
}
CONTROLS = {*UNPAIRED_CONTROLS, RECONSTRUCTION}

Output = tuple[Tensor, float | None]  # a picture, and the seconds that it took


class Row(Protocol):
    label: str
    identity: dict[str, Any]

    def plan(self, files: Files, size: int) -> tuple[object, Callable[[], Output]]:
        """What decides the item's picture beside its files and `identity`, and how to make it."""


class MethodRow:
    """It paints items one at a time, so that no score depends on its batch."""

    def __init__(
        self,
        method: Method[Any, Any],
        controls: Controls,
        seed: int,
        papers_protocol: bool,
        upscaler: Upscaler | None = None,
        paint_size: int | None = None,
    ) -> None:
        given = Controls(
            **{f.name: getattr(controls, f.name) for f in dataclasses.fields(Controls)}
        )
        self.controls = method.papers_controls(given) if papers_protocol else given
        self.method, self.seed, self.upscaler = method, seed, upscaler
        self.paint_size = method.size if method.fixed_size else paint_size
        self.label, self.identity, self.warm = method.label, method.identity(), False
        if upscaler:
            self.identity |= {"upscaler": fingerprint(upscaler.network.state_dict())}

    def plan(self, files: Files, size: int) -> tuple[object, Callable[[], Output]]:
        return (self.controls, self.seed, self.paint_size), lambda: self.output(files, size)

    def output(self, files: Files, size: int) -> Output:
        own = files.at(self.paint_size or size)
        pair = [own[role][None].to(self.method.device) for role in ("content", "style")]
        larger = []
        if upscaler := self.upscaler:  # the style keeps its shape, as in `stylevar stylize`
            larger.append(upscaler.at_content_size(to_image(files.at(size)["content"])))
            larger.append(upscaler.at_style_size(files.by_role["style"].image))

        def paint() -> Tensor:
            seed, strength = derive_seed(self.seed, files.item.name), self.controls.strength
            picture = self.method.transfer(pair[0], pair[1], seed, self.controls)
            if upscaler:
                content, style = map(upscaler.describe, larger)
                picture = upscaler.redraw(picture, content, [style], [1.0], strength)
                picture = picture.lerp(content[0][0], photograph_share(strength))
            return picture.cpu()  # which waits for the device

        start = time.perf_counter()
        picture, seconds = paint(), time.perf_counter() - start
        if not self.warm and (seconds < 30 or self.method.compiled):
            self.warm = True  # a first call's overhead is nothing beside a longer one's work
            return self.output(files, size)
        self.warm = True
        return _resized(picture, size), seconds


class ControlRow:
    """Shows what each metric gives for doing nothing, or for copying the style's pixels."""

    def __init__(self, label: str) -> None:
        self.label, self.identity = label, {"control": label}

    def plan(self, files: Files, size: int) -> tuple[object, Callable[[], Output]]:
        def output() -> Output:
            images = files.at(size)
            control = UNPAIRED_CONTROLS[self.label]
            return control(images["content"][None], images["style"][None])[0], None

        return None, output


class ReconstructionRow:
    """The target's own tokens, decoded: what a transformer that never erred would paint."""

    def __init__(self, method: StyleVARMethod) -> None:
        self.label, self.pipeline = RECONSTRUCTION, method.pipeline
        self.identity = {name: method.identity()[name] for name in ("tokenizer", "dtype")}

    def plan(self, files: Files, size: int) -> tuple[object, Callable[[], Output]]:
        @torch.no_grad()
        def output() -> Output:
            target = files.at(self.pipeline.size)["target"][None].to(self.pipeline.device)
            drawn = self.pipeline.draw(self.pipeline.tokenizer.tokenize(target))
            return _resized(drawn[0].cpu(), size), None

        return None, output


def _resized(picture: Tensor, size: int) -> Tensor:
    if picture.shape[1:] == (size, size):
        return picture
    return F.interpolate(picture[None], size, mode="bicubic", antialias=True)[0]
