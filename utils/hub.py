"""Fetching pretrained weights."""

import hashlib
import re
from http.client import HTTPException
from pathlib import Path

import torch

from stylevar.utils.errors import InputError, first_line

# PyTorch's own files carry the start of their SHA-256 in their names. These do not.
_DIGESTS = {
    "/pytorch-AdaIN/releases/download/v0.0.0/vgg_normalised.pth": (
        "804ca2835ecf7539f0cd2a7ac3c18ce81e6f8468969ae7117ac0c148d286bb4a"
    ),
    "/pytorch-AdaIN/releases/download/v0.0.0/decoder.pth": (
        "379ca41d59f3a37eed3599bbbc2560c19da5c458870a5ffd3a9dd41aa88f9472"
    ),
}


class DownloadError(InputError):
    """Weights cannot be fetched."""


def find_weights(source: str) -> Path:
    """The file for a path, a URL, or a model on Hugging Face such as `timm/vgg19.tv_in1k`."""
    if source.startswith(("https://", "http://")):
        return fetch_url(source)
    path = Path(source).expanduser()
    # A mistyped path must not be sent to the hub as a model's name.
    is_file = path.suffix in (".pth", ".pt", ".bin", ".safetensors", ".tar", ".ckpt")
    local = is_file or path.exists() or path.parent.exists()
    named = re.fullmatch(r"\w[\w.-]*/[\w.-]+", source)
    return fetch(source, "model.safetensors") if named and not local else path


def fetch(repo: str, filename: str, folder: Path | None = None) -> Path:
    """Download a file from Hugging Face, with progress, into `folder` or else the hub's cache.

    A file that is already there is reused, and the final name never holds a partial one.
    """
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repo, filename, local_dir=folder))
    except Exception as error:  # the hub client lets its HTTP library's own errors through
        cause = first_line(error.__cause__ or error)
        advice = f"save it as {folder / filename}" if folder else "give its path instead"
        raise DownloadError(
            f"{filename}: cannot be downloaded from {repo} ({cause.removesuffix(': None.')}); "
            f"fetch https://huggingface.co/{repo}/resolve/main/{filename} by hand and {advice}"
        ) from error


def fetch_url(url: str) -> Path:
    """Download into PyTorch's cache, once, checking the file's digest where it is known."""
    path, digest = _cache_path(url), _known_digest(url)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(url, str(path), digest)
        except (OSError, RuntimeError, HTTPException) as error:
            cause = first_line(error)
            raise DownloadError(
                f"{url}: cannot be downloaded ({cause}); save it as {path}"
            ) from error
    return path


def _cache_path(url: str) -> Path:
    # A name such as decoder.pth may mean another file elsewhere, and this cache is shared.
    name = Path(url.rpartition("/")[2])
    tag = (_known_digest(url) or hashlib.sha256(url.encode()).hexdigest())[:8]
    name = name if tag in name.stem else name.with_stem(f"{name.stem}-{tag}")
    return Path(torch.hub.get_dir()) / "checkpoints" / name


def is_copy_of(source: str, url: str) -> bool:
    """Whether the weights at `source` are, by their digest, the file published at `url`."""
    digest = _known_digest(url)
    return digest is not None and file_digest(find_weights(source)).startswith(digest)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _known_digest(url: str) -> str | None:
    in_name = re.search(r"-([0-9a-f]{8,})\.\w+$", url)
    listed = (digest for ending, digest in _DIGESTS.items() if url.endswith(ending))
    return in_name[1] if in_name else next(listed, None)
