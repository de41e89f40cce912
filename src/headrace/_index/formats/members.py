"""Indexes of the members of tars and zips, singly or as samples.

The body is a MessagePack array for each item, then the offset of each array and of the end, as 32-bit
numbers. A member is ``[name, *where]``, and a sample ``[key, [suffix, *where], ...]``. Names are UTF-8
bytes, without the archive's path. ``where`` is:

- in a tar, ``start, size``; for a sparse file, ``position, None``, from which the tar is read again;
- in a zip, ``offset, stored, size, crc, method << 2 | flags``, then the header's name if it differs.

In a sample, the first number of each member after the first counts from that of the one before it.

In version 2, which is written only for the samples of a tar, most have the form in ``sample_layouts``.

The fact ``notes`` has the name of a member or a sample for each thing that a reader would report: ``unmatched``
(by the masks, as are all the others), ``apart`` and ``twice``.

The fact ``metadata`` says whether an index of samples has passed over a ``__meta__`` folder. An index without
that fact is older: it has that folder's files as samples and, if members are read whole, lacks the empty ones.
The fact ``moved`` marks an index that has an empty row and has passed over a leftover. It may have as many rows
as an older one, but not the same.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain, islice
from struct import pack
from tempfile import SpooledTemporaryFile
from typing import Any

from msgspec import msgpack

from headrace._cache.fs.atomic import writing
from headrace._core.errors import LimitError
from headrace._core.settings import Limits
from headrace._index.formats.base import Format, Part, StoredIndex
from headrace._index.formats.member_readers import MemberPart, SamplePart
from headrace._index.formats.sample_layouts import SampleLayouts
from headrace._index.formats.split_samples import Grouping, join_split_samples
from headrace._index.index_file import Facts
from headrace._index.origins import NotIndexableError
from headrace._index.writer import IndexWriter
from headrace._io.archives.detection import archive_kind, uncompressed
from headrace._io.archives.members import Member
from headrace._io.archives.selection import Selection
from headrace._io.archives.tar import Archive
from headrace._io.archives.tar_walk import Batch, walk
from headrace._io.archives.zip import entry_of, zip_blocks
from headrace._io.streams.source import BLOCK, Source
from headrace._io.streams.stream import source_of

_AT_ONCE = 1024


class Members(Format):
    def __init__(
        self, kind: str | None, masks: list[str], whole: bool, grouping: Grouping | None, limits: Limits
    ) -> None:
        self.kind, self.masks, self.whole, self.grouping, self.limits = kind, masks, whole, grouping, limits

    def options(self) -> list[Any]:
        return ["members", self.kind, sorted(set(self.masks)), self.whole, self.grouping is not None]

    def selection(self, name: str) -> Selection:
        return Selection(name, self.masks)

    def build(self, writer: IndexWriter) -> Facts:
        name = writer.origin.name
        writer.origin.require_binary()
        source = writer.with_ranges(uncompressed(writer.source, self.limits))
        kind = self.kind or archive_kind(source)
        if kind == "rar":
            raise NotIndexableError(f"Cannot index {name}: a rar has no random access. Use .unpack().")
        notes: dict[str, str] = {}
        members = chain.from_iterable((self._in_tar if kind == "tar" else self._in_zip)(source, name, notes))
        layouts = None
        if self.grouping is not None and kind == "tar":
            layouts, writer.index.version = SampleLayouts(), 2
        rows: Iterator[Any] = members if self.grouping is None else self.grouping(members, notes.setdefault)
        if self.whole:
            rows = _noting_empty(rows, 1 if kind == "tar" else 2, self.grouping is not None, notes.setdefault)
        if self.grouping is None:
            facts = _write(writer, map(msgpack.Encoder().encode, rows))
        else:
            facts = _write(writer, _sample_rows(rows, layouts))
        if None not in (notes.pop("empty", None), notes.pop("leftover", None)):
            facts["moved"] = True
        facts["count"] -= len(layouts or ())
        metadata = notes.pop("metadata", None) is not None
        return {"kind": kind, "metadata": metadata, **facts, **({"notes": notes} if notes else {})}

    def _found(self, name: str, where: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return a member as it is stored, or as it is grouped."""
        return (_encoded(name), *where) if self.grouping is None else (name, where)

    def _in_tar(self, source: Source, name: str, notes: dict[str, str]) -> Iterator[list[Any]]:
        selection, bare = self.selection(name), self.selection(name)
        archive, bare.prefix = Archive(source, selection, self.limits), ""
        for found in walk(source, 0, self.limits):
            if isinstance(found, Batch):
                yield self._in_batch(found, bare)
                continue
            for path, stream in archive.of_entry(found):
                member = source_of(stream)
                where = (member.start, member.length) if type(member) is Member else (found.offset, None)
                yield [self._found(path[len(selection.prefix) :], where)]
        selection.refuse_lost_links()
        _note_passed_over(notes, selection, bare)

    def _in_batch(self, batch: Batch, bare: Selection) -> list[Any]:
        base, single = batch.base, self.grouping is None
        return [
            (path.encode("utf-8", "surrogatepass"), base + start, stop - start)
            if single
            else (path, (base + start, stop - start))  # as in _found, without the cost of the call
            for path, (start, stop) in zip(bare.paths(batch.names), batch.spans, strict=True)
            if path
        ]

    def _in_zip(self, source: Source, name: str, notes: dict[str, str]) -> Iterator[list[Any]]:
        skip = len((selection := self.selection(name)).prefix)
        for _, records in zip_blocks(source, selection, None, self.limits):
            members = []
            for path, stream in records:
                _, raw_name, offset, method, flags, crc, stored, size, _ = entry_of(source_of(stream))
                path, where = path[skip:], (offset, stored, size, crc, method << 2 | flags & 3)
                members.append(self._found(path, where if raw_name == _encoded(path) else (*where, raw_name)))
            yield members
        _note_passed_over(notes, selection)

    def open(self, stored: StoredIndex) -> Part:
        part = MemberPart if self.grouping is None else SamplePart
        return part(stored, self.selection, self.whole, self.limits)

    def joined(self, parts: Sequence[Part]) -> Sequence[tuple[Part, range]]:
        return super().joined(parts) if self.grouping is None else join_split_samples(parts, self.grouping)


