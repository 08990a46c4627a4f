"""Finding the weights of pretrained networks, and downloading them once."""

import hashlib
import re
from contextvars import ContextVar
from http.client import HTTPException
from pathlib import Path

import torch

from stylevar.utils.errors import first_line
from stylevar.utils.hub import DownloadError, cached_file, fetch, hub_id_of, is_hub_id, local_path
from stylevar.utils.identity import file_digest

_HUB_FILE = "model.safetensors"
# PyTorch's own files carry the start of their SHA-256 in their names. These do not.
_DIGESTS = {
    "/pytorch-AdaIN/releases/download/v0.0.0/vgg_normalised.pth": (
        "804ca2835ecf7539f0cd2a7ac3c18ce81e6f8468969ae7117ac0c148d286bb4a"
    ),
    "/pytorch-AdaIN/releases/download/v0.0.0/decoder.pth": (
        "379ca41d59f3a37eed3599bbbc2560c19da5c458870a5ffd3a9dd41aa88f9472"
    ),
}


class NotDownloaded(Exception):
    """Raised with its source, in place of a download, where `MAY_DOWNLOAD` is false."""


MAY_DOWNLOAD = ContextVar("may_download", default=True)


def find_weights(source: str) -> Path:
    """The file for a path, a URL, or a model on Hugging Face such as `timm/vgg19.tv_in1k`."""
    is_url = source.startswith(("https://", "http://"))
    if not (is_url or is_hub_id(source)):
        return local_path(source)
    if MAY_DOWNLOAD.get():
        return fetch_url(source) if is_url else fetch(source, _HUB_FILE)
    path = _cache_path(source) if is_url else cached_file(source, _HUB_FILE)
    if not (path and path.exists()):
        raise NotDownloaded(source)
    return path


def network_name(source: str) -> str:
    """What to call the network in a file, at a URL or on the hub, in a table."""
    path = Path(source)
    if path.name not in (_HUB_FILE, "pytorch_model.bin"):
        return path.name
    return Path(hub_id_of(path.parent).partition("@")[0] or path.resolve().parent).name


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


def _known_digest(url: str) -> str | None:
    in_name = re.search(r"-([0-9a-f]{8,})\.\w+$", url)
    listed = (digest for ending, digest in _DIGESTS.items() if url.endswith(ending))
    return in_name[1] if in_name else next(listed, None)
