"""Finding the index of each file, and building those that are missing: in parallel, and once."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from threading import Event
from typing import Any, TypeVar

from headrace._cache.downloads.progress import progress
from headrace._cache.fs.locks import Lock, LockTimeoutError
from headrace._cache.layout import make_key
from headrace._core.concurrency.thread_pool import ThreadPool
from headrace._core.settings import Limits
from headrace._index.folders import IndexFolder
from headrace._index.formats.base import Format, Part, StoredIndex
from headrace._index.index_file import Facts, IndexFile
from headrace._index.origins import Origin, codecs_over
from headrace._index.writer import IndexWriter
from headrace._io.placeholders import HEAD, refuse_placeholder
from headrace._io.streams.local import wait_out_the_tick

T = TypeVar("T")
_LOCAL_THREADS, _REMOTE_THREADS = 8, 16
_PATIENCE_SECONDS = 0.2


class _Stopped(Exception):
    """Ends the work on one file because another has failed, or the user has interrupted."""


class Builder:
    """Finds or builds the indexes of files that have one format."""

    def __init__(self, kind: Format, home: str, limits: Limits) -> None:
        self._kind, self._home, self._limits = kind, home, limits
        self._stop = Event()

    def found(self, origins: Sequence[Origin]) -> list[Part | None]:
        """Return the part of each file whose index is ready. Nothing is written."""

        def find(origin: Origin) -> Part | None:
            origin.identify(self._home)
            if origin.watches and origin.size:  # an earlier release indexed a pointer's lines as records
                refuse_placeholder(origin.name, origin.root.read_at(0, HEAD))
                origin.root.release()
            return self._find(origin)

        return self._each(find, origins, _REMOTE_THREADS if _any_remote(origins) else 1)

    def parts(self, origins: Sequence[Origin]) -> list[Part]:
        """Return the part of each file, building the indexes that are missing."""
        parts = dict(zip(origins, self.found(origins), strict=True))
        threads = _REMOTE_THREADS if _any_remote(origins) else min(_LOCAL_THREADS, os.cpu_count() or 1)
        if cold := [origin for origin in origins if parts[origin] is None]:
            with progress("Indexing", 0, sum(origin.size for origin in cold)) as advance:
                # What another process is building is left for later, so that they share the work.
                patience = 0.0
                while cold:
                    made = self._each(lambda each: self._claim(each, patience, advance), cold, threads)  # noqa: B023
                    parts.update(zip(cold, made, strict=True))
                    cold, patience = [origin for origin in cold if parts[origin] is None], _PATIENCE_SECONDS
        for origin in origins:
            IndexFolder(self._home, origin).note_use()
        return [part for origin in origins if (part := parts[origin])]

    def _name(self, origin: Origin) -> str:
        return "index-" + make_key(self._kind.options(), codecs_over(origin.source), origin.text)

    def _find(self, origin: Origin) -> Part | None:
        folder, name = IndexFolder(self._home, origin), self._name(origin)
        if (facts := folder.find(name)) is None:
            return None
        if (copy := facts["copy"]) and (folder.find(copy["name"]) or {}).get("crc") != copy["crc"]:
            return None
        part = self._kind.open(StoredIndex(origin, folder, name, facts))
        return None if part.is_outdated() else part

    def _claim(self, origin: Origin, patience: float, advance: Callable[[int], object]) -> Part | None:
        """Return the file's part, building its index if need be; or None while another holds its lock."""
        folder, done = IndexFolder(self._home, origin), 0

        def reached(offset: int) -> None:
            nonlocal done
            if self._stop.is_set():
                raise _Stopped
            if offset > done:
                advance(offset - done)
                done = offset

        with suppress(LockTimeoutError), Lock(folder.path, patience):
            if (part := self._find(origin)) is None:
                name = self._name(origin)
                facts = self._build(origin, folder, name, reached)
                part = self._kind.open(StoredIndex(origin, folder, name, facts))
            reached(origin.size)
            return part
        return None

    def _build(self, origin: Origin, folder: IndexFolder, name: str, reached: Callable[[int], None]) -> Facts:
        for watch in origin.watches:
            wait_out_the_tick(watch.mtime)
        folder.drop_outdated()
        try:
            with IndexFile(folder.path_of(name)) as index:
                writer = IndexWriter(origin, folder, index, self._limits, reached)
                facts = {
                    **self._kind.build(writer),
                    "stamp": origin.root.stamp(),
                    "length": origin.size,
                    "copy": None,
                }
                if writer.copy is not None:
                    file, about = writer.copy
                    facts["copy"] = {"name": file, "size": about["size"], "crc": about["crc"]}
                return writer.finish(index, facts)
        except BaseException:
            with suppress(OSError):
                os.rmdir(folder.path)  # only if it is empty
            raise
        finally:
            origin.source.release()

    def _each(self, work: Callable[[Origin], T], origins: Sequence[Origin], threads: int) -> list[T]:
        """Return ``work(origin)`` for each. An error stops the others."""

        def run(origin: Origin) -> Any:
            try:
                with suppress(_Stopped):  # the error that has stopped it is raised in its turn
                    return None if self._stop.is_set() else work(origin)
            except BaseException:
                self._stop.set()
                raise

        pool = ThreadPool(threads if min(threads, len(origins)) > 1 else 0)
        try:
            return [job.result() for job in [pool.submit(partial(run, origin)) for origin in origins]]
        except BaseException:
            self._stop.set()  # each ends at its next read
            raise
        finally:
            pool.shutdown()


def _any_remote(origins: Sequence[Origin]) -> bool:
    return any(origin.root.remote for origin in origins)
