"""Indexes in the cache. Each indexed file has a folder, whose mtime is its last use.

::

    <home>/v1/indexes/<key>/index-<key>    one for each way in which the file is read
                            copy-<name>    its content, decompressed or decoded, where an index needs that

All are ``sealed`` files, whose facts name the file and its version.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import NamedTuple

from headrace._index.origins import Origin
from headrace._index.sealed import Facts, is_sound, read_facts
from headrace._store.leftovers import remove
from headrace._store.locks import Lock


class IndexEntry(NamedTuple):
    """What the cache holds for one indexed file.

    Attributes:
        source: The file's path or URL, with no secrets; "" if nothing in the folder can be read.
        size: Bytes in all, of which ``copy_size`` are copies.
        last_use: Seconds since the epoch.
    """

    folder: str
    source: str
    size: int
    copy_size: int
    last_use: float

    def is_sound(self) -> bool:
        """Read all of it, and say whether it is as it was written. What is not is rebuilt on its next use."""
        paths = _files(self.folder)
        return bool(paths) and all(
            (facts := read_facts(path)) and is_sound(path, {**facts, "date": None}) for path in paths
        )

    def remove(self) -> None:
        """Remove it, once nobody is building it. Whoever is reading it may get an error, never wrong items."""
        with Lock(self.folder):
            remove(self.folder)


def entries(home: str) -> list[IndexEntry]:
    """Return an entry for each indexed file, the least recently used first."""
    top, found = _top(home), []
    for key in os.listdir(top) if os.path.isdir(top) else ():
        if re.fullmatch("[0-9a-f]{32}", key):
            with suppress(FileNotFoundError, NotADirectoryError):  # it may be removed meanwhile
                found.append(entry_at(os.path.join(top, key)))
    return sorted(found, key=lambda entry: (entry.last_use, entry.folder))


def entry_at(folder: str) -> IndexEntry:
    sizes = {path: os.path.getsize(path) for path in _files(folder)}
    source = next((facts["source"] for path in sizes if (facts := read_facts(path))), "")
    copies = sum(size for path, size in sizes.items() if os.path.basename(path).startswith("copy-"))
    return IndexEntry(folder, source, sum(sizes.values()), copies, os.path.getmtime(folder))


def _top(home: str) -> str:
    return os.path.join(home, "v1", "indexes")


def _files(folder: str) -> list[str]:
    names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    return [os.path.join(folder, name) for name in names if name.startswith(("index-", "copy-"))]


class Folder:
    """The folder of one file. Hold ``Lock(path)`` while writing there."""

    def __init__(self, home: str, origin: Origin) -> None:
        self.path, self._version = os.path.join(_top(home), origin.key), origin.version

    def path_of(self, name: str) -> str:
        return os.path.join(self.path, name)

    def find(self, name: str) -> Facts | None:
        """Return the facts of an index or a copy, if it is sound and of this version of the file."""
        facts = read_facts(path := self.path_of(name))
        return facts if facts and facts["version"] == self._version and is_sound(path, facts) else None

    def note_use(self) -> None:
        with suppress(OSError):  # the cache may be read-only
            os.utime(self.path)

    def drop_outdated(self) -> None:
        for path in _files(self.path):
            if (facts := read_facts(path)) and facts["version"] != self._version:
                remove(path)
