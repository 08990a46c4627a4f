"""Stylizing every pair of a content folder and a style folder."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from stylevar.settings import Settings, StylizeConfig
from stylevar.stylizer import Job, Picture, Stylizer, check_masks, read_mask
from stylevar.utils.errors import InputError, naming, require
from stylevar.utils.hub import file_digest
from stylevar.utils.images import save_image
from stylevar.utils.listing import find_images, pair_name
from stylevar.utils.seeds import derive_seed

T = TypeVar("T")

_STYLES_HELD = 32  # encoded, on the device
_PIXELS_HELD = 50_000_000  # of the photographs that wait in one batch


class FolderRun:
    """Writes `<content>__<style>-<digest>.png` for each pair and seed.

    The digest covers both inputs' paths and bytes, the model and the settings. So names do not
    collide, and a file that exists is finished and is what this run would make.
    """

    def __init__(self, config: StylizeConfig) -> None:
        self.config, self.out = config, Path(config.out)
        require(not self.out.is_file(), f"{self.out}: is a file; folders need a folder as --out")
        self.contents = self._list(Path(config.content))
        if len(config.style) == 1:
            self.styles = [[style] for style in self._list(Path(config.style[0]))]
        else:
            mixed = [Path(name) for name in config.style]
            require(not any(map(Path.is_dir, mixed)), "give one folder of styles, or files to mix")
            self.styles = [mixed]
        self.masks = [read_mask(name) for name in config.mask]
        self.failures: dict[Path, str] = {}
        self.digests: dict[Path, str] = {}
        self.written = self.skipped = 0

    def run(self) -> None:
        config = self.config
        stylizer = Stylizer.load(config.method, config.ckpt, config)
        print(f"Painting with {stylizer.summary(config)}")
        total = len(self.contents) * len(self.styles) * config.samples
        batch: dict[Path, Job] = {}
        with tqdm(total=total, unit="image", desc=stylizer.method.label) as bar:
            for path, job in self._pending(stylizer, bar):
                batch[path] = job
                pixels = sum(math.prod(job.content.image.size) for job in batch.values())
                if len(batch) == config.batch_size or pixels > _PIXELS_HELD:
                    self._write(stylizer, batch, bar)
            self._write(stylizer, batch, bar)
        print(f"Wrote {self.written} images to {self.out}; {self.skipped} were already there")
        require(not self.failures, "skipped " + "; ".join(self.failures.values()))

    def _list(self, source: Path) -> list[Path]:
        if not source.is_dir():
            return [source]
        holds_inputs = source.resolve() == self.out.resolve()
        require(not holds_inputs, f"{self.out}: holds the inputs; name another --out")
        out = self.out.resolve()
        nested = out.is_relative_to(source.resolve())
        paths = [p for p in find_images(source) if not (nested and p.resolve().is_relative_to(out))]
        require(paths, f"{source}: holds no images")
        return paths

    def _pending(self, stylizer: Stylizer, bar: tqdm) -> Iterator[tuple[Path, Job]]:
        """The jobs still to do. An image is read only if one of them needs it."""
        config = self.config
        settings = [getattr(config, field.name) for field in dataclasses.fields(Settings)]
        masks = [file_digest(Path(name)) for name in config.mask]
        recipe = derive_seed(stylizer.identity(), settings, masks, config.strip)

        def read_content(path: Path) -> Picture:
            picture = stylizer.read_content(path)
            with naming(path):
                check_masks(picture.image, self.masks)
            return picture

        for start in range(0, len(self.styles), _STYLES_HELD):
            held, encoded = self.styles[start : start + _STYLES_HELD], dict[Path, Picture]()
            for content in self.contents:
                contents: dict[Path, Picture] = {}
                for styles, seed in itertools.product(held, config.seeds):
                    with suppress(InputError):  # `_once` has recorded it
                        path = self._name(content, styles, derive_seed(recipe, seed), seed)
                        if not path.exists():
                            picture = self._once(contents, content, read_content)
                            read = [self._once(encoded, s, stylizer.read_style) for s in styles]
                            yield path, Job(picture, read, seed, self.masks)
                            continue
                        self.skipped += 1
                    bar.update()

    def _name(self, content: Path, styles: list[Path], recipe: int, seed: int) -> Path:
        roots = [self.config.content, *self.config.style]
        paths = [content, *styles]
        places = [path.relative_to(root) for path, root in zip(paths, roots, strict=True)]
        digests = [self._once(self.digests, path, file_digest) for path in paths]
        sample = f"-{seed}" if self.config.samples > 1 else ""
        digest = f"{derive_seed(recipe, places, digests):016x}"[-10:]
        return self.out / f"{pair_name(content, styles[0])}{sample}-{digest}.png"

    def _once(self, done: dict[Path, T], path: Path, read: Callable[[Path], T]) -> T:
        """`read(path)`, remembered in `done`, or its failure, remembered for the final report."""
        if path not in done and path not in self.failures:
            try:
                done[path] = read(path)
            except (InputError, OSError) as error:
                self.failures[path] = str(error)
        require(path not in self.failures, self.failures.get(path, ""))
        return done[path]

    def _write(self, stylizer: Stylizer, batch: dict[Path, Job], bar: tqdm) -> None:
        config = self.config
        images = stylizer.render(list(batch.values()), config, config.batch_size, config.strip)
        for path, image in zip(batch, images, strict=True):
            save_image(image, path)
            self.written += 1
            bar.update()
        batch.clear()
