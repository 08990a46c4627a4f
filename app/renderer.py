"""From jobs to finished images: the method paints, and the upscaler redraws."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from stylevar.arrays import as_source
from stylevar.compose import compose
from stylevar.cutouts import filled, trimmed
from stylevar.jobs import Job, Picture
from stylevar.models.baselines.color import coral
from stylevar.models.methods.base import Method, Pair
from stylevar.models.upscaler.upscaler import Upscaler, photograph_share
from stylevar.settings import Settings
from stylevar.utils.checkpoint import fingerprint
from stylevar.utils.decoding import open_image
from stylevar.utils.device import describe
from stylevar.utils.errors import notice, require
from stylevar.utils.grid import labelled_grid
from stylevar.utils.images import squash, to_image, to_tensor

_DESCRIBED_STYLES = 4  # of a larger mix, each style's maps are made when needed and then dropped


class Renderer:
    """Reads each image once, and paints any number of jobs from them."""

    def __init__(self, method: Method[Any, Any], upscaler: Upscaler | None = None) -> None:
        self.method, self.upscaler = method, upscaler

    def summary(self, settings: Settings) -> str:
        """What paints, and where."""
        upscaled = " and the upscaler" if self.upscaler and not settings.native else ""
        return f"{self.method.label}{upscaled} on {describe(self.method.device, self.method.dtype)}"

    def identity(self) -> dict[str, Any]:
        """Fingerprints and settings that together decide the output."""
        own = {"upscaler": fingerprint(self.upscaler.network.state_dict())} if self.upscaler else {}
        return self.method.identity() | own

    def read_content(self, source: Any) -> Picture:
        image = open_image(as_source(source))
        with torch.no_grad():
            pixels = self._pixels(filled(image))
            return Picture(image, pixels, self.method.encode_content(pixels))

    def read_style(self, source: Any) -> Picture:
        pixels = self._pixels(image := filled(trimmed(open_image(as_source(source)))))
        kept = self.upscaler.at_style_size(image) if self.upscaler else to_image(pixels[0])
        with torch.no_grad():
            return Picture(kept, pixels, self.method.encode_style(pixels))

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
        pairs = [_pairs(job, settings) for job in jobs]
        paintings = iter(self.method.paint([pair for own in pairs for pair in own], settings))
        for job, own in zip(jobs, pairs, strict=True):
            yield self._finish(job, [next(paintings) for _ in own], settings)

    @torch.no_grad()
    def _strip(self, job: Job, settings: Settings) -> Image.Image:
        require(not job.masks, "a strip of scales cannot have masks")
        (pair,) = _pairs(self._prepared(job, settings), settings)
        return labelled_grid(self.method.paint_scales(pair, settings), (self.method.size,) * 2)

    def _prepared(self, job: Job, settings: Settings) -> Job:
        """Check the job, and give its styles the content's colours if that is asked for."""
        job.check(settings)
        self._note_oddities(job.seed, settings)
        if not settings.match_colors:
            return job
        styles = []
        for style in job.styles:
            pixels = coral(style.pixels, colours := job.content.pixels).clamp(0, 1)
            styles.append(Picture(style.image, pixels, self.method.encode_style(pixels), colours))
        return dataclasses.replace(job, styles=styles)

    def _finish(self, job: Job, paintings: list[Tensor], settings: Settings) -> Image.Image:
        photograph, share = job.content.image, 0.0
        if settings.native:
            whole, photograph = photograph, to_image(job.content.pixels[0])
            if whole.mode == "RGBA":
                photograph.putalpha(whole.getchannel("A").resize(photograph.size))
        elif upscaler := self.upscaler:
            size, keep = settings.stroke_size, len(job.styles) <= _DESCRIBED_STYLES
            if size not in job.content.described:
                resized = upscaler.at_content_size(filled(photograph), size)
                job.content.described = {size: upscaler.describe(resized)}

            def described(style: Picture) -> list[Tensor]:
                maps = style.described.get(1) or upscaler.describe(style.image, style.colours)
                return style.described.setdefault(1, maps) if keep else maps

            content, strength = job.content.described[size], settings.strength
            paintings = [
                upscaler.redraw(painting, content, map(described, styles), weights, strength)
                for painting, (styles, weights) in zip(paintings, job.mixes(settings), strict=True)
            ]
            share = photograph_share(strength)
        on_cpu = [painting.cpu() for painting in paintings]
        return compose(photograph, on_cpu, job.masks, settings.keep_colors, share)

    def _pixels(self, image: Image.Image) -> Tensor:
        return to_tensor(squash(image, self.method.canvas(*image.size)))[None].to(
            self.method.device
        )

    def _note_oddities(self, seed: int, settings: Settings) -> None:
        method = self.method
        if seed and not method.uses_seed(settings):
            notice(f"nothing is random in {method.label} as it is set, so the seed has no effect")
        for name in () if method.sampled else ("top_k", "top_p", "temperature", "blend_weights"):
            if getattr(settings, name) not in (None, []):
                notice(f"{name} has no effect on {method.label}")
        upscaled = self.upscaler and not settings.native
        require(upscaled or settings.stroke_size == 1, "stroke_size needs the upscaler")
        if method.unusual and not settings.blend_weights:
            notice(f"{method.label} {method.unusual}")


def _pairs(job: Job, settings: Settings) -> list[Pair]:
    return [
        Pair(job.content.encoded, [s.encoded for s in styles], weights, job.seed, job.progress)
        for styles, weights in job.mixes(settings)
    ]
