"""Indexes in the cache. Each indexed file has a folder, whose mtime is its last use.

::

    <home>/v1/indexes/<key>/index-<key>    one for each way in which the file is read
                            copy-<name>    its content, decompressed or decoded, where an index needs that

All have the format of ``index_file``. Their facts name the file and its version, and if it has no tag or
date, include a digest of all its bytes, as ``sample``.
"""

from __future__ import annotations

import os
from contextlib import suppress
from functools import partial

from headrace._cache.copies.copy_source import CopySource
from headrace._cache.copies.lru import keys_in
from headrace._cache.fs.locks import clear_claim
from headrace._cache.fs.temporary_files import remove
from headrace._cache.inventory import CacheEntry, remove_unless_locked, temporary_entries
from headrace._cache.layout import place
from headrace._index.index_file import Facts, is_sound, read_facts
from headrace._index.origins import Origin
from headrace._io.archives.split import Joined


def entries(home: str) -> list[CacheEntry]:
    """Return an entry for each indexed file, named by its path or URL, and for dead writers' temporary files."""
    found = []
    for key in sorted(keys_in(place(home, "indexes", ""))):
        with suppress(FileNotFoundError, NotADirectoryError):  # it may be removed meanwhile
            found += [entry_at(folder := place(home, "indexes", key)), *temporary_entries("indexes", folder)]
    return found


def entry_at(folder: str) -> CacheEntry:
    """Return the cache entry for a folder of indexes. Removing it can fail a reader, but never mislead one."""
    paths = _files(folder)
    name = next((facts["source"] for path in paths if (facts := read_facts(path))), os.path.basename(folder))
    size, used = sum(map(os.path.getsize, paths)), os.path.getmtime(folder)
    return CacheEntry(
        "indexes", name, folder, size, used, partial(_fault, folder), partial(remove_unless_locked, folder)
    )


def _fault(folder: str) -> str | None:
    for path in _files(folder):
        if not ((facts := read_facts(path)) and is_sound(path, {**facts, "date": None})):
            return f"{os.path.basename(path)} is truncated, has the wrong checksum, or is of another release"
    return None


def _files(folder: str) -> list[str]:
    names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    return [os.path.join(folder, name) for name in names if name.startswith(("index-", "copy-"))]


class IndexFolder:
    """The folder of one file. Hold ``Lock(path)`` while writing there."""

    def __init__(self, home: str, origin: Origin) -> None:
        self.path, self._origin = place(home, "indexes", origin.key), origin

    def path_of(self, name: str) -> str:
        return os.path.join(self.path, name)

    def find(self, name: str) -> Facts | None:
        """Return the facts of an index or a copy, if it is sound and of this version of the file."""
        facts = read_facts(path := self.path_of(name))
        return facts if facts and self._is_current(facts) and is_sound(path, facts) else None

    def _is_current(self, facts: Facts) -> bool:
        if facts["version"] != self._origin.version:
            return False
        if (
            "sample" not in facts
            and isinstance(root := self._origin.root, (CopySource, Joined))
            and root.remote
        ):
            return True  # to look for a version would begin a download
        return facts.get("sample") == self._origin.sample()

    def note_use(self) -> None:
        clear_claim(self.path)
        with suppress(OSError):  # the cache may be read-only
            os.utime(self.path)

    def drop_outdated(self) -> None:
        for path in _files(self.path):
            if (facts := read_facts(path)) and not self._is_current(facts):
                remove(path)
