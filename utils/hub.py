"""Fetching pretrained weights."""

import hashlib
import re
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


def find_weights(source: str) -> Path:
    """The file for a path, a URL, or a model on Hugging Face such as `timm/vgg19.tv_in1k`."""
    if source.startswith(("https://", "http://")):
        return fetch_url(source)
    is_file = Path(source).suffix in (".pth", ".pt", ".bin", ".safetensors", ".tar")
    return Path(source) if is_file or Path(source).exists() else fetch(source, "model.safetensors")


def fetch(repo: str, filename: str, folder: Path | None = None) -> Path:
    """Download a file from Hugging Face, with progress, into `folder` or else the hub's cache.

    A file that is already there is reused, and the final name never holds a partial one.
    """
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repo, filename, local_dir=folder))
    except Exception as error:  # the hub client lets its HTTP library's own errors through
        cause = first_line(error.__cause__ or error)
        raise InputError(f"{filename}: cannot be downloaded from {repo}: {cause}") from error


def fetch_url(url: str) -> Path:
    """Download into PyTorch's cache, once, checking the file's digest where it is known."""
    name, digest = Path(url.rpartition("/")[2]), _known_digest(url)
    # A name such as decoder.pth may mean another file elsewhere, and this cache is shared.
    tag = (digest or hashlib.sha256(url.encode()).hexdigest())[:8]
    name = name if tag in name.stem else name.with_stem(f"{name.stem}-{tag}")
    path = Path(torch.hub.get_dir()) / "checkpoints" / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(url, str(path), digest)
        except (OSError, RuntimeError) as error:
            cause = first_line(error)
            raise InputError(f"{url}: cannot be downloaded ({cause}); save it as {path}") from error
    return path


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
