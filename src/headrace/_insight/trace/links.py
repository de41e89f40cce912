"""Origins, and the links from which they are worked out.

Every item of a traced run has a link, so a link is quick to make. Only those of the results are resolved.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from headrace._insight.steps import Step
from headrace._io.formats.text import BLOCK_BYTES
from headrace._io.formats.text_stream import TextStream
from headrace._io.streams.source import Source
from headrace._io.streams.stream import Stream, source_of
from headrace._io.url_names import public_name
from headrace._pipes.readers.reading import named_stream

_PLACE = re.compile(r"(.*), (line|row|record|sample|row group|token|from byte) ([\d,]+)", re.DOTALL)
_PART = re.compile(r"(.*) after byte ([\d,]+)", re.DOTALL)


class Origin(NamedTuple):
    """Where a sample came from.

    Attributes:
        file: Its path or URL. None if the sample is from no file, or a step hides which.
        place: A line or row from 1, a member's name, or an index from 0. None for a whole file.
        unit: What ``place`` is, such as "line", "row", "member" or "index".
        row: The sample's position in the batch, from 0.
        span: The start and stop of the document's tokens in a packed row, with its separator.
        hidden_by: A step that hides the link. If there is a file, this is only a candidate: it is one of
            those that the step was given.
    """

    file: str | None = None
    place: int | str | None = None
    unit: str | None = None
    row: int | None = None
    span: tuple[int, int] | None = None
    hidden_by: str | None = None


class Link:
    """Leads from an item to its origins. This base class is that of an item which is from no file."""

    __slots__ = ()

    def origins(self) -> Iterator[Origin]:
        yield Origin()


@dataclass(slots=True)
class Box:
    """An item with its link, on the way through a step that does not look inside."""

    item: Any
    link: Link


@dataclass(slots=True)
class Position(Link):
    """An item of a sequence in memory."""

    index: int

    def origins(self) -> Iterator[Origin]:
        yield Origin(None, self.index, "index")


@dataclass(slots=True)
class WholeFile(Link):
    name: str

    def origins(self) -> Iterator[Origin]:
        yield Origin(self.name)


@dataclass(slots=True)
class Decompressed(Link):
    """A file that goes by ``name`` from here on, but is stored as ``stored_name``."""

    name: str | None
    stored_name: str
    compressed: Link

    def origins(self) -> Iterator[Origin]:
        return (self.compressed if type(self.compressed) is Member else WholeFile(self.stored_name)).origins()


@dataclass(slots=True)
class ReadFile:
    """An item that a reader took, with its link."""

    item: Any
    link: Link
    lines_before: dict[int, int] = field(default_factory=dict)
    source: Source | None = (
        None  # kept, since the reader closes the stream while its records are still in buffers
    )

    def __post_init__(self) -> None:
        stream = self._data.stream if isinstance(self._data, TextStream) else self._data
        if isinstance(stream, Stream) and not stream.closed:
            self.source = source_of(stream)

    @property
    def _data(self) -> Any:
        return self.item[1] if isinstance(self.item, (tuple, list)) and len(self.item) > 1 else None

    @property
    def name(self) -> str:
        return name_of(self.item) or ""

    @property
    def stored_name(self) -> str:
        link = self.link
        return link.stored_name if type(link) is Decompressed and link.name == self.name else self.name

    def count_lines_before(self, stop: int) -> int:
        """Return how many lines end before a byte. A lane that begins there has not read them."""
        if stop not in self.lines_before:
            data = self._data
            is_text = isinstance(data, TextStream)  # then a lone CR ends a line too
            stream = data.stream if isinstance(data, TextStream) else named_stream(self.item, self)[1]
            lines, left, last = 0, stop, b""
            for whole in (self.source or source_of(stream)).blocks(0, BLOCK_BYTES):
                block = bytes(whole[:left])
                lines += block.count(b"\n")
                if is_text:
                    lines += block.count(b"\r") - (last + block).count(b"\r\n")
                left, last = left - len(block), block[-1:]
                if not left:
                    break
            self.lines_before[stop] = lines
        return self.lines_before[stop]


@dataclass(slots=True)
class Record(Link):
    """A record at the place that its reader names in error notes. It is of one of ``files``."""

    where: str
    files: Sequence[ReadFile] = ()

    def origins(self) -> Iterator[Origin]:
        if (found := _PLACE.fullmatch(self.where)) is None:
            yield Origin(self.where or None)
            return
        name, unit, number = found[1], found[2].removeprefix("from "), int(found[3].replace(",", ""))
        file = self._file(name)
        if file is None and (part := _PART.fullmatch(name)) and (file := self._file(part[1])):
            number += file.count_lines_before(int(part[2].replace(",", "")))
        yield Origin(name if file is None else file.stored_name, number, unit)

    def _file(self, name: str) -> ReadFile | None:
        return next((file for file in reversed(self.files) if file.name == name), None)


@dataclass(slots=True)
class Member(Link):
    """A member of one of ``archives``, or a sample of members that is named by its key."""

    path: str
    archives: Sequence[ReadFile]

    def origins(self) -> Iterator[Origin]:
        for archive in reversed(self.archives):
            prefix = os.path.normpath(os.path.join(public_name(archive.name), "_"))[:-1]
            if self.path.startswith(prefix):
                yield Origin(archive.stored_name, self.path[len(prefix) :], "member")
                return
        yield Origin(self.path)


@dataclass(slots=True)
class Several(Link):
    """An item that was made of several, such as the pair of a zip."""

    links: Sequence[Link]

    def origins(self) -> Iterator[Origin]:
        for link in self.links:
            yield from link.origins()


@dataclass(slots=True)
class Batch(Several):
    """A batch. While it ``is_intact``, no function has had the chance to reorder it."""

    is_intact: bool = True

    def origins(self) -> Iterator[Origin]:
        for row, link in enumerate(self.links):
            yield from (origin._replace(row=row) for origin in link.origins())


@dataclass(slots=True)
class PackedRow(Several):
    spans: Sequence[tuple[int, int]]

    def origins(self) -> Iterator[Origin]:
        for link, span in zip(self.links, self.spans, strict=True):
            yield from (origin._replace(row=None, span=span) for origin in link.origins())


@dataclass(slots=True)
class Hidden(Link):
    """An item whose link ``step`` hides. It may be known to be from among some ``candidates``."""

    step: Any
    candidates: Link = field(default_factory=Link)
    _resolved: list[Origin] | None = None

    def origins(self) -> Iterator[Origin]:
        if self._resolved is None:
            name = Step(0, self.step, []).name
            each = (Origin(*one[:3], hidden_by=one.hidden_by or name) for one in self.candidates.origins())
            self._resolved = list(dict.fromkeys(each))
        return iter(self._resolved)


def of_a_part(link: Link, step: Any) -> Link:
    """Return the link of what ``step`` took out of an item. If that was made of several, it may be of any."""
    return Hidden(step, link) if isinstance(link, Several) else link


def name_of(item: Any) -> str | None:
    """Return the name in a path, or in a pair of a name and data."""
    name = item[0] if isinstance(item, (tuple, list)) and len(item) == 2 else item
    return os.fspath(name) if isinstance(name, (str, os.PathLike)) else None
