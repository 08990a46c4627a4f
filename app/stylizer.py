"""The public Python interface."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from stylevar.arrays import is_batch, is_list, like
from stylevar.jobs import Job, read_mask
from stylevar.models.checkpoints.sharing import save_folder
from stylevar.models.methods.load import load_method, note_unused_options
from stylevar.models.options import ModelOptions
from stylevar.models.upscaler.upscaler import Upscaler
from stylevar.renderer import Renderer
from stylevar.settings import Settings
from stylevar.utils.config import Precision, from_keywords
from stylevar.utils.device import resolve
from stylevar.utils.errors import require
from stylevar.utils.hub import is_hub_id
from stylevar.utils.model_folder import check_folder

_BATCH_SIZE = 8


@contextmanager
def _apart_from_the_caller() -> Iterator[None]:
    """A picture must not depend on the autocast or inference mode around the call."""
    with ExitStack() as stack, torch.inference_mode(False):
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        yield


class Stylizer(Renderer):
    """Repaints a photograph in the style of one or more reference images."""

    @classmethod
    def from_pretrained(
        cls,
        ckpt: str | os.PathLike[str] | None = None,
        vae_ckpt: str | os.PathLike[str] | None = None,
        device: str | torch.device = "auto",
        dtype: Precision = "auto",
        *,
        method: str = "stylevar",
        revision: str | None = None,
        **options: Any,
    ) -> "Stylizer":
        """Load a model by name, path or hub id; by default `grpo` if downloaded, else `mini`.

        For AdaIN, EFDM and their variants `ckpt` is the decoder. `options` are the other fields
        of `stylevar.models.options.ModelOptions`.
        """
        if revision:
            require(ckpt and is_hub_id(ckpt), f"{ckpt}: is no hub id, so it has no revision")
            ckpt = f"{ckpt}@{revision}"
        options |= {"vae_ckpt": vae_ckpt, "device": str(device), "dtype": dtype}
        note_unused_options([method], checked := from_keywords(ModelOptions, options))
        return cls.load(method, ckpt, checked)

    @classmethod
    @_apart_from_the_caller()
    def load(
        cls,
        method: str,
        ckpt: str | os.PathLike[str] | None,
        options: ModelOptions,
        upscaler_size: int | None = None,
        identified: bool = False,
    ) -> "Stylizer":
        loaded, name = load_method(method, ckpt, options, identified), str(options.upscaler)
        name = loaded.default_upscaler if name == "auto" else name
        return cls(
            loaded, None if name == "none" else Upscaler(name, *resolve(options), upscaler_size)
        )

    def save_pretrained(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write safetensors, a JSON config and a model card, which `from_pretrained` reads.

        An adapter of a bundled, released or hub model is saved alone, and names that base.
        """
        check_folder(path := Path(folder).expanduser(), overwrite)
        sections = self.method.sections() | {"upscaler_name": "mini" if self.upscaler else "none"}
        if self.upscaler and not self.upscaler.is_bundled:
            sections["upscaler"] = self.upscaler.section()
        save_folder(sections, path)

    @_apart_from_the_caller()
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


def _several(sources: Any) -> Sequence[Any]:
    return sources if is_list(sources) else [sources]
