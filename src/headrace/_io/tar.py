"""The members of a tar, a window's worth at a time. A position is the offset of a member's headers."""

from __future__ import annotations

import weakref
from bisect import bisect_left
from collections.abc import Iterator
from operator import attrgetter
from struct import Struct
from typing import Any, NamedTuple
from zlib import adler32

from headrace._core.settings import Limits
from headrace._io.layers import Layer
from headrace._io.members import COPIED_AT_ONCE, Member, PassingMember, SparseMember, cut_within
from headrace._io.selection import Blocks, Selection, follow_links, link_target, safe_name
from headrace._io.source import Source
from headrace._io.spool import Copy, spool, spool_bytes
from headrace._io.stream import Stream
from headrace._io.tar_headers import FILE, HARD_LINK, OTHER, Entry, Headers, is_header, only_times

_SMALLEST_WINDOW, _LARGEST_WINDOW = 4 << 10, 256 << 10
_LARGE_MEMBER = 32 << 10  # cheaper to read by itself than to copy out of a window
_HUGE_MEMBER = 1 << 30
# The name, the size, the checksum with the type, the first byte of the name's prefix.
_FIELDS = Struct("100s24x12s12x9s188xB").unpack_from
# Looking a field up is several times faster than parsing it, and few values occur.
_sums: dict[bytes, int] = {}  # what a regular file's header adds up to, by its checksum and type
_pax_sums: dict[bytes, int] = {}
_sizes: dict[bytes, int] = {}
_REMEMBERED = 1 << 14
_PAX = ord("x")


class Batch(NamedTuple):
    """Regular files that lie within ``window``, the bytes from ``base`` on. Spans are relative to it."""

    offset: int
    names: list[str]
    spans: list[tuple[int, int]]
    window: bytes
    base: int


def walk(source: Source, offset: int, limits: Limits) -> Iterator[Batch | Entry]:
    """Yield the members from ``offset`` on. The data of an ``Entry`` has not been read yet."""
    headers, size = Headers(source, limits), _SMALLEST_WINDOW
    while True:
        if offset - headers.base >= len(headers.window):
            headers.window, headers.base = source.window_at(offset, size)
        window, base = headers.window, headers.base
        names: list[str] = []
        spans: list[tuple[int, int]] = []
        try:
            entry = _fill(names, spans, headers, offset)
        except Exception:
            yield Batch(offset, names, spans, window, base)  # the members before a fault are sound
            raise
        if names:
            yield Batch(offset, names, spans, window, base)
        if entry is None:
            return
        _, kind, name, start, stored, _, _ = entry
        if stored >= _HUGE_MEMBER and stored > ((source.random_access and source.size()) or 1 << 62):
            raise cut_within(source, name)  # a user's file object would allocate that much, or fail to seek
        if kind != OTHER:
            yield entry
        offset = start + stored + -stored % 512
        size = _SMALLEST_WINDOW if stored >= _LARGE_MEMBER else min(4 * size, _LARGEST_WINDOW)


def _fill(names: list[str], spans: list[tuple[int, int]], headers: Headers, offset: int) -> Entry | None:
    """Add the regular files that lie within the window. Return the first entry that is not one."""
    window, base, sums, sizes = headers.window, headers.base, _sums, _sizes
    at, length = offset - base, len(window)
    while True:
        first = at  # of this member's headers
        while (start := at + 512) <= length:  # the common headers, with no calls to Python functions
            header = window[at:start]
            name, digits, check, prefix = _FIELDS(header)
            if prefix:
                break
            try:
                if not (size := sizes.get(digits)):
                    octal = digits.rstrip(b"\0 ")
                    if not (octal.isdigit() and (size := int(octal, 8))):  # an empty file may be a folder
                        break
                    if size < _REMEMBERED > len(sizes):
                        sizes[digits] = size
                if sums.get(check) != (total := adler32(header, 0) & 0xFFFF):
                    known = _pax_sums if check[8] == _PAX else sums
                    if known.get(check) != total:
                        if check[8] not in b"0\0x" or not is_header(header):
                            break
                        if len(known) < _REMEMBERED:
                            known[check] = total
                    if known is _pax_sums:  # tarfile puts one before each file whose mtime has a fraction
                        if at > first or size > 512 or not only_times(window[start : start + size]):
                            break
                        at = start + 512
                        continue
                name = name.partition(b"\0")[0].decode()
            except ValueError:
                break
            if (stop := start + size) > length:
                return tuple.__new__(Entry, (base + first, FILE, name, base + start, size, "", None))
            names.append(name)
            spans.append((start, stop))
            at = first = stop + -size % 512
        entry = headers.entry_at(base + first)
        if entry is None or entry.sparse or entry.kind not in (FILE, OTHER) or headers.window is not window:
            return entry
        if (stop := entry.start + entry.size - base) > length:
            return entry
        if entry.kind == FILE:
            names.append(entry.name)
            spans.append((entry.start - base, stop))
        at = stop + -entry.size % 512


