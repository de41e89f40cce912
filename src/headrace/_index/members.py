"""Indexes of the members of tars and zips, singly or as samples.

The body is a MessagePack array for each item, then the offset of each array and of the end, as 32-bit
numbers. A member is ``[name, *where]``, and a sample ``[key, [suffix, *where], ...]``. Names are UTF-8
bytes, without the archive's path. ``where`` is:

- in a tar, ``start, size``; for a sparse file, ``position, None``, from which the tar is read again;
- in a zip, ``offset, stored, size, crc, method << 2 | flags``, then the header's name if it differs.

In a sample, the first number of each member after the first counts from that of the one before it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from struct import pack
from tempfile import SpooledTemporaryFile
from typing import Any

from msgspec import msgpack

from headrace._core.errors import LimitError
from headrace._core.settings import Limits
from headrace._index.drafts import Draft
from headrace._index.folders import Folder
from headrace._index.member_parts import MemberPart, SamplePart
from headrace._index.origins import NotIndexableError, Origin
from headrace._index.parts import Format, Part
from headrace._index.sealed import Facts
from headrace._index.seams import Grouping, sewn
from headrace._io.archives import archive_kind, uncompressed
from headrace._io.members import Member
from headrace._io.selection import Selection
from headrace._io.source import BLOCK, Source
from headrace._io.stream import source_of
from headrace._io.tar import Archive
from headrace._io.tar_walk import Batch, walk
from headrace._io.zip import entry_of, zip_blocks
from headrace._store.atomic import writing

_AT_ONCE = 1024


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
        members = (self._in_tar if kind == "tar" else self._in_zip)(source, name)
        if self.grouping is None:
            return {"kind": kind, **_write(draft, members)}
        prefix = self.selection(name).prefix
        samples = self.grouping((prefix + each[0].decode("utf-8", "surrogatepass"), each) for each in members)
        return {"kind": kind, **_write(draft, (_sample(each, len(prefix)) for each in samples))}

    def _in_tar(self, source: Source, name: str) -> Iterator[tuple[Any, ...]]:
        selection, bare = self.selection(name), self.selection(name)
        archive, bare.prefix = Archive(source, selection, self.limits), ""
        for found in walk(source, 0, self.limits):
            if isinstance(found, Batch):
                base = found.base
                yield from [
                    (path.encode("utf-8", "surrogatepass"), base + start, stop - start)
                    for path, (start, stop) in zip(bare.paths(found.names), found.spans, strict=True)
                    if path and (stop > start or not self.whole)
                ]
                continue
            for path, stream in archive.of_entry(found):
                if (member := source_of(stream)).size() or not self.whole:
                    where = (member.start, member.length) if type(member) is Member else (found.offset, None)
                    yield _encoded(path[len(selection.prefix) :]), *where
        selection.warn_of_lost_links()

    def _in_zip(self, source: Source, name: str) -> Iterator[tuple[Any, ...]]:
        skip = len((selection := self.selection(name)).prefix)
        for _, records in zip_blocks(source, selection, None, self.limits):
            for path, stream in records:
                _, raw_name, offset, method, flags, crc, stored, size, _ = entry_of(source_of(stream))
                if size or not self.whole:
                    member = _encoded(path[skip:]), offset, stored, size, crc, method << 2 | flags & 3
                    yield member if raw_name == member[0] else (*member, raw_name)

    def open(self, origin: Origin, folder: Folder, name: str, facts: Facts) -> Part:
        return (MemberPart if self.grouping is None else SamplePart)(self, origin, folder, name, facts)

    def joined(self, parts: Sequence[Part]) -> Sequence[tuple[Part, range]]:
        return super().joined(parts) if self.grouping is None else sewn(parts, self.grouping)


def _encoded(name: str) -> bytes:
    return name.encode("utf-8", "surrogatepass")


def _sample(sample: dict[str, Any], skip: int) -> list[Any]:
    key, last = _encoded(sample.pop("__key__")[skip:]), 0
    record: list[Any] = [key]
    for member in sample.values():
        fields = list(member)
        fields[0], fields[1], last = member[0][len(key) :], member[1] - last, member[1]
        record.append(fields)
    return record


def _write(draft: Draft, items: Iterator[Any]) -> Facts:
    index, encode, count = draft.index, msgpack.Encoder().encode, 0
    with SpooledTemporaryFile(4 * BLOCK, dir=draft.folder.path) as bounds:
        bounds.write(bytes(4))
        while arrays := list(map(encode, islice(items, _AT_ONCE))):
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
