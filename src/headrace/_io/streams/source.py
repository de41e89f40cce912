"""Sources: bytes that can be read by offset. Files, URLs, codecs and archive members are all sources.

A source is a description. It opens what it needs on first use, opens it again after ``release()``,
and pickles without it.
"""

from __future__ import annotations

import os
from _thread import RLock
from collections.abc import Generator, Iterator
from typing import Any

from headrace._core.errors import ReadError

BLOCK = 1 << 20
_SAMPLES, _SAMPLE_BYTES = 16, 4096
_HEAD_BYTES = 4096


class NoRangesError(ReadError):
    """A remote file can be read only from its start."""


class PastTheEndError(ReadError):
    """A range goes beyond the end of the file."""


class Source:
    """Bytes with a name.

    Attributes:
        name: What messages call it.
        parent: The source that this one is a part or a decoding of.
        random_access: Reading at any offset is cheap. If not, read forwards and once.
        rewindable: Reading at an earlier offset is possible, if perhaps slow.
        holds_bytes: It pickles as its content, or not at all, rather than as a description.
        remote: Each read may cost a request. To read here and there, use ``read_range``.
    """

    __slots__ = ("__weakref__", "name")
    name: str
    parent: Source | None = None
    random_access = True
    rewindable = True
    holds_bytes = False
    remote = False

    def read_at(self, offset: int, size: int) -> bytes:
        """Return 1 to ``size`` bytes, or ``b""`` at the true end. A source that is cut short raises."""
        raise NotImplementedError

    def size(self) -> int | None:
        """Return the length, if it can be known without reading to the end."""
        return None

    def stamp(self) -> str | None:
        """Return a short text that changes with the content and survives a copy, if there is one.

        Checkpoints store it, to refuse a file that has changed. It must be cheap, and work after
        ``release()``.
        """
        return None if self.parent is None else self.parent.stamp()

    def former_stamp(self) -> str | None:
        """Return the stamp that older checkpoints hold for the same content, if it may differ."""
        return None if self.parent is None else self.parent.former_stamp()

    def revision(self) -> str:
        """Return what else changes at each write, such as a time, if the stamp may miss one. A copy loses it."""
        return ""

    def release(self) -> None:
        """Let go of descriptors, connections and buffers."""

    def read_fully(self, offset: int, size: int) -> bytes:
        """Return ``size`` bytes, fewer only at the end."""
        first = self.read_at(offset, size) if size else b""
        if len(first) == size or not first:
            return first
        parts, done = [first], len(first)
        while done < size and (part := self.read_at(offset + done, size - done)):
            parts.append(part)
            done += len(part)
        return b"".join(parts)

    def read_range(self, offset: int, size: int) -> bytes:
        """Return exactly these bytes, or raise. Any number of threads may call it at once.

        A remote source fetches just them, always of one version, or raises ``NoRangesError``.
        """
        if len(data := self.read_fully(offset, size)) < size:
            raise past_the_end(self.name, offset + size)
        return data

    def has_ranges(self) -> bool:
        """Say whether ``read_range`` works. It may take a request to find out."""
        return self.rewindable

    def window_at(self, offset: int, size: int) -> tuple[bytes, int]:
        """Return bytes that include ``offset``, and where they begin: what is at hand, or about ``size``."""
        return self.read_at(offset, size), offset

    def read_rest(self, offset: int) -> bytes:
        size = self.size() if self.random_access else None
        if size is None:
            return b"".join(self.blocks(offset))
        return self.read_fully(offset, max(0, size - offset))

    def blocks(self, offset: int = 0, size: int = BLOCK) -> Iterator[bytes]:
        """Yield all from ``offset`` on, in blocks of at most ``size`` bytes."""
        while block := self.read_at(offset, size):
            offset += len(block)
            yield block


def past_the_end(name: str, stop: int) -> ReadError:
    return PastTheEndError(f"{name} is truncated: it ends before byte {stop:,}. Fetch the file again.")


def measured_size(source: Source) -> int:
    """Return the length of ``source``, reading it to its end if nothing else tells."""
    size = source.size()
    return sum(map(len, source.blocks())) if size is None else size


def is_read_by_ranges(source: Source) -> bool:
    """Say whether ``source`` is remote and can be read in parts. ``has_ranges`` might begin a download."""
    try:
        return source.remote and bool(source.read_range(0, 1))
    except (NoRangesError, PastTheEndError):
        return False


def is_described(source: Source | None) -> bool:
    """Say whether ``source`` pickles as a description. If not, a part of it had better pickle as bytes."""
    return source is None or (not source.holds_bytes and is_described(source.parent))


def sampled_stamp(source: Source, size: int) -> str:
    """Return a stamp for a source with random access: its size and a CRC of 64 KiB spread over it."""
    from zlib import crc32

    if size <= _SAMPLES * _SAMPLE_BYTES:
        return f"{size}:{crc32(source.read_fully(0, size)):08x}"
    crc = 0
    for sample in range(_SAMPLES):
        offset = (size - _SAMPLE_BYTES) * sample // (_SAMPLES - 1)
        crc = crc32(source.read_fully(offset, _SAMPLE_BYTES), crc)
    return f"{size}:{crc:08x}"


