"""An http(s) URL as a source."""

from __future__ import annotations

from collections.abc import Generator
from zlib import crc32

from headrace._io.http_file import RemoteFile
from headrace._io.source import BLOCK, SequentialSource

_STAMP_BYTES = 4096


class HttpSource(SequentialSource):
    """Makes no request until it is read, or asked for its size or stamp."""

    def __init__(self, file: RemoteFile, name: str | None = None) -> None:
        super().__init__(name or file.url)
        self._file = file
        self._stamp: str | None = None

    def _produce(self, offset: int) -> Generator[tuple[int, bytes], None, None]:
        return self._file.blocks(offset)

    def _restarts_for(self, distance: int) -> bool:
        return distance > BLOCK and self._file.seeks

    def size(self) -> int | None:
        return self._file.pin().size if self._end is None else self._end

    def stamp(self) -> str:
        if self._stamp is None:
            version = self._file.pin()
            start = b"" if version.strong else self.read_fully(0, _STAMP_BYTES)
            self._stamp = f"{version.size}:{crc32(start, crc32(version.tag.encode())):08x}"
        return self._stamp

    def release(self) -> None:
        super().release()
        self._file.release()
