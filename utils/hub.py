"""Fetching files from Hugging Face."""

from pathlib import Path

from stylevar.utils.errors import InputError, first_line


def fetch(repo: str, filename: str, folder: Path | None = None) -> Path:
    """Download a file, with progress, into `folder` or else the hub's cache.

    A file that is already there is reused, and the final name never holds a partial one.
    """
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repo, filename, local_dir=folder))
    except Exception as error:  # the hub client lets its HTTP library's own errors through
        cause = first_line(error.__cause__ or error)
        raise InputError(f"{filename}: cannot be downloaded from {repo}: {cause}") from error
