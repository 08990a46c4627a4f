"""The checkpoints that have names, and where they live."""

import os
from pathlib import Path

from platformdirs import user_cache_path

import stylevar.ckpt
from stylevar.utils.errors import require
from stylevar.utils.hub import fetch_model, hub_id_of, is_hub_id, local_path

_PACKAGED = Path(stylevar.ckpt.__file__).parent
_IN_CHECKOUT = (_PACKAGED.parent / "pyproject.toml").exists()
_AUTHORS = "Senfier-LiqiJing/StyleVAR"

EXAMPLES = _PACKAGED.parent / ("data/examples" if _IN_CHECKOUT else "examples")
BUNDLED = {
    "mini-sft": "mini/sft.pth",
    "mini-grpo": "mini/grpo.pth",
    "mini": "mini/grpo.pth",
    "replica-sft": "replica/sft.pth",
    "replica": "replica/sft.pth",
}
# name: (repository on Hugging Face, file)
RELEASED = {
    "vae": (_AUTHORS, "vae_ch160v4096z32.pth"),
    "sft": (_AUTHORS, "StyleVAR_SFT.pth"),
    "grpo": (_AUTHORS, "StyleVAR-GRPO.pth"),
    "var": ("FoundationVision/var", "var_d20.pth"),
}


def download_dir() -> Path:
    """`$STYLEVAR_CKPT_DIR`, else `ckpt/` in a checkout, else the user's cache."""
    if chosen := os.environ.get("STYLEVAR_CKPT_DIR"):
        return Path(chosen)
    return _PACKAGED if _IN_CHECKOUT else user_cache_path("stylevar")


def released_path(name: str) -> Path:
    """Among the downloads, or else in a `ckpt/` of the working directory that has the file."""
    downloaded, here = (folder / RELEASED[name][1] for folder in (download_dir(), Path("ckpt")))
    chosen = "STYLEVAR_CKPT_DIR" in os.environ
    return here if here.exists() and not (chosen or downloaded.exists()) else downloaded


def default_checkpoint() -> str:
    """The released GRPO model if it has been downloaded, else the bundled one."""
    return "grpo" if released_path("grpo").exists() else "mini"


def named_models() -> dict[str, Path]:
    """The files of the bundled and the released StyleVAR models, downloaded or not."""
    bundled = {name: _PACKAGED / file for name, file in BUNDLED.items()}
    return bundled | {name: released_path(name) for name in ("sft", "grpo")}


def bundled_files() -> list[Path]:
    return sorted(_PACKAGED.glob("mini/*.pth")) + sorted(_PACKAGED.glob("replica/*.pth"))


def is_bundled(path: Path) -> bool:
    return path.resolve() in map(Path.resolve, bundled_files())


def public_name(path: Path) -> str:
    """The name or hub id by which anyone can get this model, or nothing."""
    named = (name for name, own in named_models().items() if own.resolve() == path.resolve())
    return next(named, "") or hub_id_of(path)


def locate(ckpt: str | os.PathLike[str]) -> Path:
    """The file or folder that a name, such as `mini` or `sft`, a path or a hub id stands for."""
    if isinstance(ckpt, str) and ckpt in BUNDLED:
        return _PACKAGED / BUNDLED[ckpt]
    if isinstance(ckpt, str) and ckpt in RELEASED:
        path = released_path(ckpt)
        require(path.exists(), f"{path}: not downloaded; run `stylevar download {ckpt}`")
        return path
    return _elsewhere(ckpt)


def locate_upscaler(name: str) -> Path:
    return _PACKAGED / "mini" / "upscaler.pth" if name == "mini" else _elsewhere(name)


def locate_decoder(name: str, rule: str) -> Path:
    """`mini` has two decoders. Histogram matching takes EFDM's, and the other rules AdaIN's."""
    own = "efdm.pth" if rule in ("efdm", "hm") else "adain.pth"
    return _PACKAGED / "mini" / own if name == "mini" else _elsewhere(name)


def _elsewhere(source: str | os.PathLike[str]) -> Path:
    return fetch_model(str(source)) if is_hub_id(source) else local_path(source)
