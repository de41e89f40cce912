"""The members of a zip, checked against their CRCs. A position is an offset into the directory."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from functools import partial
from struct import Struct
from typing import Any

from headrace._core.errors import ReadError
from headrace._core.settings import Limits
from headrace._io.codecs import decode
from headrace._io.inflate import fastest, new_inflater
from headrace._io.layers import Layer, damaged
from headrace._io.selection import Blocks, Selection, follow_links, link_target, safe_name
from headrace._io.source import BytesSource, SequentialSource, SliceSource, Source, is_described
from headrace._io.spool import with_random_access
from headrace._io.stream import Stream
from headrace._io.zip_directory import Directory, Entry, broken

_STORED, _DEFLATED, _LZMA = 0, 8, 14
_CODECS = {_DEFLATED: "deflate", 12: "bz2", _LZMA: "lzma", 20: "zstd", 93: "zstd", 95: "lzma"}
_LOCAL = Struct("<4s22xHH").unpack_from
_SMALL_MEMBER = 1 << 20
_INFLATED_AT_ONCE = 32 << 10  # whatever the directory claims, this cannot give more than 33 MiB
_BLOCK_BYTES, _BLOCK_MEMBERS = 256 << 10, 256
_LONGEST_LINK = 4096


def zip_blocks(source: Source, selection: Selection, position: int | None, limits: Limits) -> Blocks:
    """Yield the files of a zip, links to them included, in the order of its directory."""
    source = with_random_access(source, limits)
    layer, directory = Layer(source, limits), Directory(source)
    named: dict[str, Entry] = {}
    length, produced = source.size() or 0, 0

    def step(entry: Entry) -> Entry | None:
        if not named:
            named.update((safe_name(each.name), each) for _, each in directory.entries() if _is_file(each))
        return named.get(link_target(entry.name, _target(source, entry)) or "")

    for start, entries in _groups(directory, position or 0):
        records: list[tuple[str, Any]] = []
        for path, listed in zip(selection.paths([entry.name for entry in entries]), entries, strict=True):
            if path is None:
                continue
            if (entry := follow_links(listed, _is_link, step) if listed.is_link else listed) is None:
                selection.lose_link(listed.name, _target(source, listed))
                continue
            produced += entry.size
            if entry.size > _SMALL_MEMBER:
                layer.check(path, entry.stored, entry.size)
                records.append((path, Stream(_LargeMember(path, source, layer, entry))))
                continue
            if selection.as_bytes:
                try:
                    records.append((path, _content(path, source, entry)))
                    continue
                except ReadError:  # its stream raises the same, and at the member's own turn
                    pass
            records.append((path, Stream(_SmallMember(path, source, layer, entry))))
        layer.expanded(length, produced)
        yield start, records
    selection.warn_of_lost_links()


def _is_file(entry: Entry) -> bool:
    return entry.size > 0 or not entry.name.endswith(("/", "\\"))


def _is_link(entry: Entry) -> bool:
    return entry.is_link and entry.size <= _LONGEST_LINK


def _target(source: Source, link: Entry) -> str:
    return _content(f"{source.name}/{link.name}", source, link).decode("utf-8", "surrogateescape")


def _groups(directory: Directory, start: int) -> Iterator[tuple[int, list[Entry]]]:
    group: list[Entry] = []
    size = 0
    for position, entry in directory.entries(start):
        if size > _BLOCK_BYTES or len(group) == _BLOCK_MEMBERS:
            yield start, group
            start, group, size = position, [], 0
        if entry.size or _is_file(entry):
            group.append(entry)
            size += entry.size
    yield start, group


def _content(path: str, archive: Source, entry: Entry) -> bytes:
    """Return a small member whole: in one read and one call where that works, or else the careful way."""
    _, raw_name, offset, method, flags, crc, stored, size, _ = entry
    most = _INFLATED_AT_ONCE if method == _DEFLATED else _SMALL_MEMBER if method == _STORED else -1
    if stored <= most and not flags & 1:
        data = archive.read_at(offset, 30 + len(raw_name) + 64 + stored)  # 64 for the usual extra fields
        if data.startswith(raw_name, 30) and len(data) >= 30:
            signature, named, extra = _LOCAL(data)
            start = 30 + named + extra
            data = data[start : start + stored]
            try:
                data = fastest.decompress(data, -15, size or 1) if method else data
            except fastest.error:
                signature = b""
            if signature == b"PK\3\4" and len(data) == size and fastest.crc32(data) == crc:
                return data
    return b"".join(block for _, block in _checked(path, archive, entry))


def _checked(path: str, archive: Source, entry: Entry) -> Generator[tuple[int, bytes], None, None]:
    """Yield a member's blocks. The last is held back until the CRC is known to be right."""
    done, crc, last = 0, 0, b""
    for block in _decoded(path, archive, entry):
        crc, done = fastest.crc32(block, crc), done + len(block)
        if done > entry.size:
            break
        if done < entry.size:
            yield done - len(block), block
        else:
            last = block
    if done != entry.size or crc != entry.crc:
        raise broken(archive, f"is corrupt: {entry.name} does not match its size and checksum (CRC)")
    yield done - len(last), last


