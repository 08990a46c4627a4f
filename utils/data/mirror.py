"""Keeping a usable copy of a download up to date, with the same layout, names and split."""

import hashlib
import io
import json
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Literal

from tqdm import tqdm

from stylevar.utils.data import archives
from stylevar.utils.decoding import open_image
from stylevar.utils.errors import InputError, first_line, require
from stylevar.utils.files import atomic_write, change_stamp, write_text
from stylevar.utils.identity import identify, identify_bytes
from stylevar.utils.images import squash
from stylevar.utils.listing import IMAGE_SUFFIXES, NESTED_COPY, find_files

Removed = Literal["refuse", "keep", "delete"]
Member = tuple[Path, Callable[[], bytes]]

_WANTED = IMAGE_SUFFIXES | {".json", ".txt"}
_FINISHED = ""  # in place of a file's name, it holds the stamp of a source that was copied whole


class Ledger:
    """For each source, an archive or a loose file, the digest of every file that came from it.

    It is a journal of JSON lines, so a run that is killed loses nothing.
    """

    def __init__(self, path: Path) -> None:
        self.sources: dict[str, dict[str, str]] = defaultdict(dict)
        self.owners: dict[str, set[str]] = defaultdict(set)
        lines = path.read_text("ascii").splitlines(keepends=True) if path.exists() else []
        for line in lines:
            if line.endswith("\n"):
                self._apply(*json.loads(line))
        entries = ([s, *entry] for s, files in self.sources.items() for entry in files.items())
        write_text(path, "".join(json.dumps(entry) + "\n" for entry in entries))
        self.file = path.open("a", buffering=1, encoding="ascii")

    def record(self, source: str, place: str, value: str | None) -> None:
        self._apply(source, place, value)
        self.file.write(json.dumps([source, place, value]) + "\n")

    def _apply(self, source: str, place: str, value: str | None) -> None:
        if value is None:
            self.sources[source].pop(place, None)
            self.owners[place].discard(source)
        else:
            self.sources[source][place] = value
            self.owners[place].add(source)

    def close(self) -> None:
        self.file.close()


