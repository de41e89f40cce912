"""Lines, CSV and JSON, against ``io``, ``csv`` and ``json``. Two first bytes choose the options and block size."""

import csv
import io
import json
from collections.abc import Callable, Iterator
from itertools import islice
from random import Random
from unittest.mock import patch

from support.samples.archives import piped

import headrace as hr
from headrace._io.formats import charsets, text
from tools.fuzz.target import Outcome, Target, agree, expect, outcome

_DIALECTS = [
    {},
    {"strict": True},
    {"delimiter": "\t", "quoting": csv.QUOTE_NONE},
    {"delimiter": ";", "quotechar": "'"},
    {"escapechar": "\\"},
    {"escapechar": "\\", "doublequote": False, "strict": True},
    {"escapechar": "\\", "quoting": csv.QUOTE_NONE},
    {"skipinitialspace": True},
    {"quoting": csv.QUOTE_NONNUMERIC},
    {"delimiter": " "},
]
_ENCODINGS = [None, "utf-8", "latin-1", "utf-16-le", "shift_jis"]
_TOKENS = [
    *(bytes([byte]) for byte in b"\r\n\"',;\t\\ \0\f1"),
    b"\r\n",
    b'""',
    "\u2028".encode(),
    b"\xef\xbb\xbf",
]


def _read(data: bytes, parse: Callable) -> Outcome:
    """Return our reading in tiny blocks, which a resume from its middle must complete."""
    pipe = parse(piped("a", data[2:]))
    with patch.object(text, "BLOCK_BYTES", 1 + data[1]):
        ours = outcome(pipe)
        if ours.whole:
            loader = hr.Loader(pipe, seed=0)
            first = outcome(islice(loader, len(ours.items) // 2)).items
            loader.load_state_dict(loader.state_dict())
            expect(repr(first + outcome(loader).items), repr(ours.items))
    return ours


def _is_taken_as_declared(content: bytes, encoding: str | None) -> bool:
    """A byte order mark overrides the encoding, and what looks like an archive or UTF-16 is refused."""
    has_mark = encoding is not None and charsets.choose_encoding(content, encoding)[1]
    return not has_mark and not charsets.why_not_text("a", content[: charsets.HEAD_BYTES], encoding)


def _rows(content: bytes, dialect: dict) -> Iterator[str]:
    yield from map(repr, csv.reader(io.StringIO(content.decode(), ""), **dialect))


def check_csv(data: bytes) -> bool:
    if len(data) < 2:
        return False
    dialect = _DIALECTS[data[0] % len(_DIALECTS)]
    _read(data, lambda files: files.parse_csv_as_dict(**dialect).map(repr))
    ours = _read(data, lambda files: files.parse_csv(as_is=True, **dialect).map(repr))
    if not _is_taken_as_declared(data[2:], "utf-8"):
        return False
    if outcome(_rows(data[2:], dialect | {"strict": True}), (csv.Error, ValueError)).whole:
        expect(ours.whole, True)
    theirs = outcome(_rows(data[2:], dialect), (csv.Error, ValueError))
    expect(ours.whole and not theirs.whole, False)
    return agree(ours, theirs)


def _lines(content: bytes, encoding: str | None, strip: bool) -> Iterator[str | bytes]:
    decoded = content.decode(encoding or "latin-1")
    for line in io.StringIO(decoded, "\n" if "\n" in decoded else "").readlines():
        line = line.strip("\r\n") if strip else line
        yield line if encoding else line.encode("latin-1")


def check_lines(data: bytes) -> bool:
    if len(data) < 2:
        return False
    encoding, strip, skip = _ENCODINGS[data[0] % 5], bool(data[0] // 5 % 2), data[0] // 10 % 3
    options = {"decode": bool(encoding), "encoding": encoding or "utf-8"}
    options |= {"strip_newline": strip, "skip_lines": skip, "return_path": False}
    ours = _read(data, lambda files: files.readlines(**options))
    if not _is_taken_as_declared(data[2:], encoding):
        return False
    theirs = outcome(islice(_lines(data[2:], encoding, strip), skip, None), UnicodeError)
    if theirs.whole:
        expect(ours, theirs)
    elif not skip:  # skipped lines are not decoded
        expect(ours.whole, False)
    return theirs.whole


def _values(content: bytes, is_whole: bool) -> Iterator[str]:
    texts = [content] if is_whole else filter(bytes.strip, _lines(content, None, True))
    for each in texts:
        yield repr(json.loads(each.decode(json.detect_encoding(each) if is_whole else "utf-8-sig")))


def check_json(data: bytes) -> bool:
    """An odd first byte reads the file as one value, and an even one as JSON Lines."""
    if len(data) < 2:
        return False
    if is_whole := bool(data[0] % 2):
        ours = _read(data, lambda files: files.parse_json_files().map(lambda pair: repr(pair[1])))
    else:
        ours = _read(data, lambda files: files.parse_jsonl().map(repr))
        if not _is_taken_as_declared(data[2:], "utf-8"):
            return ours.whole
    theirs = outcome(_values(data[2:], is_whole), (ValueError, RecursionError))
    expect(ours.whole, theirs.whole)
    return agree(ours, theirs)


def with_token(mutated: bytes, original: bytes, random: Random) -> bytes:
    data = random.choice((mutated, original))
    at = random.randint(0, len(data))
    return data[:at] + random.choice(_TOKENS) + data[at:]


def tables() -> Iterator[bytes]:
    rows = [["name", "n", "note"], ["é", 1, 'a "b", c'], ["two\r\nlines", 2.5, ""], [], ["x\\", 3, "y;z"]]
    for number, dialect in enumerate(_DIALECTS):
        for end in "\n", "\r\n":
            file = io.StringIO()
            plain = dialect.get("quoting") == csv.QUOTE_NONE
            csv.writer(file, lineterminator=end, **dialect).writerows([["a", "b"], [1, 2]] if plain else rows)
            yield bytes([number, 7 * len(end)]) + file.getvalue().encode()
    yield b"\0\x03sep=;\na; b;\n1; 2;\n;;\n3; 4;\n"
    yield b"\0\xffA title\n\na;b\n1,5;2\n3,5;4\n5,5;6\n"


def lines() -> Iterator[bytes]:
    for options in range(30):
        content = ("one\r\n\nt\fw§\nthree", "one\rtwo\r\rthree\r")[options // 15]
        yield bytes([options, 3]) + content.encode(_ENCODINGS[options % 5] or "utf-8")


def values() -> Iterator[bytes]:
    text = '{"a": [1, -0.0, 1e400, 2.5E-3, 18446744073709551616], "é": "\\ud83d\\ude00\\ud800\\n", "a": null}'
    for end in "\n", "\r\n", "\r":
        yield b"\0\x09" + end.join([text, " ", "NaN", '[true, {"b": 0.1}]']).encode()
    for encoding in "utf-8", "utf-8-sig", "utf-16", "utf-32-be":
        yield b"\1\0" + text.encode(encoding)


def with_long_value(mutated: bytes, original: bytes, random: Random) -> bytes:
    """Now and then pass Python's limits on digits and depth."""
    if random.random() < 0.002:
        return original[:2] + random.choice((b"1", b"[", b'{"":')) * 5000
    return with_token(mutated, original, random)


JSON = Target(values, check_json, with_long_value)
CSV = Target(tables, check_csv, with_token)
LINES = Target(lines, check_lines, with_token)
