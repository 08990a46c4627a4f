"""Files and models on Hugging Face."""

import difflib
import os
import re
from pathlib import Path

from stylevar.utils.errors import InputError, first_line, require

_PREFIX = "hf://"
_HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*/[\w.-]+)(@(?P<revision>[\w./-]+))?")
_SNAPSHOT = re.compile(r"models--([^/]+?)--([^/]+)/snapshots/([0-9a-f]{40})$")
_USUAL_FOLDERS = ("checkpoints", "ckpt", "data", "models", "output", "outputs", "runs", "weights")
_PUBLISHERS = ("timm", "yuxi-liu-wired")  # of the networks that the settings name by default
WEIGHT_SUFFIXES = (".pth", ".pt", ".bin", ".safetensors", ".tar", ".ckpt")


class DownloadError(InputError):
    """Weights cannot be fetched."""


def is_hub_id(source: str | os.PathLike[str]) -> bool:
    """Whether this is `owner/name[@revision]`. What may be a mistyped path needs `hf://` first."""
    if not isinstance(source, str) or not _HUB_ID.fullmatch(source.removeprefix(_PREFIX)):
        return False
    if source.startswith(_PREFIX):
        return True
    owner, folders = source.partition("/")[0], [path.name for path in Path().glob("*/")]
    alike = difflib.get_close_matches(owner, [*_USUAL_FOLDERS, *folders], cutoff=0.75)
    local = owner in folders if owner in _PUBLISHERS else alike
    return not (local or source.endswith(WEIGHT_SUFFIXES))


def local_path(source: str | os.PathLike[str]) -> Path:
    """For what is no hub id. If it is missing and could be one, the error says so."""
    path = Path(source).expanduser()
    if (
        isinstance(source, str)
        and _HUB_ID.fullmatch(source)
        and not source.endswith(WEIGHT_SUFFIXES)
    ):
        advice = f"for a model on Hugging Face, write {_PREFIX}{source}"
        require(path.exists(), f"{source}: no such file or folder; {advice}")
    return path


def hub_id_of(folder: Path) -> str:
    """The id and commit of a model that lies in the hub's cache, or nothing."""
    found = _SNAPSHOT.search(folder.as_posix())
    return f"{_PREFIX}{found[1]}/{found[2]}@{found[3]}" if found else ""


def repo_and_revision(hub_id: str) -> tuple[str, str | None]:
    repo, _, revision = hub_id.removeprefix(_PREFIX).partition("@")
    return repo, revision or None


def fetch_model(hub_id: str) -> Path:
    """A model's folder in the hub's cache. Only its weights and JSON files are downloaded."""
    from huggingface_hub import snapshot_download

    repo, revision = repo_and_revision(hub_id)
    wanted = ["config.json", "history.json", "model.safetensors"]
    try:
        return Path(snapshot_download(repo, revision=revision, allow_patterns=wanted))
    except Exception as error:  # the hub client lets its HTTP library's own errors through
        raise DownloadError(
            f"{hub_id}: is no file or folder here, and cannot be downloaded from Hugging Face: "
            f"{first_line(error)}"
        ) from error


def fetch(hub_id: str, filename: str, folder: Path | None = None) -> Path:
    """Download a file from Hugging Face, with progress, into `folder` or else the hub's cache.

    A file that is already there is reused, and the final name never holds a partial one.
    """
    from huggingface_hub import hf_hub_download

    repo, revision = repo_and_revision(hub_id)
    try:
        return Path(hf_hub_download(repo, filename, revision=revision, local_dir=folder))
    except Exception as error:  # the hub client lets its HTTP library's own errors through
        cause = first_line(error.__cause__ or error)
        advice = f"save it as {folder / filename}" if folder else "give its path instead"
        raise DownloadError(
            f"{filename}: cannot be downloaded from {repo} ({cause.removesuffix(': None.')}); "
            f"fetch https://huggingface.co/{repo}/resolve/main/{filename} by hand and {advice}"
        ) from error


def cached_file(hub_id: str, filename: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    repo, revision = repo_and_revision(hub_id)
    found = try_to_load_from_cache(repo, filename, revision=revision)
    return Path(found) if isinstance(found, str) else None