def _encoded(name: str) -> bytes:
    return name.encode("utf-8", "surrogatepass")


def _noting_empty(
    rows: Iterator[Any], size_at: int, are_samples: bool, note: Callable[[str, str], object]
) -> Iterator[Any]:
    """Pass the rows on, and note if one has no bytes. ``size_at`` is the place of the size in a ``where``."""
    for row in rows:
        if are_samples:
            for suffix, where in row.items():
                if suffix != "__key__" and where[size_at] != 0:
                    break
            else:
                note("empty", "")
        elif row[1 + size_at] == 0:
            note("empty", "")
        yield row


def _note_passed_over(notes: dict[str, str], *selections: Selection) -> None:
    if any(selection.left_out for selection in selections):
        notes["leftover"] = ""
    refused = max(selection.unmatched for selection in selections)
    if refused and not any(selection.matched for selection in selections):
        notes["unmatched"] = refused


def _sample_rows(samples: Iterator[dict[str, Any]], layouts: SampleLayouts | None) -> Iterator[bytes]:
    for sample in samples:
        key = sample.pop("__key__").encode("utf-8", "surrogatepass")
        yield (layouts is not None and layouts.short_form(key, sample)) or _long_form(key, sample)
    if layouts is not None:
        yield from layouts.rows()


def _long_form(key: bytes, members: dict[str, Any]) -> bytes:
    record: list[Any] = [key]
    last = 0
    for suffix, (first, *rest) in members.items():
        record.append((_encoded(suffix), first - last, *rest))
        last = first
    return msgpack.encode(record)


def _write(writer: IndexWriter, rows: Iterator[bytes]) -> Facts:
    index, count = writer.index, 0
    with SpooledTemporaryFile(4 * BLOCK, dir=writer.folder.path) as bounds:
        bounds.write(bytes(4))
        while arrays := list(islice(rows, _AT_ONCE)):
            _, *ends = accumulate(map(len, arrays), initial=index.size)
            index.write(b"".join(arrays))
            if index.size >> 32:
                raise LimitError(
                    f"Cannot index {writer.origin.name}: its names pass 4 GiB. Split the archive."
                )
            with writing(index.path):
                bounds.write(pack(f"<{len(ends)}I", *ends))
            count += len(ends)
        table = index.size
        bounds.seek(0)
        while block := bounds.read(BLOCK):
            index.write(block)
    return {"count": count, "table": table}
