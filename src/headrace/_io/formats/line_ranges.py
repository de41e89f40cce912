"""Finds and reads the lines that begin in one part of a file, without reading the rest of it."""

from __future__ import annotations

from collections.abc import Iterator

from headrace._core.parts import Part
from headrace._io.streams.source import (
    BLOCK,
    Source,
    is_read_by_ranges,
    measured_size,
)

_FIRST_LOOK, _PIECE = 1 << 10, 64 << 10


class LineRange:
    """The bytes of whole lines. Every cut moves on to the next LF, so the parts of a file still tile it."""

    def __init__(self, source: Source, part: Part) -> None:
        self._source, self._part, self._by_ranges = source, part, is_read_by_ranges(source)
        self._size = measured_size(source)

    @property
    def is_short(self) -> bool:
        """Whether the whole file takes one read. Turns then divide its lines more evenly."""
        return (self._part.size or self._size) <= _PIECE

    def read(self, offset: int, size: int) -> bytes:
        size = max(0, min(size, self._size - offset))
        return (self._source.read_range if self._by_ranges and size else self._source.read_fully)(
            offset, size
        )

    def bounds(self) -> tuple[int, int]:
        # By the listed size, on which all lanes agree even if the file has grown since.
        cuts, is_last = self._part.of(self._part.size or self._size), self._part.stop == self._part.weight
        return self._line_at(cuts.start), self._size if is_last else self._line_at(cuts.stop)

    def pieces(self, offset: int, stop: int) -> Iterator[bytes]:
        if self._by_ranges and offset < stop:
            from headrace._io.remote.parts import OPENED, in_order

            yield from (piece for _, piece in in_order(self._source.read_range, offset, stop, OPENED))
            offset = stop
        while offset < stop and (piece := self._source.read_at(offset, min(_PIECE, stop - offset))):
            offset += len(piece)
            yield piece
        if hasattr(self._source, "wait_for_copy"):  # so that the next pass needs no network
            self._source.wait_for_copy()

    def _line_at(self, offset: int) -> int:
        """Return where the first line begins that does not begin before ``offset``."""
        if not offset:
            return 0
        offset, size = offset - 1, _FIRST_LOOK
        while piece := self.read(offset, size):
            if (found := piece.find(b"\n")) >= 0:
                return offset + found + 1
            offset, size = offset + len(piece), min(4 * size, BLOCK)
        return self._size
