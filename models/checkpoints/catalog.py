"""The checkpoints that have names, and where they live."""

import os
from pathlib import Path

from platformdirs import user_cache_path

import stylevar.ckpt
from stylevar.utils.errors import require

_PACKAGED = Path(stylevar.ckpt.__file__).parent
PROJECT_DIR = _PACKAGED.parent  # the checkout, or the installed package
_AUTHORS = "Senfier-LiqiJing/StyleVAR"

_BUNDLED = {"mini": "grpo.pth", "mini-grpo": "grpo.pth", "mini-sft": "sft.pth"}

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
    in_checkout = (PROJECT_DIR / "pyproject.toml").exists()
    return _PACKAGED if in_checkout else user_cache_path("stylevar")


def released_path(name: str) -> Path:
    return download_dir() / RELEASED[name][1]


def default_checkpoint() -> str:
    """The released GRPO model if it has been downloaded, else the bundled one."""
    return "grpo" if released_path("grpo").exists() else "mini"


def named_models() -> list[Path]:
    """The files of the bundled and the downloaded StyleVAR models."""
    return [*map(locate, ("mini-sft", "mini-grpo")), *map(released_path, ("sft", "grpo"))]


def locate_upscaler(name: str) -> Path:
    return _PACKAGED / "mini" / "upscaler.pth" if name == "mini" else Path(name).expanduser()


def locate_decoder(name: str, rule: str) -> Path:
    """`mini` has two decoders. Histogram matching takes EFDM's, and the other rules AdaIN's."""
    own = "efdm.pth" if rule in ("efdm", "hm") else "adain.pth"
    return _PACKAGED / "mini" / own if name == "mini" else Path(name).expanduser()


def is_bundled(path: Path) -> bool:
    return path.resolve().parent == (_PACKAGED / "mini").resolve()


def locate(ckpt: str | os.PathLike[str]) -> Path:
    """The file that a name, such as `mini` or `sft`, or a path stands for."""
    if isinstance(ckpt, str) and ckpt in _BUNDLED:
        return _PACKAGED / "mini" / _BUNDLED[ckpt]
    if isinstance(ckpt, str) and ckpt in RELEASED:
        path = released_path(ckpt)
        require(path.exists(), f"{path}: not downloaded; run `stylevar download {ckpt}`")
        return path
    return Path(ckpt).expanduser()
