"""The summary of a listing: a short text by which ranks and checkpoints tell whether they have the same files.

It is the number of files, a digest of their names and sizes in order, and a sketch. The sketch is an invertible
Bloom table: each file is added into three of its cells. Where two listings differ by a few files, some cell
of the difference holds just one, which can be read and taken out of the others.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from headrace._core.errors import CheckpointError
from headrace._loader.checkpoints.checkpoint import decoded

_ROWS, _COLUMNS = 3, 4
_CELL, _CHECK = 48, 4  # bytes. An entry is its checksum, and the end of "name size".
MOST_NAMED = 200_000  # of a longer list, a difference is found but not named
_MOST_LOOKED_INTO = 20_000  # of a longer list of records, so many are compared, evenly spread
_LONGEST = 300  # of a name's end; the strings of a list may be whole documents
_PLAIN = {int, float, bool, type(None)}


class Files(NamedTuple):
    """The parts of a checkpoint's ``files``. Earlier releases wrote only the first.

    Attributes:
        names: Compressed: a digest of the lists in memory, and what each step has listed, with the sizes.
        earlier: Compressed: the listings that the passes under way began with, if changes were adopted.
    """

    summary: str | None = None
    names: str = ""
    earlier: str = ""

    @classmethod
    def of(cls, text: str | None) -> Files:
        parts = text.split(" ", 4) if text else []
        return cls(" ".join(parts[:3]) or None, *parts[3:])

    @property
    def digest(self) -> str | None:
        return self.summary and self.summary.rpartition(" ")[0]

    def adoptions(self) -> list[Any]:
        """Return which steps have an earlier listing, and up to which pass."""
        return [each[:2] for each in decoded(self.earlier)] if self.earlier else []

    def text(self) -> str | None:
        return self.summary and " ".join(filter(None, self))


class Summary:
    def __init__(self) -> None:
        from hashlib import blake2b

        self._count, self._digest, self._cells = 0, blake2b(digest_size=8), [0] * (_ROWS * _COLUMNS)

    def add_files(self, names: Sequence[str], sizes: Iterable[int | None]) -> None:
        entries = [
            f"{name}\0{'' if size is None else size}".encode(errors="backslashreplace")
            for name, size in zip(short_names(names), sizes, strict=True)
        ]
        self._add(len(entries), b"\n".join(entries))
        if len(entries) <= MOST_NAMED:
            _sketch(self._cells, (entry[_CHECK - _CELL :] for entry in entries))

    def add_items(self, items: Sequence[Any]) -> None:
        kinds = set(map(type, items))
        if all(issubclass(kind, (str, os.PathLike)) for kind in kinds):
            self.add_files(list(map(os.fsdecode, items)), [None] * len(items))
        else:
            sample = (
                items if kinds <= _PLAIN else list(map(_plain, items[:: len(items) // _MOST_LOOKED_INTO + 1]))
            )
            self._add(len(items), ascii(list(sample)).encode())

    def _add(self, count: int, content: bytes) -> None:
        self._count += count
        self._digest.update(content + b"\n")

    def text(self) -> str | None:
        from base64 import b64encode

        cells = b"".join((cell % (1 << 8 * _CELL)).to_bytes(_CELL) for cell in self._cells)
        text = f"{self._count} {self._digest.hexdigest()} {b64encode(cells).decode()}"
        return text if self._count else None


def short_names(names: Sequence[str]) -> list[str]:
    """Return the last parts of the names, as few as tell them apart, so that the files may be moved."""
    paths = _paths(names)
    distinct, short, parts = len(set(paths)), [path.rpartition("/")[2] for path in paths], 1
    while len(set(short)) < distinct:
        parts += 1
        short = ends_of(paths, parts)
    return short


def ends_of(names: Sequence[str], parts: int) -> list[str]:
    return ["/".join(path.rsplit("/", parts)[-parts:]) for path in _paths(names)]


def _paths(names: Sequence[str]) -> list[str]:
    return [(_path_in(name) if "://" in name else name)[-_LONGEST:].replace("\\", "/") for name in names]


def _path_in(url: str) -> str:
    """Return it without its host, login and signature."""
    host, _, path = url.partition("::")[0].partition("?")[0].partition("://")[2].partition("/")
    return path.rstrip("/") or host.rpartition("@")[2]


def _plain(item: object, depth: int = 2) -> object:
    """Return what can be told of an item at little cost, and is the same in every process."""
    if isinstance(item, (str, os.PathLike)):
        return os.fsdecode(item).partition("?")[0].replace("\\", "/").rpartition("/")[2][:100]
    if depth and type(item) in (tuple, list, dict):
        parts: Any = item.values() if isinstance(item, dict) else item
        return [_plain(part, depth - 1) for part, _ in zip(parts, range(8), strict=False)]
    return item if type(item) in _PLAIN else None


def _sketch(cells: list[int], entries: Iterable[bytes], sign: int = 1) -> None:
    from zlib import crc32

    sums = [0] * _COLUMNS**_ROWS  # by the three cells together, so that an entry takes one addition
    for entry in entries:
        check = crc32(entry)
        sums[check % 65_521 % len(sums)] += int.from_bytes(entry) << 8 * _CHECK | check
    for columns, total in enumerate(sums):
        for row in range(_ROWS):
            cells[row * _COLUMNS + columns // _COLUMNS**row % _COLUMNS] += sign * total


def _cells(summary: str | None) -> list[int]:
    from base64 import b64decode

    size = _ROWS * _COLUMNS * _CELL
    try:
        data = b64decode((summary or "").rpartition(" ")[2])
    except ValueError:
        data = b""
    return [int.from_bytes(data[at : at + _CELL]) for at in range(0, size, _CELL)]


def _lone_entries(cells: list[int]) -> Iterator[tuple[int, bytes]]:
    """Yield each entry that a cell holds alone, after 1 if it was added, or -1 if it was taken away."""
    from zlib import crc32

    for cell in cells:
        for sign in 1, -1:
            number, check = divmod(sign * cell % (1 << 8 * _CELL), 1 << 8 * _CHECK)
            entry = number.to_bytes(_CELL).lstrip(b"\0")
            if number and crc32(entry) == check:
                yield sign, entry


def difference(before: str | None, after: str | None) -> str:
    """Say how the second listing differs from the first, with the files' names if there are few."""
    cells = [new - old for old, new in zip(_cells(before), _cells(after), strict=True)]
    sizes: dict[str, dict[int, str]] = {}
    while len(sizes) < len(cells) and (found := next(_lone_entries(cells), None)):
        sign, entry = found
        name, _, size = entry.decode(errors="ignore").rpartition("\0")
        if sign in sizes.setdefault(name, {}):
            break
        sizes[name][sign] = size
        _sketch(cells, [entry], -sign)
    changes = [
        f"{name} has {size[1] or 'no'} bytes and not {size[-1] or 'none'}"
        if len(size) > 1
        else f"{name} is {'new' if 1 in size else 'missing'}"
        for name, size in sorted(sizes.items())
    ]
    old, new = ((summary or "0").partition(" ")[0] for summary in (before, after))
    if old != new:
        changes.append(f"there are {new} files or items, and not {old}")
    elif any(cell % (1 << 8 * _CELL) for cell in cells):
        changes.append(f"{'more' if changes else 'several'} of the {new} have other names or sizes")
    return "; ".join(changes) or f"the {new} files or items are others, or in another order"


def check_same_files(saved: str | None, current: str | None) -> None:
    saved, current = Files.of(saved).summary, Files.of(current).summary
    if saved != current:
        raise CheckpointError(
            f"The list of files or items has changed since the checkpoint: {difference(saved, current)}. So the "
            "place in it is lost. Restore the list, go on with load_state_dict(state, adopt_changes=True), or "
            "start the epoch afresh. Under a trainer, build the Loader with adopt_changes=True."
        )
