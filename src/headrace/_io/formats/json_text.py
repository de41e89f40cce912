"""JSON, whole or a value a line. The results are those of ``json.loads``; msgspec only makes them faster."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec

from headrace._core.errors import HeadraceError, redact
from headrace._io.formats.charsets import MARK, MARKING, DecodeError, Decoder, undecodable, why_not_text
from headrace._io.formats.text import Block, Place, Text, close, split_lines
from headrace._io.streams.stream import as_stream

_fast_loads = msgspec.json.Decoder().decode
_REFUSALS = (msgspec.MsgspecError, ValueError, RecursionError)


class JSONError(HeadraceError, json.JSONDecodeError):
    """A file, or a line of it, is not valid JSON."""

    def __init__(self, message: str, msg: str, doc: str, pos: int, lineno: int) -> None:
        json.JSONDecodeError.__init__(self, msg, doc, pos)
        self.args, self.lineno = (redact(message),), lineno

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.args[0], self.msg, self.doc, self.pos, self.lineno), vars(self)


def _invalid(name: str, line: int, error: json.JSONDecodeError, advice: str) -> JSONError:
    message = f"{name}, line {line}, is not valid JSON: {error.msg} (column {error.colno}). {advice}"
    return JSONError(message, error.msg, error.doc, error.pos, line)


def whole_value(name: str, data: Any, keywords: dict[str, Any]) -> Any:
    """Read, close and parse a stream, or parse bytes or a string."""
    document = data.read() if hasattr(data, "read") else data
    close(data)
    if isinstance(document, str):
        document = document.removeprefix("\ufeff")
    else:
        document = _decoded(name, as_stream(name, document).read())
    try:
        return json.loads(document, **keywords)
    except json.JSONDecodeError as error:
        advice = "The file may be truncated, or have comments or trailing commas, which JSON does not allow."
        if error.msg == "Extra data":
            advice = "If it has one value on each line, use .parse_jsonl()."
        raise _invalid(name, error.lineno, error, advice) from None
    except (ValueError, RecursionError) as error:  # too many digits, or too deep
        if any(map(callable, keywords.values())):  # it may be that function's
            raise
        raise JSONError(f"{name} cannot be read as JSON: {error}.", str(error), document, 0, 1) from None


def _decoded(name: str, data: bytes) -> str:
    encoding = json.detect_encoding(data)
    if problem := why_not_text(name, data, encoding):
        raise DecodeError(problem)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.decode(encoding, MARKING).partition(MARK)[0].count("\n") + 1
        raise undecodable(f"{name}, line {line},", encoding, error) from None


def line_values(
    text: Text, place: Place, failed: Callable[[Exception], None]
) -> Iterator[tuple[Place, list[Any], Sequence[int]]]:
    """Yield places, the values from there, and their lines. A bad line goes to ``failed`` in its turn."""
    is_utf8 = text.decoder is not None and text.decoder.codec == "utf-8"
    for block in text.blocks(place, keep_ends=True, decode=False):
        # A line at a time: decode_lines would also take two values on a line, or one spread over several.
        try:
            values = list(map(_fast_loads, block.lines)) if is_utf8 or block.data.isascii() else None
        except _REFUSALS:
            values = None
        if values is None:
            yield from _line_by_line(text, block, failed)
        else:
            yield block.place(), values, block.numbers()


def _line_by_line(
    text: Text, block: Block, failed: Callable[[Exception], None]
) -> Iterator[tuple[Place, list[Any], Sequence[int]]]:
    assert text.decoder is not None
    place = block.place()
    values: list[Any] = []
    numbers: list[int] = []
    for number, line in enumerate(block.lines, block.before + 1):
        if line.isspace():
            continue
        try:
            values.append(_value(text.decoder, line, number))
            numbers.append(number)
        except (JSONError, DecodeError) as error:
            yield place, values, numbers
            failed(error)
            place, values, numbers = block.place(number - block.before), [], []
    yield place, values, numbers


def first_value(decoder: Decoder, cr_ends: bool, lines: bytes, number: int) -> Any:
    """Return the value on the first of ``lines``, of which the others are blank."""
    if decoder.codec == "utf-8" or lines.isascii():
        try:
            return _fast_loads(lines)
        except _REFUSALS:
            pass
    return _value(decoder, split_lines(lines, cr_ends, keep_ends=True)[0], number)


def _value(decoder: Decoder, line: bytes, number: int) -> Any:
    document = decoder.decode(line, number).rstrip("\r\n").removeprefix("\ufeff")  # cat leaves BOMs
    try:
        return _fast_loads(document)
    except _REFUSALS:
        pass
    try:
        return json.loads(document)
    except json.JSONDecodeError as error:
        fault = error
    except (ValueError, RecursionError) as error:  # too many digits, or too deep
        fault = json.JSONDecodeError(str(error), document, 0)
    advice = "Each line must hold one whole value. The line may be truncated; mend it or remove it."
    if document.strip() in ("[", "{"):
        advice = "If the file is one value spread over many lines, use .parse_json_files()."
    raise _invalid(decoder.name, number, fault, advice)
