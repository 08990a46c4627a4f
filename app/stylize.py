"""`stylevar stylize`: two files, or every pair of two folders."""

from pathlib import Path

from stylevar.settings import StylizeConfig
from stylevar.utils.config import parse_config
from stylevar.utils.errors import require
from stylevar.utils.files import check_output


def main(argv: list[str]) -> None:
    config = parse_config(StylizeConfig, argv, "stylevar stylize")
    inputs = [Path(name) for name in (config.content, *config.style, *config.mask)]
    for path in inputs:
        require(path.exists(), f"{path}: no such file or folder")

    # Imported only now, so that `--help` and a mistyped name do not wait for PyTorch.
    from stylevar.folders import FolderRun
    from stylevar.models.methods.load import note_unused_options

    note_unused_options([config.method], config)
    if any(path.is_dir() for path in inputs):
        FolderRun(config).run()
    else:
        _stylize_files(config, inputs)


def _stylize_files(config: StylizeConfig, inputs: list[Path]) -> None:
    from stylevar.jobs import Job, read_mask
    from stylevar.stylizer import Stylizer
    from stylevar.utils.identity import digest, identify
    from stylevar.utils.images import output_format, save_image
    from stylevar.utils.results import Mark, read_mark

    out = Path(config.out)
    check_output(out, inputs)
    markable = output_format(out) in ("PNG", "JPEG")
    for_folders = config.plain_names or config.format != StylizeConfig.format
    require(not for_folders, "--format and --plain_names are for folders; --out names this file")
    numbered = [out.with_stem(f"{out.stem}-{seed}") for seed in config.seeds]
    outs = numbered if config.samples > 1 else [out]
    for path in outs:
        check_output(path, inputs)
        ours = path == out or not path.exists() or (markable and read_mark(path))
        require(ours, f"{path}: exists, and is not known to be a sample; name another --out")
    content_origin, *origins = (identify(Path(p)).origin for p in (config.content, *config.style))
    mark = str(Mark(content_origin, digest(origins), "single"))
    if config.upscaler == "auto" and (config.native or config.strip):
        config.upscaler = "none"  # which saves loading it
    stylizer = Stylizer.load(config.method, config.ckpt, config)
    styles, masks = list(map(stylizer.read_style, config.style)), list(map(read_mask, config.mask))
    content = stylizer.read_content(config.content)
    jobs = [Job(content, styles, seed, masks) for seed in config.seeds]
    images = stylizer.render(jobs, config, config.batch_size, config.strip)
    for path, image in zip(outs, images, strict=True):
        save_image(image, path, mark)
        print(f"Wrote {path} with {stylizer.summary(config)}")
