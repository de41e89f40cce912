"""Files as lines, and what the parsers of lines share."""

from __future__ import annotations

import codecs
from collections.abc import Iterator, Sequence
from itertools import islice, repeat
from typing import TYPE_CHECKING, Any, TypeAlias

from headrace._core.cursor import Cursor
from headrace._core.errors import ArgumentError
from headrace._core.marks import Mark
from headrace._core.parts import Part
from headrace._core.pipe import IterDataPipe
from headrace._core.settings import Limits
from headrace._core.traits import READER
from headrace._pipes.readers.reading import Reading, named_data, read_each

if TYPE_CHECKING:
    from headrace._index.formats.base import Format
    from headrace._io.formats.text import Text

# For each block: its position, its records, and the line on which each of them begins.
Parsed: TypeAlias = Iterator[tuple[Mark, list[Any], Sequence[int]]]


class UnknownEncodingError(ArgumentError, LookupError):
    """Python has no encoding or error handler of that name."""


def check_text_arguments(encoding: str, errors: str = "strict", skip_lines: int = 0) -> None:
    if skip_lines < 0:
        raise ArgumentError(f"skip_lines must not be negative, but it is {skip_lines}.")
    try:
        codecs.lookup(encoding)
        codecs.lookup_error(errors)
    except LookupError as error:
        raise UnknownEncodingError(
            f"{error}. The documentation of Python's codecs module lists them."
        ) from None


def labelled_data(item: Any, step: object) -> tuple[Any, Any]:
    """Like ``named_data``, but a pair's first part may be anything, and is handed on as it is."""
    return tuple(item) if isinstance(item, (tuple, list)) and len(item) == 2 else named_data(item, step)


def text_reading(label: Any, parsed: Parsed, text: Text | None, return_path: bool) -> Reading[Any]:
    """Return parsed lines as a ``Reading`` whose error notes give line numbers."""
    numbers: Sequence[int] = ()

    def blocks() -> Iterator[tuple[Mark, list[Any]]]:
        nonlocal numbers
        for position, records, numbers in parsed:  # noqa: B007  (locate reads it)
            yield position, list(zip(repeat(label), records)) if return_path else records

    name, stamp, is_part = (text.name, text.stamp, text.is_part) if text else (label, lambda: None, False)
    return Reading(
        str(label), blocks(), stamp, lambda at, _, index: f"{name}, line {numbers[index]}", is_part
    )


class LineReader(IterDataPipe[Any]):
    """Yields ``(name, line)`` for each line of each file, or the bare lines, and closes the file.

    Blank lines are kept. LF and CRLF end a line, and so does a lone CR in a file with no LF.

    Args:
        skip_lines: How many lines to leave out at the start of each file.
        strip_newline: Take each line's end off.
        decode: Give text. Otherwise the lines of a binary stream are bytes.
        encoding: That of a binary stream with no BOM. A text stream keeps its own.
        errors: What becomes of bytes that do not decode, as for ``open``.
        return_path: With False, yield the bare lines.

    >>> texts = IterableWrapper([("a.txt", io.BytesIO(b"one\\r\\n\\r\\ntwo"))])
    >>> list(texts.readlines(decode=True, return_path=False))
    ['one', '', 'two']
    """

    _traits = READER._replace(indexable=True, makes=("lines",))
    _named_data = staticmethod(labelled_data)
    decode: bool  # type: ignore[assignment]  # it hides the method, which lines have no use for

    def __init__(
        self,
        source_datapipe: IterDataPipe[Any],
        *,
        skip_lines: int = 0,
        strip_newline: bool = True,
        decode: bool = False,
        encoding: str = "utf-8",
        errors: str = "strict",
        return_path: bool = True,
    ) -> None:
        check_text_arguments(encoding, errors, skip_lines)
        self.source_datapipe = source_datapipe
        self.skip_lines = skip_lines
        self.strip_newline = strip_newline
        self.decode = decode
        self.encoding = encoding
        self.errors = errors
        self.return_path = return_path
        self._limits = Limits.from_environment()

    def _run(self, cursor: Cursor) -> Iterator[Any]:
        from headrace._io.formats.text import Text, holds_lines

        encoding = self.encoding if self.decode else None

        def begin(item: Any, position: Mark, part: Part | None = None) -> Reading[Any]:
            label, data = labelled_data(item, self)
            if holds_lines(data):
                elements = self._elements(str(label), data, encoding, position or self.skip_lines)
                return text_reading(label, elements, None, self.return_path)
            text = Text(str(label), data, encoding, self.errors, self._limits, part)
            return text_reading(label, self._lines(text, position), text, self.return_path)

        return read_each(cursor, self.source_datapipe, begin, finds_parts=not self.skip_lines)

    def _lines(self, text: Text, position: Mark) -> Parsed:
        if not self.strip_newline:
            text.allow_binary()
        for block in text.blocks(position or text.start(self.skip_lines), keep_ends=not self.strip_newline):
            yield block.place(), block.lines, block.numbers()

    def _elements(self, name: str, lines: Any, encoding: str | None, start: int) -> Parsed:
        from headrace._io.formats.text import close, given_lines

        for index, line in islice(enumerate(given_lines(name, lines, encoding, self.errors)), start, None):
            ends = "\r\n" if isinstance(line, str) else b"\r\n"
            yield index, [line.strip(ends) if self.strip_newline else line], [index + 1]
        close(lines)

    def _index_format(self) -> Format:
        from headrace._index.formats.records import Lines

        encoding = self.encoding if self.decode else None
        return Lines(
            self.skip_lines, self.strip_newline, encoding, self.errors, self.return_path, self._limits
        )

    def _settings(self) -> dict[str, Any]:
        return {
            "skip_lines": self.skip_lines,
            "strip_newline": self.strip_newline,
            "encoding": self.encoding if self.decode else None,
            "return_path": self.return_path,
        }
