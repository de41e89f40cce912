"""Opening local files, and the loop that the openers of stores share."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from headrace._core.cursor import Cursor
from headrace._core.errors import ArgumentError
from headrace._core.pipe import IterDataPipe
from headrace._core.traits import OPENER
from headrace._io.streams.local import open_local
from headrace._io.streams.source import Source
from headrace._io.streams.stream import Stream
from headrace._io.url_names import public_name
from headrace._pipes.arguments import settings, stated_length
from headrace._pipes.sources.file_lister import path_or_url


def read_mode(mode: str) -> str:
    if mode not in ("r", "t", "rt", "b", "rb"):
        raise ArgumentError(f"Invalid mode {mode!r}: use 'r' for text or 'rb' for bytes.")
    return mode


def open_each(
    cursor: Cursor,
    names: Iterable[Any],
    open_source: Callable[[str], Source],
    text: Mapping[str, Any] | None = None,
) -> Iterator[tuple[str, Any]]:
    """Yield ``(name, stream)``. With ``text``, which holds keywords of ``open``, the streams give text."""
    from headrace._io.formats.text_stream import TextStream

    for item in cursor.through(names):
        try:
            name = path_or_url(item, cursor.pipe)
            stream = Stream(open_source(name))
            yield public_name(name), stream if text is None else TextStream(stream, **text)
        except Exception as error:
            cursor.failed(error)


class FileOpener(IterDataPipe[tuple[str, Any]]):
    """Yields ``(path, stream)`` for each path. ``mode`` is "r", "t" or "rt" for text, "b" or "rb" for bytes.

    Text is UTF-8 on every platform, unless ``encoding`` or a BOM says otherwise. ``length`` is what ``len()`` reports.

    >>> _ = Path("a.txt").write_text("hello")
    >>> [(path, stream.read()) for path, stream in IterableWrapper(["a.txt"]).open_files("b")]
    [('a.txt', b'hello')]
    """

    _traits = OPENER
    _settings = settings("encoding")
    __len__ = stated_length

    def __init__(
        self, datapipe: IterDataPipe[Any], mode: str = "r", encoding: str | None = None, length: int = -1
    ) -> None:
        self.mode = read_mode(mode)
        if "b" in mode and encoding is not None:
            raise ArgumentError("binary mode doesn't take an encoding argument.")
        self.datapipe = datapipe
        self.encoding = encoding
        self.length = length

    def _run(self, cursor: Cursor) -> Iterator[tuple[str, Any]]:
        from headrace._io.formats.text_stream import TextStream

        for item in cursor.through(self.datapipe):
            try:
                path = os.fspath(item)
                stream = Stream(open_local(path))
                yield path, stream if "b" in self.mode else TextStream(stream, self.encoding)
            except Exception as error:
                cursor.failed(error)
