"""Reads the body of one response. The least recently used are closed, so any number of streams may be held."""

from __future__ import annotations

import os
import threading
import weakref
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, count

import requests

from headrace._core.concurrency.fork import after_fork
from headrace._core.settings import Limits
from headrace._io.remote.errors import (
    HTTP_ERRORS,
    DecodingError,
    EvictedError,
    TimedOutError,
    translated,
    truncated_error,
)
from headrace._io.remote.http.client import attachment_name
from headrace._io.streams.source import BLOCK
from headrace._io.url_names import name_in

_MOST_OPEN = 64
_WORTH_KEEPING = 64 << 10
_GZIP_MAGIC = b"\x1f\x8b"
_SUFFIXES = {"gzip": (".gz", ".tgz"), "zstd": (".zst", ".tzst"), "br": (".br",), "deflate": (".zz",)}

_clock = count()
_open: dict[int, weakref.ref[Body]] = {}
after_fork(_open.clear)


def coding_of(response: requests.Response) -> str:
    """Return the compression that Content-Encoding names, or "". Some servers put a charset there."""
    coding = response.headers.get("Content-Encoding", "").strip().lower().removeprefix("x-")
    return coding if coding.partition(",")[0] in _SUFFIXES else ""


class Body:
    """The bytes of the file from ``start`` on, as one response brings them.

    Attributes:
        size: The length of the whole file, if the response tells it.
        recoded: It was compressed in transit, so the server's offsets are not the file's.
        framed: It says where it ends, so a cut cannot pass for the end.
    """

    def __init__(self, url: str, response: requests.Response, start: int = 0) -> None:
        self.url, self.start, self.pid = url, start, os.getpid()
        self.size: int | None = None
        self.recoded = False
        self._response, self._coding = response, coding_of(response)
        self._received, self._held = start, b""
        self._decode = self._evicted = False
        self._lock, self._used = threading.Lock(), next(_clock)
        self.close = weakref.finalize(self, _close, self._used, response)
        self.close.atexit = False  # it would wait for a thread that is reading, or that a fork left behind
        if response.is_redirect:  # left unfollowed, and requests has read it already
            self._held, self._coding = response.content, ""
        elif (length := response.raw.length_remaining) is not None:
            self.size = start + length
        self.framed = self.size is not None or bool(response.raw.chunked)
        _make_room()
        _open[self._used] = weakref.ref(self)

    def examine(self) -> None:
        """Tell compression in transit from a compressed file that the server labels with its coding."""
        if not self._coding:
            return
        headers = self._response.headers
        names = (name_in(self.url), name_in(self._response.url), attachment_name(headers))
        stored = any(name.lower().endswith(_SUFFIXES.get(self._coding, ())) for name in names)
        if self._coding == "gzip":
            stored = stored or "gzip" in headers.get("Content-Type", "")
            self.recoded = not stored or self._holds_gzip()
        elif not stored:
            if not {each.strip() for each in self._coding.split(",")} <= {
                *self._response.raw.CONTENT_DECODERS
            }:
                raise DecodingError(
                    f"{self.url} is sent with Content-Encoding: {self._coding}, which urllib3 cannot undo. "
                    "Run: pip install 'urllib3[brotli,zstd]'"
                )
            self.recoded = self._decode = True
        if self.recoded:
            self.size = None

    def _holds_gzip(self) -> bool:
        inflater, seen, inner = zlib.decompressobj(31), b"", b""
        with suppress(zlib.error):
            while len(inner) < 2 and not inflater.eof and len(seen) < BLOCK and (piece := self._read()):
                seen += piece
                inner += inflater.decompress(piece, 2)
        self._held = seen + self._held
        return inner.startswith(_GZIP_MAGIC)

    def pieces(self, limits: Limits) -> Iterator[bytes]:
        """Yield the bytes as they arrive."""
        pieces = iter(self._read, b"")
        return _gunzip(self.url, pieces, limits) if self.recoded and not self._decode else pieces

    def _read(self) -> bytes:
        with self._lock:
            self._used = next(_clock)
            if self._held:
                piece, self._held = self._held, b""
                return piece
            if self._evicted:
                raise EvictedError
            try:
                piece = self._response.raw.read1(BLOCK, decode_content=self._decode) or b""
                self._received += len(piece)
                return piece
            except HTTP_ERRORS as error:
                failure = translated(self.url, error)
        if isinstance(failure, (TimedOutError, DecodingError)):
            raise failure
        raise truncated_error(self.url, self._received, self.size)

    def evict(self) -> None:
        """Give up the connection, unless it is being read. A short rest is kept, which spares a request."""
        if not self._lock.acquire(blocking=False):
            return
        try:
            raw, self._evicted = self._response.raw, True
            if (
                raw.length_remaining is not None
                and raw.length_remaining <= _WORTH_KEEPING
                and not self._decode
            ):
                with suppress(*HTTP_ERRORS):
                    self._held += raw.read(decode_content=False) or b""
                    self._evicted = False
            self.close()
        finally:
            self._lock.release()


def _close(key: int, response: requests.Response) -> None:
    _open.pop(key, None)
    response.close()


def _make_room() -> None:
    if len(_open) >= _MOST_OPEN:
        bodies = [body for each in _open.copy().values() if (body := each()) is not None]
        for body in sorted(bodies, key=lambda body: body._used)[: 1 - _MOST_OPEN]:
            body.evict()


def _gunzip(url: str, pieces: Iterator[bytes], limits: Limits) -> Iterator[bytes]:
    """Undo gzip in transit. Unlike urllib3's decoder, this notices a stream that ends early."""
    inflater, taken, given = zlib.decompressobj(31), 0, 0
    for piece in chain(pieces, [b""]):
        taken += len(piece)
        while True:
            if inflater.eof and piece:
                inflater = zlib.decompressobj(31)
            try:
                block = inflater.decompress(piece, BLOCK)
            except zlib.error as error:
                raise DecodingError(f"{url} is corrupt: it was gzipped in transit, and: {error}.") from None
            piece, given = (
                inflater.unused_data if inflater.eof else inflater.unconsumed_tail,
                given + len(block),
            )
            if given > max(limits.expansion_grace_bytes, taken * limits.max_expansion):
                raise limits.exceeded("max_expansion", f"{url} expands by a larger factor")
            if block:
                yield block
            elif not piece:
                break
    if taken and not inflater.eof:
        raise truncated_error(url, given, None)
