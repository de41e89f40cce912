"""What each kind of file provides: a way to build its index, and a way to read by it."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

from headrace._core.errors import ReadError
from headrace._index.drafts import Draft
from headrace._index.folders import Folder
from headrace._index.mappings import mapped, most_mappings
from headrace._index.origins import Origin, Watch, Watched, changed
from headrace._index.sealed import Facts, read_facts
from headrace._io.local import FileSource

# The offset and the size of the bytes to read for an item, and what else making it takes.
Location: TypeAlias = tuple[int, int, Any]


class Part:
    """The items of one file.

    Attributes:
        data: The bytes that offsets refer to: the file's, or its copy's.
    """

    def __init__(self, origin: Origin, folder: Folder, name: str, facts: Facts) -> None:
        self.origin, self.folder, self.facts, self.count = origin, folder.path, facts, facts["count"]
        self._index = Mapping(origin.name, folder.path_of(name), facts["crc"])
        if copy := facts["copy"]:
            path = folder.path_of(copy["name"])
            watches = [*origin.watches, Watch(f"The cached copy of {origin.name}", path)]
            self.data = Watched(origin.name, FileSource(path), copy["size"], watches)
        else:
            self.data = Watched(origin.name, origin.root, facts["length"], origin.watches)

    def locate(self, row: int) -> Location:
        raise NotImplementedError

    def make(self, detail: Any, data: bytes) -> Any:
        """Return the item, given the last part of its location and the bytes there."""
        raise NotImplementedError

    def item(self, row: int) -> Any:
        offset, size, detail = self.locate(row)
        return self.make(detail, self.data.read_range(offset, size))

    def place(self, row: int) -> str:
        raise NotImplementedError


class Format(Protocol):
    """A reader with its options."""

    def options(self) -> list[Any]:
        """Return, as plain JSON values, all that the index depends on apart from the file."""

    def build(self, draft: Draft) -> Facts:
        """Write the index's body. Return its facts, with the number of items as ``count``."""

    def open(self, origin: Origin, folder: Folder, name: str, facts: Facts) -> Part: ...

    def joined(self, parts: Sequence[Part]) -> Sequence[tuple[Part, range]]:
        """Return the rows that make up the whole, in order."""
        return [(part, range(part.count)) for part in parts]


class Mapping:
    """A sealed file's bytes, mapped on first use. Past a limit, those mapped earliest are let go."""

    __slots__ = ("__weakref__", "_crc", "_name", "_path", "view")

    def __init__(self, name: str, path: str, crc: int) -> None:
        self._name, self._path, self._crc = name, path, crc
        self.view: memoryview | None = None

    def load(self) -> memoryview:
        try:
            view = mapped(self._path)
        except FileNotFoundError:
            raise changed(f"The index of {self._name}") from None
        except OSError as error:
            raise ReadError(f"Cannot map the index of {self._name} into memory: {error}.") from error
        if (read_facts(self._path) or {}).get("crc") != self._crc:
            raise changed(self._name)
        while len(_loaded) >= most_mappings():
            if oldest := _loaded.popleft()():
                oldest.view = None
        _loaded.append(weakref.ref(self))
        self.view = view
        return view


_loaded: deque[weakref.ref[Mapping]] = deque()
