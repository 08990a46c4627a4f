"""A folder in which a command replaces only what it wrote there itself."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from stylevar.utils.errors import require
from stylevar.utils.files import write_text
from stylevar.utils.identity import file_digest


class OutputFolder:
    """Refuses, before any work, a folder whose files of these `patterns` are someone else's.

    A hidden record holds the digest of each file that was written, so an edited one is safe too.
    `unrecorded` says that this command's files are there, from before it kept such a record.
    """

    def __init__(self, path: Path, patterns: Sequence[str], unrecorded: bool = False) -> None:
        self.path, self.patterns, self.record = path, patterns, path / ".written.json"
        require(not path.is_file(), f"{path}: is a file; name a folder")
        if unrecorded and not self.record.exists():
            self._write_record()
        self._check()

    @contextmanager
    def writing(self, afresh: bool = True) -> Iterator[Path]:
        """Record the files that are written inside. `afresh` first deletes the earlier ones."""
        self._check()
        for name in self._digests() if afresh else ():
            (self.path / name).unlink()
        try:
            yield self.path
        finally:
            self._write_record()

    def _check(self) -> None:
        written = json.loads(self.record.read_bytes()) if self.record.exists() else {}
        for name, digest in self._digests().items():
            cause = "was edited" if name in written else "was not written by this command"
            require(
                written.get(name) == digest,
                f"{self.path / name}: {cause}, and would be replaced; move it, or choose another "
                "--out_dir",
            )

    def _write_record(self) -> None:
        write_text(self.record, json.dumps(self._digests()))

    def _digests(self) -> dict[str, str]:
        paths = (path for pattern in self.patterns for path in self.path.glob(pattern))
        return {path.relative_to(self.path).as_posix(): file_digest(path) for path in paths}
