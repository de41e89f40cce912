"""Writing one file's index, and the decompressed or decoded copy that it may need."""

from __future__ import annotations

import errno
import shutil
from collections.abc import Callable, Iterable
from functools import partial

from headrace._cache.fs.atomic import DISK_FULL, WriteError
from headrace._core.concurrency.write_behind import WriteBehind
from headrace._core.settings import Limits
from headrace._index.folders import IndexFolder
from headrace._index.index_file import Facts, IndexFile
from headrace._index.origins import Origin, codecs_over
from headrace._io.compression.codecs import DecodedSource
from headrace._io.streams.local import FileSource
from headrace._io.streams.source import SliceSource, Source

_WRITTEN_AT_ONCE = 2 << 20
_HEADROOM = 64 << 20  # what a large copy leaves free on the disk


class IndexWriter:
    """What a format reads from and writes to while it builds an index. The folder's lock is held meanwhile.

    Attributes:
        source: What the reader would read. Reading it shows progress.
        reached: Takes an offset into the file, to show progress. Raises if the work is called off.
        index: The index's body.
        copy: The name and the facts of the copy that the index's offsets refer to, if there is one.
    """

    def __init__(
        self,
        origin: Origin,
        folder: IndexFolder,
        index: IndexFile,
        limits: Limits,
        reached: Callable[[int], None],
    ) -> None:
        self.origin, self.folder, self.index, self.limits = origin, folder, index, limits
        self.reached = reached
        self.source = self._metered(origin.source)
        self.copy: tuple[str, Facts] | None = None
        # Taken before the file is read, so that an edit meanwhile shows in the next run.
        self._sample = origin.sample()

    def _metered(self, source: Source) -> Source:
        if isinstance(source, DecodedSource):
            return DecodedSource(source.name, self._metered(source.parent), source.codec, self.limits)
        return _Metered(source, self.reached)

    def with_ranges(self, source: Source) -> Source:
        """Return ``source``, or a copy of it if it is compressed or its server cannot send parts of one version."""
        codecs = codecs_over(source)
        if codecs or (self._sample and self.origin.root.remote) or not self.origin.root.has_ranges():
            return self.copied(str(codecs), source.blocks, source.name)
        return source

    def copied(
        self, kind: str, blocks: Callable[[], Iterable[bytes]], name: str, *, anew: bool = False
    ) -> Source:
        """Return the copy of this ``kind``, which is made from ``blocks()`` unless it is there."""
        file = f"copy-{kind}"
        found = None if anew else self.folder.find(file)
        if found and found.get("sample") != self._sample:
            found = None
        facts = found or self._write_copy(self.folder.path_of(file), blocks())
        self.copy = file, facts
        copy = SliceSource(name, FileSource(self.folder.path_of(file)), 0, facts["size"])
        return _Metered(copy, lambda offset: self.reached(0))

    def _write_copy(self, path: str, blocks: Iterable[bytes]) -> Facts:
        try:
            with IndexFile(path) as file:
                self._need(self.origin.size, 0)
                with WriteBehind(partial(self._append, file), _WRITTEN_AT_ONCE) as behind:
                    for block in blocks:
                        behind.put(block, len(block))
                return self.finish(file, {}, dated=True)
        except WriteError as error:
            if error.errno in DISK_FULL:
                raise WriteError(
                    error.errno,
                    f"Cannot index {self.origin.name}: the disk is full. Random access to it needs a "
                    f"decompressed copy in {self.folder.path}, and there is no room for one. Free some space, "
                    "set HEADRACE_HOME to a folder on a larger disk, or read it in order, without .indexed().",
                ) from error
            raise

    def _append(self, file: IndexFile, blocks: list[bytes]) -> None:
        before = file.size
        for block in blocks:
            file.write(block)
        if file.size // _HEADROOM > before // _HEADROOM:
            self._need(2 * _HEADROOM, file.size)

    def _need(self, room: int, written: int) -> None:
        usage = shutil.disk_usage(self.folder.path)
        if usage.total and usage.free < room:  # some mounts report no size at all
            raise WriteError(errno.ENOSPC, f"{usage.free:,} bytes are free after {written:,} were written.")

    def finish(self, file: IndexFile, facts: Facts, *, dated: bool = False) -> Facts:
        """Commit ``file`` with facts that name this version of the source, unless that has changed meanwhile."""
        self.origin.check()
        if self._sample is not None:
            facts = {**facts, "sample": self._sample}
        return file.finish(
            {**facts, "source": self.origin.shown, "version": self.origin.version}, dated=dated
        )


class _Metered(Source):
    """A source that reports how far it has been read. It claims random access, so that no reader spools it."""

    def __init__(self, source: Source, reached: Callable[[int], None]) -> None:
        self.name, self._source, self._reached = source.name, source, reached

    def read_at(self, offset: int, size: int) -> bytes:
        data = self._source.read_at(offset, size)
        self._reached(offset + len(data))
        return data

    def size(self) -> int | None:
        return self._source.size()
