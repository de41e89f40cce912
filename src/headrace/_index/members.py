"""Indexes of the members of tars and zips, singly or as samples.

The body is a MessagePack array for each item, then the offset of each array and of the end, as 32-bit
numbers. A member is ``[name, *where]``, and a sample ``[key, [suffix, *where], ...]``. Names are UTF-8
bytes, without the archive's path. ``where`` is:

- in a tar, ``start, size``; for a sparse file, ``position, None``, from which the tar is read again;
- in a zip, ``offset, stored, size, crc, method << 2 | flags``, then the header's name if it differs.

In a sample, the first number of each member after the first counts from that of the one before it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain, islice
from struct import Struct, pack
from tempfile import SpooledTemporaryFile
from typing import Any, TypeAlias

from msgspec import msgpack

from headrace._core.errors import LimitError
from headrace._core.settings import Limits
from headrace._index.drafts import Draft
from headrace._index.folders import Folder
from headrace._index.origins import NotIndexableError, Origin
from headrace._index.parts import Format, Location, Part
from headrace._index.sealed import Facts
from headrace._io.archives import archive_kind, uncompressed
from headrace._io.layers import Layer
from headrace._io.members import Member
from headrace._io.selection import Selection
from headrace._io.source import BLOCK, BytesSource, Source
from headrace._io.stream import Stream, source_of
from headrace._io.tar import tar_blocks
from headrace._io.zip import entry_of, open_member, whole_member, zip_blocks
from headrace._io.zip_directory import Entry
from headrace._store.atomic import writing

# Turns (path, value) pairs into samples, as .webdataset() does.
Grouping: TypeAlias = Callable[[Iterable[tuple[str, Any]]], Iterator[dict[str, Any]]]

_BOUNDS = Struct("<II").unpack_from
_decode = msgpack.Decoder().decode
_AT_ONCE = 1024
_WIDEST_GAP = 16 << 10  # for each member of a sample that is read in one piece
# A stream that is larger reads from the archive when it is read, and not when it is made.
_LOCAL_STREAM, _REMOTE_STREAM = 256 << 10, 16 << 20
_ZIP_HEADER = 30 + 64  # with the usual extra fields


class Members(Format):
    def __init__(
        self, kind: str | None, masks: list[str], whole: bool, grouping: Grouping | None, limits: Limits
    ) -> None:
        self.kind, self.masks, self.whole, self.grouping, self.limits = kind, masks, whole, grouping, limits

    def options(self) -> list[Any]:
        return ["members", self.kind, sorted(set(self.masks)), self.whole, self.grouping is not None]

    def selection(self, name: str) -> Selection:
        return Selection(name, self.masks, companions=bool(self.kind))

    def build(self, draft: Draft) -> Facts:
        name = draft.origin.name
        if draft.origin.text:
            raise NotIndexableError(f"Cannot index {name}: it was opened as text. Use .open_files('b').")
        source = draft.with_ranges(uncompressed(draft.source, self.limits))
        kind = self.kind or archive_kind(source)
        if kind == "rar":
            raise NotIndexableError(f"Cannot index {name}: a rar has no random access. Use .unpack().")
        selection = self.selection(name)
        skip = len(selection.prefix)
        blocks = (_in_tar if kind == "tar" else _in_zip)(source, selection, self.whole, self.limits)
        if self.grouping is None:
            items = (_members(paths, wheres, skip) for paths, wheres in blocks)
        else:
            samples = self.grouping(chain.from_iterable(zip(*block, strict=True) for block in blocks))
            items = iter(lambda: [_sample(each, skip) for each in islice(samples, _AT_ONCE)], [])  # type: ignore[assignment]
        return {"kind": kind, **_write(draft, items)}

    def open(self, origin: Origin, folder: Folder, name: str, facts: Facts) -> Part:
        part = (_MemberPart if self.grouping is None else _SamplePart)(origin, folder, name, facts)
        part.configure(self)
        return part


def _in_tar(source: Source, selection: Selection, whole: bool, limits: Limits) -> Iterator[Any]:
    for position, records in tar_blocks(source, selection, None, limits):
        found = [(path, source_of(stream)) for path, stream in records]
        if whole:
            found = [pair for pair in found if pair[1].size()]
        wheres = [
            (each.start, each.length) if type(each) is Member else (position, None) for _, each in found
        ]
        yield [path for path, _ in found], wheres


def _in_zip(source: Source, selection: Selection, whole: bool, limits: Limits) -> Iterator[Any]:
    skip = len(selection.prefix)
    for _, records in zip_blocks(source, selection, None, limits):
        paths, wheres = [], []
        for path, stream in records:
            _, raw_name, offset, method, flags, crc, stored, size, _ = entry_of(source_of(stream))
            if size or not whole:
                where = offset, stored, size, crc, method << 2 | flags & 3
                paths.append(path)
                wheres.append(where if raw_name == _encoded(path[skip:]) else (*where, raw_name))
        yield paths, wheres


def _encoded(name: str) -> bytes:
    return name.encode("utf-8", "surrogatepass")


def _members(paths: list[str], wheres: list[Any], skip: int) -> list[Any]:
    return [
        (path[skip:].encode("utf-8", "surrogatepass"), *where)
        for path, where in zip(paths, wheres, strict=True)
    ]


def _sample(sample: dict[str, Any], skip: int) -> list[Any]:
    record, last = [_encoded(sample.pop("__key__")[skip:])], 0
    for suffix, (first, *rest) in sample.items():
        record.append((_encoded(suffix), first - last, *rest))  # type: ignore[arg-type]
        last = first
    return record


def _write(draft: Draft, blocks: Iterable[list[Any]]) -> Facts:
    index, encode, count = draft.index, msgpack.Encoder().encode, 0
    with SpooledTemporaryFile(4 * BLOCK, dir=draft.folder.path) as bounds:
        bounds.write(bytes(4))
        for items in blocks:
            arrays = list(map(encode, items))
            _, *ends = accumulate(map(len, arrays), initial=index.size)
            index.write(b"".join(arrays))
            if index.size >> 32:
                raise LimitError(
                    f"Cannot index {draft.origin.name}: its names pass 4 GiB. Split the archive."
                )
            with writing(index.path):
                bounds.write(pack(f"<{len(ends)}I", *ends))
            count += len(ends)
        table = index.size
        bounds.seek(0)
        while block := bounds.read(BLOCK):
            index.write(block)
    return {"count": count, "table": table}


class _Window(Source):
    """An archive, of which some bytes are at hand."""

    def __init__(self, archive: Source, offset: int, data: bytes) -> None:
        self.name, self._archive, self._offset, self._data = archive.name, archive, offset, data

    def read_at(self, offset: int, size: int) -> bytes:
        at = offset - self._offset
        return (
            self._data[at : at + size] if 0 <= at < len(self._data) else self._archive.read_at(offset, size)
        )


class _ArchivePart(Part):
    def configure(self, members: Members) -> None:
        self._members, self._table, self._zipped = members, self.facts["table"], self.facts["kind"] == "zip"
        self._prefix = members.selection(self.origin.name).prefix
        self._largest = 1 << 62 if members.whole else _REMOTE_STREAM if self.data.remote else _LOCAL_STREAM

    def _record(self, row: int) -> Any:
        view = self._index.view or self._index.load()
        start, stop = _BOUNDS(view, self._table + 4 * row)
        return _decode(view[start:stop])

    def _path(self, name: bytes) -> str:
        return self._prefix + name.decode("utf-8", "surrogatepass")

    def _extent(self, name: bytes, where: Sequence[Any]) -> int:
        """Return how many bytes to read ahead for a member, from its first number on."""
        if not self._zipped:
            return size if (size := where[1] or 0) <= self._largest else 0
        if not self._members.whole and where[2] > self._largest:
            return 0
        return int(
            min(_ZIP_HEADER + len(where[5] if where[5:] else name) + where[1], self.data.length - where[0])
        )

    def _value(self, path: str, name: bytes, where: Sequence[Any], offset: int, data: bytes) -> Any:
        """Return a member's bytes or stream. ``data`` is what has been read, from ``offset`` on."""
        whole, limits = self._members.whole, self._members.limits
        if self._zipped:
            start, stored, size, crc, mode, *raw = where
            names = path[len(self._prefix) :], raw[0] if raw else name
            entry = Entry(*names, start, mode >> 2, mode & 3, crc, stored, size, False)
            if whole or size <= self._largest:
                try:
                    content = whole_member(path, _Window(self.data, offset, data), entry)
                    return content if whole else Stream(BytesSource(path, content))
                except OSError:  # a damaged member's stream fails only when it is read
                    if whole:
                        raise
            return Stream(open_member(path, self.data, Layer(self.data, limits), entry))
        start, size = where
        if size is None:
            blocks = tar_blocks(self.data, self._members.selection(self.origin.name), start, limits)
            stream = next(records for _, records in blocks if records)[0][1]
        elif offset <= start and start + size <= offset + len(data):
            content = data[start - offset : start - offset + size]
            return content if whole else Stream(BytesSource(path, content))
        else:
            stream = Stream(Member(path, self.data, Layer(self.data, limits), start, size))
        return stream.read() if whole else stream

    def place(self, row: int) -> str:
        return self._path(self._record(row)[0])


