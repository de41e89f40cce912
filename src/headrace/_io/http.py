"""An http(s) URL as a source."""

from __future__ import annotations

from collections.abc import Generator
from zlib import crc32

from headrace._io.http_file import RemoteFile
from headrace._io.source import BLOCK, NoRangesError, SequentialSource

_STAMP_BYTES = 4096


class HttpSource(SequentialSource):
    """Makes no request until it is read, or asked for its size or stamp."""

    remote = True

    def __init__(self, file: RemoteFile, name: str | None = None) -> None:
        super().__init__(name or file.url)
        self._file = file
        self._stamp: str | None = None

    def _produce(self, offset: int) -> Generator[tuple[int, bytes], None, None]:
        return self._file.blocks(offset)

    def _restarts_for(self, distance: int) -> bool:
        return distance > BLOCK and self._file.seeks

    def read_range(self, offset: int, size: int) -> bytes:
        with self._own_lock():
            pieces = self._file.span(offset, offset + size)
            # The first answer decides the version, so no other thread may ask meanwhile.
            first = b"" if self._file.pinned else next(pieces, b"")
        return b"".join([first, *pieces] if first else pieces)

    def has_ranges(self) -> bool:
        try:
            if self.size() and not self._file.gave_range:
                self.read_range(0, 1)
        except NoRangesError:
            return False
        return self._file.gave_range

    def size(self) -> int | None:
        with self._own_lock():
            return self._file.pin().size if self._end is None else self._end

    def stamp(self) -> str:
        if self._stamp is None:
            with self._own_lock():
                version = self._file.pin()
            start = b"" if version.strong else self.read_fully(0, _STAMP_BYTES)
            self._stamp = f"{version.size}:{crc32(start, crc32(version.tag.encode())):08x}"
        return self._stamp

    def release(self) -> None:
        super().release()
        self._file.release()
