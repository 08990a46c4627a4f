"""The identities of many images, kept in the user's cache so that each file is read only once."""

import io
import os
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from PIL import Image
from platformdirs import user_cache_path
from tqdm import tqdm

from stylevar.utils.decoding import open_image
from stylevar.utils.errors import InputError, notice
from stylevar.utils.files import change_stamp
from stylevar.utils.identity import Identity, glance, identify_bytes
from stylevar.utils.images import flatten

THUMBNAIL_SIDE = 4

_CHUNK = 512
_SETTLED_NS = 2 * 10**9  # a file system's clock may give two writes this close the same time


class Entry(NamedTuple):
    identity: Identity
    thumbnail: str  # grey levels in hex, which saving again keeps; empty if it cannot be decoded


def read_entry(path: Path) -> Entry:
    try:
        data = path.read_bytes()
    except OSError:
        return Entry(Identity(), "")
    thumbnail = ""
    with suppress(InputError):
        grey = flatten(open_image(io.BytesIO(data), path)).convert("L")
        thumbnail = grey.resize((THUMBNAIL_SIDE,) * 2, Image.Resampling.BOX).tobytes().hex()
    return Entry(identify_bytes(data), thumbnail)


def index_images(paths: Iterable[Path]) -> dict[Path, Entry]:
    """Each file's entry. One is read again after any write to it, even if its date is put back."""
    unique, found = list(dict.fromkeys(paths)), dict[Path, Entry]()
    if not unique:
        return found
    with (
        closing(_open_index()) as index,
        ThreadPoolExecutor(os.cpu_count()) as pool,
        tqdm(desc="indexing", total=len(unique), unit="image", delay=2) as bar,
    ):
        for start in range(0, len(unique), _CHUNK):
            found |= _look_up(index, unique[start : start + _CHUNK], pool)
            bar.update(len(found) - bar.n)
    return found


def find_copies(paths: Iterable[Path]) -> list[list[Path]]:
    """The sets of files that have the same bytes or origin. Few files need reading whole."""
    entries = index_images(path for alike in _shared(paths, glance) for path in alike)
    return _shared(entries, lambda path: entries[path].identity.origin or str(path))


def _shared(paths: Iterable[Path], key: Callable[[Path], str]) -> list[list[Path]]:
    groups = defaultdict(list)
    for path in paths:
        groups[key(path)].append(path)
    return [group for group in groups.values() if group[1:]]


def _look_up(
    index: sqlite3.Connection, paths: list[Path], pool: ThreadPoolExecutor
) -> dict[Path, Entry]:
    keys, settled = [os.fsencode(path.absolute()) for path in paths], time.time_ns() - _SETTLED_NS
    query = f"SELECT * FROM images WHERE path IN ({','.join('?' * len(keys))})"
    known = {(key, stamp): entry for key, stamp, entry in index.execute(query, keys)}
    found, unknown = {}, {}
    for path, key in zip(paths, keys, strict=True):
        try:
            stamp = change_stamp(path)
        except OSError:
            found[path] = Entry(Identity(), "")
            continue
        if text := known.get((key, str(tuple(stamp)))):
            *digests, thumbnail = text.split(" ")
            found[path] = Entry(Identity(*digests), thumbnail)
        else:
            unknown[path] = key, stamp
    found |= dict(zip(unknown, pool.map(read_entry, unknown), strict=True))
    rows = [
        (key, str(tuple(stamp)), " ".join([*found[path].identity, found[path].thumbnail]))
        for path, (key, stamp) in unknown.items()
        if found[path].identity.own and stamp.changed < settled
    ]
    with index:
        index.executemany("REPLACE INTO images VALUES (?, ?, ?)", rows)
    return found


def _open_index() -> sqlite3.Connection:
    path = user_cache_path("stylevar") / "images.sqlite"
    table = "CREATE TABLE IF NOT EXISTS images (path BLOB PRIMARY KEY, stamp TEXT, entry TEXT)"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        index = sqlite3.connect(path, timeout=600)
        index.executescript(f"PRAGMA synchronous = OFF; {table}; DELETE FROM images WHERE 0")
    except (OSError, sqlite3.Error) as error:
        notice(f"{path}: cannot be used, so images are read again each time: {error}")
        (index := sqlite3.connect(":memory:")).execute(table)
    return index