class _MemberPart(_ArchivePart):
    def configure(self, members: Members) -> None:
        super().configure(members)
        self._plain = members.whole and not self._zipped

    def locate(self, row: int) -> Location:
        view = self._index.view or self._index.load()  # as in _record, without the cost of the call
        start, stop = _BOUNDS(view, self._table + 4 * row)
        record = _decode(view[start:stop])
        if self._plain:
            return record[1], record[2] or 0, record
        return record[1], self._extent(record[0], record[1:]), record

    def make(self, detail: Any, data: bytes) -> Any:
        path = self._prefix + detail[0].decode("utf-8", "surrogatepass")
        if self._plain and data:
            return path, data
        return path, self._value(path, detail[0], detail[1:], detail[1], data)


class _SamplePart(_ArchivePart):
    def members(self, row: int) -> tuple[bytes, list[Any]]:
        """Return a sample's key, and ``[suffix, *where]`` for each of its members."""
        key, *members = self._record(row)
        last = 0
        for member in members:
            last = member[1] = last + member[1]
        return key, members

    def locate(self, row: int) -> Location:
        key, members = self.members(row)
        start = stop = members[0][1]
        for member in members:
            if size := self._extent(key + member[0], member[1:]):
                if stop == start:
                    start = stop = member[1]
                if start <= member[1] <= stop + _WIDEST_GAP:
                    stop = max(stop, member[1] + size)
        return start, stop - start, (key, members, start)

    def make(self, detail: Any, data: bytes) -> Any:
        key, members, offset = detail
        path = self._path(key)
        sample = {"__key__": path}
        for raw, *where in members:
            suffix = raw.decode("utf-8", "surrogatepass")
            sample[suffix] = self._value(path + suffix, key + raw, where, offset, data)
        return sample