class Mirror:
    def __init__(self, root: Path, out: Path, size: int | None, pool: ThreadPoolExecutor) -> None:
        self.root, self.out, self.size, self.pool = root, out, size, pool
        self.records, self.problems = out / ".prepared", list[str]()
        self.writing: deque[tuple[Future[None], list[tuple[str, str, str]]]] = deque()

    def update(self, removed: Removed) -> list[str]:
        """Bring the copy up to date, and return what was wrong with any archives."""
        moved = self._claim_folder()
        paths = find_files(self.root)
        groups = archives.group_parts(list(filter(archives.is_archive, paths)))
        groups += [[path] for path in paths if path.suffix.lower() in _WANTED]
        sources = {parts[0].relative_to(self.root).as_posix(): parts for parts in groups}
        with closing(Ledger(self.records / "ledger.jsonl")) as self.ledger:
            if moved:
                self._require_same_download(sources)
            write_text(self.records / "source", str(self.root.resolve()))
            self._drop_removed(sources, removed)
            try:
                for name, parts in tqdm(sources.items(), desc="copying", unit="file", delay=1):
                    self._update_source(name, parts)
            finally:
                self._finish_writing(0)
        return self.problems

    def _claim_folder(self) -> bool:
        """Check that `out` is this copy's, and say whether it was made from another folder."""
        root, out = self.root.resolve(), self.out.resolve()
        require(not root.is_relative_to(out), f"{self.out}: holds --data; name another --out_dir")
        size, source = self.records / "size", self.records / "source"
        if size.exists():
            before = size.read_text()
            require(before == str(self.size), f"{self.out}: was prepared with --size {before}")
        else:
            foreign = self.out.is_dir() and find_files(self.out, _WANTED)
            require(
                not foreign, f"{self.out}: holds other images or records; name another --out_dir"
            )
            write_text(size, str(self.size))
        if out.is_relative_to(root):
            write_text(self.out / NESTED_COPY, "")
        return source.exists() and source.read_text("utf-8") != str(root)

    def _require_same_download(self, sources: dict[str, list[Path]]) -> None:
        """A download may move or grow, but another one must not replace this copy's files."""
        for name, parts in sources.items():
            stamp = self.ledger.sources[name].get(_FINISHED, "")
            same = not stamp or stamp.split()[0] in _identities(parts)
            require(same, f"{self.out}: holds another data set's {name}; name another --out_dir")

    def _drop_removed(self, sources: dict[str, list[Path]], removed: Removed) -> None:
        gone = [
            name for name, files in self.ledger.sources.items() if files and name not in sources
        ]
        require(
            not gone or removed != "refuse",
            f"{self.out}: holds copies of {len(gone)} files that {self.root} no longer has, "
            f"such as {''.join(gone[:1])}; add --removed delete or --removed keep",
        )
        for name in gone if removed == "delete" else ():
            self._drop(name, list(self.ledger.sources[name]))

    def _drop(self, source: str, places: Iterable[str]) -> None:
        for place in places:
            if place != _FINISHED and self.ledger.owners[place] == {source}:
                (self.out / place).unlink(missing_ok=True)
            self.ledger.record(source, place, None)

    def _update_source(self, name: str, parts: list[Path]) -> None:
        stamp, known = _stamp(parts), self.ledger.sources[name]
        if known.get(_FINISHED) == stamp and all((self.out / place).exists() for place in known):
            return
        if not archives.is_archive(parts[0]):
            self._copy(name, [(Path(name), parts[0].read_bytes)], stamp)
            return
        # An archive without a top folder gets one of its own name.
        own = Path(Path(name).name.partition(".")[0])
        members = (
            (Path(name).parent / (path if len(path.parts) > 1 else own / path), read)
            for path, read in archives.members(parts)
        )
        try:
            self._copy(name, tqdm(members, desc=parts[0].name, unit="file", delay=1), stamp)
        except archives.DAMAGED as error:
            self.problems.append(f"{parts[0]}: truncated or damaged: {first_line(error)}")
        self._finish_writing(0)

    def _copy(self, source: str, members: Iterable[Member], stamp: str) -> None:
        known, found = self.ledger.sources[source], dict[str, str]()
        for path, read in members:
            if path.suffix.lower() not in _WANTED:
                continue
            place, data = path.as_posix(), read()
            digest = hashlib.sha256(data).hexdigest()[:16]
            others = {
                o: self.ledger.sources[o][place] for o in self.ledger.owners[place] - {source}
            }
            for other, theirs in (others | {source: found.setdefault(place, digest)}).items():
                require(theirs == digest, f"{other} and {source} hold different files as {place}")
            if known.get(place) != digest or not (self.out / place).exists():
                future = self.pool.submit(self._write, self.out / place, data)
                self.writing.append((future, [(source, place, digest)]))
                self._finish_writing(64)  # bounds the bytes held in memory
        self._drop(source, known.keys() - found.keys())
        if self.writing:  # a source counts as finished only once its last file is on disk
            self.writing[-1][1].append((source, _FINISHED, stamp))
        else:
            self.ledger.record(source, _FINISHED, stamp)

    def _finish_writing(self, keep: int) -> None:
        while len(self.writing) > keep:
            future, entries = self.writing.popleft()
            future.result()
            for entry in entries:
                self.ledger.record(*entry)

    def _write(self, path: Path, data: bytes) -> None:
        if self.size and path.suffix.lower() in IMAGE_SUFFIXES:
            # Lossless, under the old name: names link the items, and images are read by content.
            # An unreadable image is copied as it is, for the check to name.
            with suppress(InputError):
                image, buffer = squash(open_image(io.BytesIO(data)), self.size), io.BytesIO()
                text = identify_bytes(data).as_origin()
                image.save(buffer, "PNG", compress_level=1, pnginfo=text)
                data = buffer.getvalue()
        with atomic_write(path) as file:
            file.write(data)


def _stamp(parts: list[Path]) -> str:
    """A word that a moved file keeps, and then one that any write changes."""
    return f"{_identities(parts)[0]} {max(change_stamp(part).changed for part in parts)}"


def _identities(parts: list[Path]) -> list[str]:
    """The word by which a source is known, and then any by which an older ledger knows it."""
    if archives.is_archive(parts[0]):
        return [archives.identity(parts)]
    identity = identify(parts[0])
    return [identity.own, identity.ends]