def _decoded(path: str, archive: Source, entry: Entry) -> Iterator[bytes]:
    if entry.flags & 1:
        raise damaged("unsupported", f"{path} is encrypted. Extract the zip with its password first.")
    if entry.method != _STORED and entry.method not in _CODECS:
        raise damaged(
            "unsupported",
            f"{path} uses zip compression method {entry.method}, which is not supported. "
            "Extract the zip with 7-Zip or unzip first.",
        )
    header = archive.read_fully(entry.offset, 30 + len(entry.raw_name))
    if len(header) < 30 or header[:4] != b"PK\3\4" or _slashed(header[30:]) != _slashed(entry.raw_name):
        raise broken(archive, f"is corrupt: the header of {entry.name} does not match the directory")
    stored = SliceSource(path, archive, entry.offset + 30 + sum(_LOCAL(header)[1:]), entry.stored)
    if entry.method == _STORED or not entry.stored:
        yield from stored.blocks()
        return
    stream = Stream(stored)
    new: Any = new_inflater if entry.method == _DEFLATED else None
    if entry.method == _LZMA:
        new = partial(_ZipLzma, entry)
    yield from decode(_CODECS[entry.method], stream, new, inside="zip")


def _slashed(name: bytes) -> bytes:
    return name.replace(b"\\", b"/")


class _ZipLzma:
    """Zip's header for LZMA is the usual one with four bytes before it, and without the size."""

    def __init__(self, entry: Entry) -> None:
        import lzma

        has_end_marker = entry.flags & 2
        self._size = b"\xff" * 8 if has_end_marker else entry.size.to_bytes(8, "little")
        self._decompressor = lzma.LZMADecompressor(lzma.FORMAT_ALONE)

    def decompress(self, data: bytes, max_length: int) -> bytes:
        if self._size:
            data, self._size = data[4:9] + self._size + data[9:], b""
        return self._decompressor.decompress(data, max_length)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._decompressor, name)


class _SmallMember(Source):
    __slots__ = ("_data", "_entry", "layer", "parent")
    parent: Source

    def __init__(self, name: str, parent: Source, layer: Layer, entry: Entry) -> None:
        self.name = name
        self.parent = parent
        self.layer = layer
        self._entry = entry
        self._data: bytes | None = None

    def read_at(self, offset: int, size: int) -> bytes:
        data = self._data = self.read_rest(0)
        return data[offset : offset + size]

    def read_rest(self, offset: int) -> bytes:
        return (self._data or _content(self.name, self.parent, self._entry))[offset:]

    def size(self) -> int:
        return self._entry.size

    def release(self) -> None:
        self._data = None

    def __reduce__(self) -> tuple[Any, ...]:
        if is_described(self.parent):
            return _SmallMember, (self.name, self.parent, self.layer, self._entry)
        return BytesSource, (self.name, self.read_rest(0))


class _LargeMember(SequentialSource):
    """Read in order even if it is stored, since only that checks the CRC."""

    parent: Source

    def __init__(self, name: str, parent: Source, layer: Layer, entry: Entry) -> None:
        super().__init__(name)
        self.parent, self.layer, self._entry, self._end = parent, layer, entry, entry.size

    def _produce(self, offset: int) -> Generator[tuple[int, bytes], None, None]:
        return _checked(self.name, self.parent, self._entry)