class BytesSource(Source):
    """Bytes in memory."""

    __slots__ = ("data",)
    holds_bytes = True

    def __init__(self, name: str, data: bytes) -> None:
        self.name, self.data = name, data

    def read_at(self, offset: int, size: int) -> bytes:
        return self.data[offset : offset + size]

    def read_rest(self, offset: int) -> bytes:
        return self.data[offset:]

    def size(self) -> int:
        return len(self.data)

    def stamp(self) -> str:
        return sampled_stamp(self, len(self.data))


class SliceSource(Source):
    """``length`` bytes of another source from ``start``, or all the rest of it."""

    __slots__ = ("length", "parent", "start")
    parent: Source

    def __init__(self, name: str, parent: Source, start: int, length: int | None) -> None:
        self.name, self.parent, self.start, self.length = name, parent, start, length

    @property
    def random_access(self) -> bool:  # type: ignore[override]
        return self.parent.random_access

    @property
    def rewindable(self) -> bool:  # type: ignore[override]
        return self.parent.rewindable

    @property
    def remote(self) -> bool:  # type: ignore[override]
        return self.parent.remote

    def has_ranges(self) -> bool:
        return self.parent.has_ranges()

    def read_range(self, offset: int, size: int) -> bytes:
        if self.length is not None and size and offset + size > self.length:
            raise past_the_end(self.name, offset + size)
        return self.parent.read_range(self.start + offset, size)

    def read_at(self, offset: int, size: int) -> bytes:
        if self.length is None:
            return self.parent.read_at(self.start + offset, size)
        if offset >= self.length:
            return b""
        data = self.parent.read_at(self.start + offset, min(size, self.length - offset))
        if not data:
            raise ReadError(
                f"{self.name} is truncated: {self.parent.name} ends before all of its {self.length:,} "
                "bytes. Fetch the file again."
            )
        return data

    def size(self) -> int | None:
        if self.length is None and (whole := self.parent.size()) is not None:
            return max(0, whole - self.start)
        return self.length


class SequentialSource(Source):
    """A source that produces its bytes in order. Going forwards skips; going back starts again.

    It remembers its first 4 KiB and its current block, so sniffing a format never causes a restart.
    """

    random_access = False

    def __init__(self, name: str) -> None:
        self.name = name
        self._head = b""
        self._end: int | None = None
        self._forget()

    def _produce(self, offset: int) -> Generator[tuple[int, bytes], None, None]:
        """Yield consecutive ``(offset, block)``, beginning at or before ``offset``.

        One that begins at an offset past the end yields ``(size, b"")``, to say where the end is.
        """
        raise NotImplementedError

    def _restarts_for(self, distance: int) -> bool:
        """Say whether starting again is cheaper than reading through ``distance`` bytes."""
        return False

    def _forget(self) -> None:
        self._producer: Generator[tuple[int, bytes], None, None] | None = None
        self._block, self._block_start = b"", 0
        self._lock, self._pid = RLock(), os.getpid()

    def _own_lock(self) -> RLock:
        if self._pid != os.getpid():  # a forked child must not share its parent's connection
            self._forget()
        return self._lock

    def read_at(self, offset: int, size: int) -> bytes:
        with self._own_lock():
            if not 0 <= offset - self._block_start < len(self._block):
                if offset < len(self._head):
                    return self._head[offset : offset + size]
                if (self._end is not None and offset >= self._end) or not self._advance(offset):
                    return b""
            at = offset - self._block_start
            return self._block[at : at + size]

    def window_at(self, offset: int, size: int) -> tuple[bytes, int]:
        first = self.read_at(offset, 1)
        with self._lock:
            if 0 <= offset - self._block_start < len(self._block):
                return self._block, self._block_start
        return first, offset

    def _advance(self, offset: int) -> bool:
        gap = offset - self._block_start - len(self._block)
        # Held in a local, so that a producer that raises is gone and cannot look like the end.
        producer, self._producer = self._producer, None
        if producer is None or gap < 0 or (gap and self._restarts_for(gap)):
            if producer is not None:
                producer.close()
            producer = self._produce(offset)
            self._block, self._block_start = b"", 0
        for start, block in producer:
            end = start + len(block)
            if start <= len(self._head) < min(end, _HEAD_BYTES):
                self._head = self._head[:start] + block[: _HEAD_BYTES - start]
            self._block, self._block_start = block, start
            if end > offset:
                self._producer = producer
                return True
        self._end = self._block_start + len(self._block)
        return False

    def size(self) -> int | None:
        return self._end

    def release(self) -> None:
        with self._own_lock():
            if self._producer is not None:
                self._producer.close()
            self._producer, self._block, self._block_start = None, b"", 0

    def __getstate__(self) -> dict[str, Any]:
        live = ("_producer", "_block", "_block_start", "_lock", "_pid")
        return {key: value for key, value in vars(self).items() if key not in live} | {"name": self.name}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for key, value in state.items():
            setattr(self, key, value)
        self._forget()