def tar_blocks(source: Source, selection: Selection, position: int | None, limits: Limits) -> Blocks:
    """Yield the files of an uncompressed tar, links to them included."""
    archive, one_way = Archive(source, selection, limits), not source.random_access
    for found in walk(source, position or 0, limits):
        records = archive.of_batch(found) if isinstance(found, Batch) else archive.of_entry(found)
        yield found.offset, records
        if one_way:
            records.clear()  # so that only the consumer can keep a member alive
            archive.move_on(found.offset)
    selection.warn_of_lost_links()


class Archive:
    """Makes the records of one pass over a tar."""

    def __init__(self, source: Source, selection: Selection, limits: Limits) -> None:
        self.source, self.selection, self.limits = source, selection, limits
        self.layer = Layer(source, limits)
        self._passing: weakref.ref[PassingMember] | None = None
        self._links: _Links | None = None
        self._holes = 0

    def of_batch(self, batch: Batch) -> list[tuple[str, Any]]:
        source, layer, window, base = self.source, self.layer, batch.window, batch.base
        wanted = zip(self.selection.paths(batch.names), batch.spans, strict=True)
        if self.selection.as_bytes:
            return [(path, window[start:stop]) for path, (start, stop) in wanted if path]
        if source.random_access:
            return [
                (path, Stream(Member(path, source, layer, base + start, stop - start)))
                for path, (start, stop) in wanted
                if path
            ]
        return [
            (path, Stream(Copy(spool_bytes(path, window[start:stop], self.limits), source, layer)))
            for path, (start, stop) in wanted
            if path
        ]

    def of_entry(self, entry: Entry) -> list[tuple[str, Any]]:
        if (path := self.selection.path(entry.name)) is None:
            return []
        _, kind, _, start, size, _, sparse = entry
        if kind == FILE:
            whole = self.selection.as_bytes and not sparse
            if whole and len(data := self.source.read_fully(start, size)) == size:
                return [(path, data)]
            if whole:
                raise cut_within(self.source, path)
            member = Member(path, self.source, self.layer, start, size)
            return [(path, self._stream(entry, self._lasting(member)))]
        if self.source.rewindable and _leads_to(entry):
            self._links = self._links or _Links(self.source, self.layer, self.selection)
            if found := self._links.open(entry, path):
                return [(path, self._stream(*found))]
        self.selection.lose_link(entry.name, entry.target)
        return []

    def _stream(self, entry: Entry, stored: Source) -> Stream:
        if entry.sparse is None:
            return Stream(stored)
        extents, length = entry.sparse
        self._holes += length - entry.size
        self.layer.check(stored.name, entry.size + 512, length)
        self.layer.expanded(entry.start + entry.size, entry.start + entry.size + self._holes)
        return Stream(SparseMember(stored, extents, length))

    def _lasting(self, member: Member) -> Source:
        if self.source.random_access:
            return member
        if member.length <= COPIED_AT_ONCE:
            return Copy(spool(member.name, member.blocks(), self.limits), self.source, self.layer)
        passing = PassingMember(member)
        self._passing = weakref.ref(passing)
        return passing

    def move_on(self, offset: int) -> None:
        self.layer.reached(offset)
        if self._passing is not None and (member := self._passing()) is not None:
            member.settle()
        self._passing = None


def _leads_to(link: Entry) -> str | None:
    return safe_name(link.target) if link.kind == HARD_LINK else link_target(link.name, link.target)


class _Links:
    """Where links lead. Made at the first link, so that other archives need keep no headers.

    That takes one more pass. A one-way archive takes another, to copy the files that are linked to.
    """

    def __init__(self, source: Source, layer: Layer, selection: Selection) -> None:
        self._source, self._layer = source, layer
        self._named: dict[str, list[Entry]] = {}
        links = []
        for entry in _entries(source, layer.limits):
            self._named.setdefault(safe_name(entry.name), []).append(entry)
            if entry.kind != FILE and selection.path(entry.name):
                links.append(entry)
        files = (follow_links(link, lambda entry: entry.kind != FILE, self._step) for link in links)
        self._files = {link.start: file for link, file in zip(links, files, strict=True) if file}
        self._named.clear()
        self._copies: dict[int, Source] = {}
        if not source.random_access:
            for start, size in sorted({(file.start, file.size) for file in self._files.values()}):
                blocks = Member(source.name, source, layer, start, size).blocks()
                self._copies[start] = spool(source.name, blocks, layer.limits)

    def _step(self, entry: Entry) -> Entry | None:
        if not (found := self._named.get(_leads_to(entry) or "")):
            return None
        # A name may be used again later, for another file. If none comes before a hard link, take the last.
        before = bisect_left(found, entry.start, key=attrgetter("start")) if entry.kind == HARD_LINK else 0
        return found[before - 1]

    def open(self, link: Entry, path: str) -> tuple[Entry, Source] | None:
        if (file := self._files.get(link.start)) is None:
            return None
        if self._source.random_access:
            return file, Member(path, self._source, self._layer, file.start, file.size)
        member = Copy(self._copies[file.start], self._source, self._layer)
        member.name = path
        return file, member


def _entries(source: Source, limits: Limits) -> Iterator[Entry]:
    for found in walk(source, 0, limits):
        if isinstance(found, Entry):
            yield found
        else:
            for name, (start, stop) in zip(found.names, found.spans, strict=True):
                yield Entry(found.offset, FILE, name, found.base + start, stop - start)
