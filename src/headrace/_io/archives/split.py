"""Archives and compressed files that were cut into parts, such as ``a.tar.gz.aa`` and ``a.tar.gz.ab``.

The parts are joined when files are listed, so that shuffles, lanes and marks see one file.
"""

from __future__ import annotations

import os
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias
from zlib import crc32

from headrace._core.errors import ReadError
from headrace._io.formats.table import ARCHIVE, CODEC, format_of, formats
from headrace._io.streams.source import Source, measured_size, past_the_end

Found: TypeAlias = tuple[str, Any]  # a name, and its version if it is in a store
_EARLY_LABEL = r"\d{1,9}|a+[a-z]"
_LONGEST_ENDING = 32


class Split(NamedTuple):
    """The parts of one file, in order.

    Attributes:
        size: Of all the parts, if the listing tells it.
        missing: Which part is not among them, as in "the part after a.tar.ab".
    """

    parts: tuple[Found, ...]
    size: int | None
    missing: str = ""


@cache
def _ending() -> re.Pattern[str]:
    suffixes = [".7z", *(suffix for row in formats(ARCHIVE, CODEC) for suffix in row.suffixes)]
    either = "|".join(map(re.escape, sorted(suffixes, key=len, reverse=True)))
    return re.compile(rf"((?i:{either}))([._-]?(?:part[._-]?)?)(?!(?<=bz)2$)({_EARLY_LABEL})$", re.ASCII)


def _path(name: str) -> str:
    return name.partition("?")[0] if name.startswith(("http://", "https://")) else name


def is_named_like_a_part(name: str) -> bool:
    return bool(_ending().search(_path(name)[-_LONGEST_ENDING:]))


def runs_of(names: Sequence[str]) -> list[tuple[str, list[tuple[str, int]]]]:
    """Return the name of each file that ``names`` may hold parts of, with their labels and places, in order."""
    runs: dict[tuple[str, str, int], list[tuple[str, int]]] = {}
    kinds: dict[str, tuple[str, str]] = {}  # the whole file's name and the first label, by all before a label
    for name in filter(is_named_like_a_part, names):
        found = _ending().search(path := _path(name))
        assert found is not None
        kinds.setdefault(path[: found.start(3)], (path[: found.end(1)], found[3]))
    if not kinds:
        return []
    seen = Counter[str]()
    for place, path in enumerate(map(_path, names)):
        for width in range(1, 10):
            if (kind := kinds.get(path[:-width])) and _is_like(path[-width:], kind[1]):
                seen[path] += 1  # a file that is listed twice is read twice
                runs.setdefault((kind[0], path[:-width], seen[path]), []).append((path[-width:], place))
                break
    listed = set(map(_path, names))
    return [
        (whole, sorted(run, key=lambda part: (len(part[0]), part)))
        for (whole, _, _), run in runs.items()
        if whole not in listed
    ]


def _is_like(label: str, first: str) -> bool:
    if first.isdigit():
        return label.isascii() and label.isdigit()
    return bool(re.fullmatch(rf"[a-z]{{{len(first)}}}|z(?:[a-z]{{3}}|z[a-z]{{4}})", label))


def _follows(label: str, before: str) -> bool:
    """Say whether ``label`` is the next. GNU split widens them: ``zaaa`` follows ``yz``, and 9000 follows 89."""
    if label.isdigit():
        number = int(before) + 1
        return int(label) == number or (label == f"{number}00" and bool(re.fullmatch("9+0+", label)))
    stem = before.rstrip("z")
    following = stem and (stem[:-1] + chr(ord(stem[-1]) + 1)).ljust(len(before), "a")
    return label in (following, f"{following}aa")


def join_parts(found: list[Found], open_part: Callable[[str, Any], Source]) -> list[Found]:
    """Put ``(whole name, Split)`` in place of the parts of each file. Whole files with such names stay apart."""
    joined: dict[int, Found | None] = {}
    for whole, run in runs_of([name for name, _ in found]):
        # The 182nd part of a.tar is a.tar.gz, but out of turn that is another file.
        strays = {b for a, b in pairwise(run) if b[0] in ("gz", "xz") and not _follows(b[0], a[0])}
        labels, places = zip(*(part for part in run if part not in strays), strict=True)
        parts = tuple(found[place] for place in places)
        if len(parts) == 1 and not re.fullmatch("a+[b-z]", labels[0]):
            continue
        may_be_later, are_whole = _look_into(*(open_part(*part) for part in parts[:2]))
        if are_whole:
            continue
        sizes = [version.size if version else _local_size(name) for name, version in parts]
        size = None if None in sizes else sum(filter(None, sizes))
        joined |= dict.fromkeys(places)
        joined[min(places)] = whole, Split(parts, size, _missing(labels, parts, may_be_later))
    if not joined:
        return found
    return [each for place, file in enumerate(found) if (each := joined.get(place, file))]


