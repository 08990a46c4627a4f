"""Stylizing every pair of a content folder and a style folder."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from stylevar.jobs import Job, Picture, check_masks, read_mask
from stylevar.settings import Settings, StylizeConfig
from stylevar.stylizer import Stylizer
from stylevar.utils.errors import InputError, naming, require
from stylevar.utils.identity import digest, file_digest, identify
from stylevar.utils.images import save_image
from stylevar.utils.listing import find_images, pair_name
from stylevar.utils.results import Mark, read_mark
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
        self.origins: dict[Path, str] = {}
        self.claimed: dict[Path, Mark | None] = {}
        self.written = self.skipped = 0

    def run(self) -> None:
        config = self.config
        stylizer = Stylizer.load(config.method, config.ckpt, config, identified=True)
        print(f"Painting with {stylizer.summary(config)}")
        total = len(self.contents) * len(self.styles) * config.samples
        batch: dict[Path, tuple[Job, Mark]] = {}
        with tqdm(total=total, unit="image", desc=stylizer.method.label) as bar:
            for path, job, mark in self._pending(stylizer, bar):
                batch[path] = job, mark
                pixels = sum(math.prod(job.content.image.size) for job, _ in batch.values())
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

    def _pending(self, stylizer: Stylizer, bar: tqdm) -> Iterator[tuple[Path, Job, Mark]]:
        """The jobs still to do. An image is read only if one of them needs it."""
        config = self.config
        named = {field.name: getattr(config, field.name) for field in dataclasses.fields(Settings)}
        # The usual stroke size is left out, so that folders from before that setting are continued.
        settings = [value for name, value in named.items() if (name, value) != ("stroke_size", 1)]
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
                        path, mark = self._name(content, styles, derive_seed(recipe, seed), seed)
                        if not self._is_done(path, mark):
                            picture = self._once(contents, content, read_content)
                            read = [self._once(encoded, s, stylizer.read_style) for s in styles]
                            yield path, Job(picture, read, seed, self.masks), mark
                            continue
                        self.skipped += 1
                    bar.update()

    def _name(self, content: Path, styles: list[Path], recipe: int, seed: int) -> tuple[Path, Mark]:
        roots = [self.config.content, *self.config.style]
        paths = [content, *styles]
        places = [path.relative_to(root) for path, root in zip(paths, roots, strict=True)]
        digests = [self._once(self.digests, path, file_digest) for path in paths]
        sample = f"-{seed}" if self.config.samples > 1 else ""
        tag = f"{derive_seed(recipe, places, digests):016x}"[-10:]
        origins = [self._once(self.origins, path, lambda p: identify(p).origin) for path in paths]
        name = pair_name(content, styles[0]) + sample + f"-{tag}" * (not self.config.plain_names)
        folder = places[0].parent if self.config.plain_names else ""
        mark = Mark(origins[0], digest(origins[1:]), tag)
        return self.out / folder / f"{name}.{self.config.format}", mark

    def _is_done(self, path: Path, mark: Mark) -> bool:
        """A digest in its name vouches for a file. A plain name may be another picture's."""
        if self.config.plain_names:
            owner = self.claimed.setdefault(path, read_mark(path) if path.exists() else mark)
            if owner != mark:
                self.failures[path] = f"{path}: is another picture's name; leave out --plain_names"
                raise InputError(self.failures[path])
        return path.exists()

    def _once(self, done: dict[Path, T], path: Path, read: Callable[[Path], T]) -> T:
        """`read(path)`, remembered in `done`, or its failure, remembered for the final report."""
        if path not in done and path not in self.failures:
            try:
                done[path] = read(path)
            except (InputError, OSError) as error:
                self.failures[path] = str(error)
        require(path not in self.failures, self.failures.get(path, ""))
        return done[path]

    def _write(self, stylizer: Stylizer, batch: dict[Path, tuple[Job, Mark]], bar: tqdm) -> None:
        config = self.config
        jobs = [job for job, _ in batch.values()]
        images = stylizer.render(jobs, config, config.batch_size, config.strip)
        for (path, (_, mark)), image in zip(batch.items(), images, strict=True):
            save_image(image, path, str(mark))
            self.written += 1
            bar.update()
        batch.clear()
