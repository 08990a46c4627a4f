"""The public Python interface."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from stylevar.arrays import as_source, is_batch, is_list, like
from stylevar.finish import compose
from stylevar.models.baselines.color import coral
from stylevar.models.methods.base import Method, Progress, Request
from stylevar.models.methods.load import load_method, note_unused_options
from stylevar.models.options import ModelOptions
from stylevar.models.upscaler.finishing import Finisher, photograph_share
from stylevar.settings import Settings
from stylevar.utils.checkpoint import fingerprint
from stylevar.utils.config import Precision, from_keywords
from stylevar.utils.decoding import open_image
from stylevar.utils.device import describe, resolve
from stylevar.utils.errors import notice, require
from stylevar.utils.grid import labelled_grid
from stylevar.utils.images import squash, to_image, to_tensor

_BATCH_SIZE = 8


@dataclass
class Picture:
    """An image that has been read and encoded, for use in any number of jobs."""

    image: Image.Image  # a content at its full size, or a style at the method's
    pixels: Tensor  # (1, 3, H, W) at the method's size
    encoded: Any
    for_upscaler: list[Tensor]  # its pixels at the upscaler's size and, once needed, its maps


@dataclass
class Job:
    """One output. With masks, each style goes where its mask is; without, the styles are mixed."""

    content: Picture
    styles: Sequence[Picture]
    seed: int = 0
    masks: Sequence[Image.Image] = ()
    progress: Progress | None = None


class Stylizer:
    """Repaints a photograph in the style of one or more reference images."""

    def __init__(self, method: Method[Any, Any], finisher: Finisher | None = None) -> None:
        self.method, self.finisher = method, finisher

    @classmethod
    def from_pretrained(
        cls,
        ckpt: str | os.PathLike[str] | None = None,
        vae_ckpt: str | os.PathLike[str] | None = None,
        device: str | torch.device = "auto",
        dtype: Precision = "auto",
        *,
        method: str = "stylevar",
        **options: Any,
    ) -> "Stylizer":
        """Load `mini`, `sft`, `grpo` or a path; by default `grpo` if downloaded, else `mini`.

        For AdaIN, EFDM and their variants `ckpt` is the decoder. `options` are the other fields
        of `stylevar.models.options.ModelOptions`.
        """
        vae = None if vae_ckpt is None else os.fspath(vae_ckpt)
        options |= {"vae_ckpt": vae, "device": str(device), "dtype": dtype}
        note_unused_options(method, checked := from_keywords(ModelOptions, options))
        return cls.load(method, ckpt, checked)

    @classmethod
    def load(
        cls, method: str, ckpt: str | os.PathLike[str] | None, options: ModelOptions
    ) -> "Stylizer":
        loaded, name = load_method(method, ckpt, options), str(options.upscaler)
        if name == "auto":
            name = "mini" if loaded.upscaled_by_default else "none"
        return cls(loaded, None if name == "none" else Finisher(name, *resolve(options)))

    def __call__(
        self,
        content: Any,
        style: Any,
        seed: int = 0,
        native: bool = False,
        *,
        masks: Any = (),
        samples: int | None = None,
        strip: bool = False,
        **settings: Any,
    ) -> Any:
        """Stylize a path, PIL image, tensor or array, or a list or batch of them, into the same.

        A list of styles is mixed, and a batch of styles goes with a batch of contents one by one.
        `samples=N` gives a list of N. `settings` are fields of `stylevar.settings.Settings`.
        """
        checked = from_keywords(Settings, settings | {"native": native})
        require(samples is None or samples > 0, f"samples must be above 0, not {samples}")
        seeds = range(seed, seed + (samples or 1))
        contents = list(content) if is_batch(content) or is_list(content) else [content]
        styles = [[own] for own in style] if is_batch(style) else [_several(style)]
        counts = f"1 or {len(contents)}, not {len(styles)}"
        require(len(styles) in (1, len(contents)), f"a batch of styles must hold {counts}")
        require(len(contents) or is_list(content), "the batch of contents is empty")
        shared = list(map(self.read_style, styles[0])) if len(styles) == 1 else None
        read_masks, images = list(map(read_mask, _several(masks))), list[Image.Image]()
        for start in range(0, len(contents), _BATCH_SIZE):
            jobs = []
            for index, source in enumerate(contents[start : start + _BATCH_SIZE], start):
                own = list(map(self.read_style, styles[index])) if shared is None else shared
                picture = self.read_content(source)
                jobs += [Job(picture, own, number, read_masks) for number in seeds]
            images += self.render(jobs, checked, _BATCH_SIZE, strip)
        results = [
            [like(c, [image]) for c, image in zip(contents, own, strict=True)]
            if is_list(content)
            else like(content, own)
            for own in (images[sample :: len(seeds)] for sample in range(len(seeds)))
        ]
        return results if samples else results[0]

    def strip(self, content: Any, style: Any, seed: int = 0, **settings: Any) -> Any:
        """StyleVAR's picture after each of its scales, in a labelled row."""
        return self(content, style, seed, strip=True, **settings)

    def summary(self, settings: Settings) -> str:
        """What paints, and where."""
        upscaled = " and the upscaler" if self.finisher and not settings.native else ""
        return f"{self.method.label}{upscaled} on {describe(self.method.device, self.method.dtype)}"

    def identity(self) -> dict[str, Any]:
        """Fingerprints and settings that together decide the output."""
        upscaler = (
            {"upscaler": fingerprint(self.finisher.network.state_dict())} if self.finisher else {}
        )
        return self.method.identity() | upscaler

    @torch.no_grad()
    def read_content(self, source: Any) -> Picture:
        image = open_image(as_source(source))
        pixels = self._pixels(squash(image, self.method.canvas(*image.size)))
        larger = [self.finisher.content_pixels(image)] if self.finisher else []
        return Picture(image, pixels, self.method.encode_content(pixels), larger)

    @torch.no_grad()
    def read_style(self, source: Any) -> Picture:
        image = open_image(as_source(source))
        larger = [self.finisher.style_pixels(image)] if self.finisher else []
        image = squash(image, self.method.canvas(*image.size))
        pixels = self._pixels(image)
        return Picture(image, pixels, self.method.encode_style(pixels), larger)

    def render(
        self, jobs: Sequence[Job], settings: Settings, batch_size: int, strip: bool = False
    ) -> Iterator[Image.Image]:
        """Each job's picture, or its strip of scales."""
        if strip:
            yield from (self._strip(job, settings) for job in jobs)
            return
        for start in range(0, len(jobs), batch_size):
            yield from self.run(jobs[start : start + batch_size], settings)

    @torch.no_grad()
    def run(self, jobs: Sequence[Job], settings: Settings) -> Iterator[Image.Image]:
        """Paint `jobs` as one batch, then finish and yield their images one at a time."""
        jobs = [self._prepared(job, settings) for job in jobs]
        requests = [_requests(job, settings) for job in jobs]
        paintings = iter(self.method.paint([r for own in requests for r in own], settings))
        for job, own in zip(jobs, requests, strict=True):
            yield self._finish(job, [next(paintings) for _ in own], settings)

    @torch.no_grad()
    def _strip(self, job: Job, settings: Settings) -> Image.Image:
        require(not job.masks, "a strip of scales cannot have masks")
        (request,) = _requests(self._prepared(job, settings), settings)
        return labelled_grid(self.method.paint_scales(request, settings), (self.method.size,) * 2)

    def _prepared(self, job: Job, settings: Settings) -> Job:
        """Check the job, and give its styles the content's colours if that is asked for."""
        _check_job(job, settings)
        _note_oddities(self.method, job.seed, settings)
        if not settings.match_colors:
            return job
        styles = []
        for style in job.styles:
            sizes = [style.pixels, *style.for_upscaler[:1]]
            pixels, *larger = (coral(own, job.content.pixels.to(own)).clamp(0, 1) for own in sizes)
            styles.append(Picture(style.image, pixels, self.method.encode_style(pixels), larger))
        return dataclasses.replace(job, styles=styles)

    def _finish(self, job: Job, paintings: list[Tensor], settings: Settings) -> Image.Image:
        photograph, share = job.content.image, 0.0
        if settings.native:
            photograph = to_image(job.content.pixels[0])
        elif finisher := self.finisher:
            for picture in (job.content, *job.styles):
                if len(picture.for_upscaler) == 1:
                    picture.for_upscaler = finisher.describe(picture.for_upscaler[0])
            paintings = [
                finisher.redraw(
                    painting,
                    job.content.for_upscaler,
                    [style.for_upscaler for style in styles],
                    weights,
                    settings.strength,
                )
                for painting, (styles, weights) in zip(
                    paintings, _mixes(job, settings), strict=True
                )
            ]
            share = photograph_share(settings.strength)
        on_cpu = [painting.cpu() for painting in paintings]
        return compose(photograph, on_cpu, job.masks, settings.keep_colors, share)

    def _pixels(self, image: Image.Image) -> Tensor:
        return to_tensor(image)[None].to(self.method.device)