def _local_size(name: str) -> int | None:
    return os.path.getsize(name) if os.path.isfile(name) else None


def _look_into(first: Source, second: Source | None = None) -> tuple[bool, bool]:
    """Say whether the first part may be from the middle of a file, and whether these are whole files."""
    from headrace._io.archives.zip_directory import find_end

    try:
        one = format_of(head := first.read_fully(0, 512), ARCHIVE, CODEC)
        if second is None:  # only the last part of a plain tar could be read by itself without an error
            return True, one.name != "tar" if one else any(head)  # zeros are its padding
        if one is None:
            return True, False
        are_both = format_of(second.read_fully(0, 512), ARCHIVE, CODEC) is not None
        if one.name != "tar":
            return False, are_both and (one.name != "zip" or find_end(first) is not None)
        # Parts of whole blocks may be cut just before a member's header, and then look like tars.
        size = measured_size(first)
        return size % 512 == 0, are_both and not any(first.read_fully(max(0, size - 1024), 1024))
    finally:
        first.release()
        if second is not None:
            second.release()


def _missing(labels: Sequence[str], parts: Sequence[Found], may_be_later: bool) -> str:
    names, first = [_path(name).rpartition("/")[2] for name, _ in parts], labels[0]
    # Numbers begin at 0 or 1, so there the content must tell. 7-Zip's begin at 1.
    may_be_first = first.lstrip("0") == "1" and (not may_be_later or ".7z" in names[0].lower())
    if first.strip("a0") and not may_be_first:
        return f"the part before {names[0]}"
    gaps = (name for name, (a, b) in zip(names, pairwise(labels), strict=False) if not _follows(b, a))
    return next((f"the part after {name}" for name in gaps), "")


class Joined(Source):
    """Parts, end to end. If one is ``missing``, every read raises."""

    def __init__(self, name: str, parts: Sequence[Source], missing: str = "") -> None:
        self.name, self.parts, self.missing = name, parts, missing
        self._starts = [0]  # found as they are needed, since each may take a request
        self._current = 0
        self._stamp: str | None = None
        self._random_access: bool | None = None

    @property
    def random_access(self) -> bool:  # type: ignore[override]
        if self._random_access is None:
            self._random_access = all(part.random_access for part in self.parts)
        return self._random_access

    @property
    def remote(self) -> bool:  # type: ignore[override]
        return not self.random_access

    def _part_at(self, offset: int) -> int:
        """Return the number of the part that holds ``offset``, or past the end the number of parts."""
        starts = self._starts
        while starts[-1] <= offset and len(starts) <= len(self.parts):
            part = self.parts[len(starts) - 1]
            self._starts = starts = [*starts, starts[-1] + measured_size(part)]
            if starts[-1] <= offset and len(starts) - 2 != self._current:
                part.release()
        return bisect_right(starts, offset) - 1

    def _read(self, offset: int, size: int, method: str) -> bytes:
        if self.missing:
            raise ReadError(
                f"{self.name} is split into parts, and {self.missing} is missing. Fetch that part, and give "
                "hr.files() all of them. If none is missing, join them with cat, or if they are numbered "
                "from 1, add an empty part 0."
            )
        if (number := self._part_at(offset)) == len(self.parts):
            return b""
        if method == "read_at" and number != self._current:
            self.parts[self._current].release()
            self._current = number
        part = self.parts[number]
        while len(starts := self._starts) <= number + 1:  # another thread has put back a shorter list
            self._part_at(offset)
        size = min(size, starts[number + 1] - offset)
        if data := getattr(part, method)(offset - starts[number], size):
            return data  # type: ignore[no-any-return]
        raise past_the_end(part.name, offset - starts[number] + size)

    def read_at(self, offset: int, size: int) -> bytes:
        return self._read(offset, size, "read_at") if size else b""

    def read_range(self, offset: int, size: int) -> bytes:
        pieces, stop = [], offset + size
        while offset < stop:
            if not (piece := self._read(offset, stop - offset, "read_range")):
                raise past_the_end(self.name, stop)
            pieces.append(piece)
            offset += len(piece)
        return b"".join(pieces)

    def has_ranges(self) -> bool:
        return all(self._ask("has_ranges"))

    def size(self) -> int:
        while len(starts := self._starts) <= len(self.parts):
            self._part_at(1 << 63)
        return starts[-1]

    def stamp(self) -> str | None:
        if self._stamp is None and None not in (stamps := self._ask("stamp")):
            self._stamp = f"{len(stamps)} parts:{crc32(' '.join(stamps).encode()):08x}"
        return self._stamp

    def revision(self) -> str:
        return "".join(self._ask("revision"))

    def _ask(self, method: str) -> list[Any]:
        """Return each part's answer. Only the one that is being read stays open."""
        answers = []
        for number, part in enumerate(self.parts):
            answers.append(getattr(part, method)())
            if number != self._current:
                part.release()
        return answers

    def release(self) -> None:
        for part in self.parts:
            part.release()
