"""The public Python interface."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from PIL import Image
from torch import Tensor

from stylevar import finish
from stylevar.models.baselines.color import coral
from stylevar.models.methods.base import Method, Request
from stylevar.models.methods.load import load_method
from stylevar.models.methods.stylevar import StyleVARMethod
from stylevar.models.options import MethodName, ModelOptions
from stylevar.settings import Settings
from stylevar.utils.errors import InputError, require
from stylevar.utils.grid import labelled_grid
from stylevar.utils.images import ImageSource, flatten, open_image, squash, to_image, to_tensor

ImageSources = ImageSource | Sequence[ImageSource]


@dataclass
class Picture:
    """An image that has been read and encoded, for use in any number of jobs."""

    image: Image.Image  # a content at its full size, or a style at the method's
    pixels: Tensor  # (1, 3, H, W) at the method's size
    encoded: Any


@dataclass
class Job:
    """One output. With masks, each style goes where its mask is; without, the styles are mixed."""

    content: Picture
    styles: Sequence[Picture]
    seed: int = 0
    masks: Sequence[Image.Image] = ()


class Stylizer:
    """Repaints a photograph in the style of one or more reference images."""

    def __init__(self, method: Method[Any, Any]) -> None:
        self.method = method

    @classmethod
    def from_pretrained(
        cls,
        ckpt: str | os.PathLike[str] | None = None,
        vae_ckpt: str | os.PathLike[str] | None = None,
        device: str | torch.device = "auto",
        dtype: Literal["auto", "float32", "bfloat16"] = "auto",
        *,
        method: MethodName = "stylevar",
        **options: Any,
    ) -> "Stylizer":
        """Load `mini`, `sft`, `grpo` or a path; by default `grpo` if downloaded, else `mini`.

        For AdaIN, EFDM and their variants `ckpt` is the decoder. `options` are the other fields
        of `stylevar.models.options.ModelOptions`.
        """
        vae = None if vae_ckpt is None else os.fspath(vae_ckpt)
        return cls(load_method(method, ckpt, ModelOptions(vae, str(device), dtype, **options)))

    def __call__(
        self,
        content: ImageSource,
        style: ImageSources,
        seed: int = 0,
        native: bool = False,
        *,
        masks: ImageSources = (),
        **settings: Any,
    ) -> Image.Image:
        """Stylize paths or PIL images. `settings` are fields of `stylevar.settings.Settings`."""
        checked = Settings(native=native, **settings)
        return next(self.run([self.job(content, style, seed, masks)], checked))

    def strip(
        self, content: ImageSource, style: ImageSources, seed: int = 0, **settings: Any
    ) -> Image.Image:
        """StyleVAR's picture after each of its scales, in a labelled row."""
        return self.run_strip(self.job(content, style, seed), Settings(**settings))

    def job(
        self, content: ImageSource, style: ImageSources, seed: int, masks: ImageSources = ()
    ) -> Job:
        styles = [self.read_style(source) for source in _several(style)]
        return Job(self.read_content(content), styles, seed, list(map(read_mask, _several(masks))))

    @torch.no_grad()
    def read_content(self, source: ImageSource) -> Picture:
        image = open_image(source)
        pixels = self._pixels(squash(image, self.method.canvas(*image.size)))
        return Picture(image, pixels, self.method.encode_content(pixels))

    @torch.no_grad()
    def read_style(self, source: ImageSource) -> Picture:
        image = open_image(source)
        image = squash(image, self.method.canvas(*image.size))
        pixels = self._pixels(image)
        return Picture(image, pixels, self.method.encode_style(pixels))

    @torch.no_grad()
    def run(self, jobs: Sequence[Job], settings: Settings) -> Iterator[Image.Image]:
        """Paint `jobs` as one batch, then finish and yield their images one at a time."""
        requests = [self._requests(job, settings) for job in jobs]
        paintings = iter(self.method.paint([r for own in requests for r in own], settings))
        for job, own in zip(jobs, requests, strict=True):
            yield _finish(job, [next(paintings).cpu() for _ in own], settings)

    @torch.no_grad()
    def run_strip(self, job: Job, settings: Settings) -> Image.Image:
        if not isinstance(self.method, StyleVARMethod) or job.masks:
            raise InputError("only StyleVAR without masks has a strip of scales")
        pictures = self.method.paint_scales(self._requests(job, settings)[0], settings)
        sides = self.method.pipeline.transformer.scales.sides
        steps = enumerate(zip(sides, pictures, strict=True), 1)
        columns = {f"{k}: {side} x {side}": picture[None] for k, (side, picture) in steps}
        return labelled_grid(columns, (self.method.size,) * 2)

    def _requests(self, job: Job, settings: Settings) -> list[Request]:
        _check_job(job, settings)
        content, styles = job.content.encoded, [style.encoded for style in job.styles]
        if settings.match_colors:
            recoloured = (coral(style.pixels, job.content.pixels) for style in job.styles)
            styles = [self.method.encode_style(pixels.clamp(0, 1)) for pixels in recoloured]
        if job.masks:
            return [Request(content, [style], [1.0], job.seed) for style in styles]
        weights = settings.style_weights or [1.0] * len(styles)
        return [Request(content, styles, [weight / sum(weights) for weight in weights], job.seed)]

    def _pixels(self, image: Image.Image) -> Tensor:
        return to_tensor(image)[None].to(self.method.device)


def read_mask(source: ImageSource) -> Image.Image:
    """A mask's opacity if it has transparency, and its brightness otherwise."""
    image = open_image(source)
    return image.getchannel("A") if image.mode == "RGBA" else image.convert("L")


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


def _finish(job: Job, paintings: list[Tensor], settings: Settings) -> Image.Image:
    source = job.content.image
    content = job.content.pixels[0].cpu() if settings.native else to_tensor(flatten(source))

    def complete(painting: Tensor) -> Tensor:
        painting = painting if settings.native else finish.enlarge(painting, content)
        return finish.keep_colors(painting, content) if settings.keep_colors else painting

    if job.masks:
        size = (content.shape[2], content.shape[1])
        masks = [to_tensor(mask.resize(size, Image.Resampling.BILINEAR)) for mask in job.masks]
        overlap = torch.stack(masks).sum(0).clamp_(min=1)
        result = content.clone()
        for mask, painting in zip(masks, paintings, strict=True):
            result.addcmul_(complete(painting) - content, mask / overlap)
    else:
        result = complete(paintings[0])
    image = to_image(result)
    if source.mode == "RGBA" and not settings.native:
        image.putalpha(source.getchannel("A"))
    return image


def _several(sources: ImageSources) -> Sequence[ImageSource]:
    return sources if isinstance(sources, Sequence) and not isinstance(sources, str) else [sources]