def _mixes(job: Job, settings: Settings) -> list[tuple[Sequence[Picture], list[float]]]:
    """The styles of each painting that the job needs, and their weights."""
    if job.masks:
        return [([style], [1.0]) for style in job.styles]
    weights = settings.style_weights or [1.0] * len(job.styles)
    return [(job.styles, [weight / sum(weights) for weight in weights])]


def _requests(job: Job, settings: Settings) -> list[Request]:
    return [
        Request(job.content.encoded, [s.encoded for s in styles], weights, job.seed, job.progress)
        for styles, weights in _mixes(job, settings)
    ]


def read_mask(source: Any) -> Image.Image:
    """A mask's opacity if it has transparency, and its brightness otherwise."""
    image = open_image(as_source(source))
    return image.getchannel("A") if image.mode == "RGBA" else image.convert("L")


def _note_oddities(method: Method[Any, Any], seed: int, settings: Settings) -> None:
    if seed and not method.uses_seed(settings):
        notice(f"nothing is random in {method.label} as it is set, so the seed has no effect")
    for name in () if method.sampled else ("top_k", "top_p", "temperature", "blend_weights"):
        if getattr(settings, name) not in (None, []):
            notice(f"{name} has no effect on {method.label}")
    if method.unusual and not settings.blend_weights:
        notice(f"{method.label} {method.unusual}")


def _check_job(job: Job, settings: Settings) -> None:
    count = len(job.styles)
    require(count, "give at least one style")
    require(len(job.masks) in (0, count), f"give one mask per style: {count}, not {len(job.masks)}")
    require(len(settings.style_weights) in (0, count), f"give one weight per style: {count}")
    require(not (job.masks and settings.style_weights), "give masks or style_weights, not both")
    check_masks(job.content.image, job.masks)


def check_masks(content: Image.Image, masks: Sequence[Image.Image]) -> None:
    """A mask may have any size, but one of another shape was made for another picture."""
    width, height = content.size
    for mask in masks:
        require(
            abs(mask.width * height - mask.height * width) <= 0.03 * mask.width * height,
            f"a {mask.width}x{mask.height} mask has not the shape of the {width}x{height} content",
        )


def _several(sources: Any) -> Sequence[Any]:
    return sources if is_list(sources) else [sources]
