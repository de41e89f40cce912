"""Gives each use of an item streams of its own, so that one use does not leave them read or closed for the next."""

from __future__ import annotations

import copy
import io
from collections.abc import Callable
from contextlib import closing
from functools import lru_cache, partial
from typing import Any

from headrace._core.settings import Limits
from headrace._io.streams.file_objects import closes_a_file, foreign_source, is_seekable
from headrace._io.streams.source import BLOCK, SliceSource, Source, is_described
from headrace._io.streams.spool import Copy, spool
from headrace._io.streams.stream import Stream, source_of
from headrace._io.streams.stream_wrapper import SCALARS, StreamWrapper

_DEEPEST = 6
_LONG = 64  # a longer sequence that begins with a number or a string is data, and not worth a scan
_IN_MEMORY = (io.BytesIO, io.StringIO)


class Kept:
    """An item whose streams are never handed out themselves."""

    def __init__(self, item: Any) -> None:
        self.item = item
        self._is_unused = True

    def use(self) -> Any:
        is_first, self._is_unused = self._is_unused, False
        return _with_streams(self.item, partial(_twin, is_first=is_first))


def keep(item: Any) -> Any:
    """Return what to store for an item that will be given more than once: itself, unless it holds streams.

    A stream that could not be read again later, such as a socket's, is copied now.
    """
    return Kept(_with_streams(item, _lasting)) if holds_streams(item) else item


def use(kept: Any) -> Any:
    """Return the item, given what ``keep`` returned."""
    return kept.use() if type(kept) is Kept else kept


def renewed(item: Any) -> Any:
    """Return an item of the user's own collection with fresh streams. Files that the user opened stay as they are."""
    return _with_streams(item, _twin) if holds_streams(item) else item


def renewed_if_ours(item: Any) -> Any:
    """Like ``renewed``, for a user who asked for no copies: files in memory stay as they are too."""
    return _with_streams(item, lambda file: file if _binary(file) is None else _twin(file))


@lru_cache(256)
def _shape(kind: type) -> str | None:
    if issubclass(kind, (io.IOBase, StreamWrapper)):
        return "stream"
    if issubclass(kind, dict):
        return "dict"
    if issubclass(kind, (list, tuple)):
        return "sequence"
    return "fields" if hasattr(kind, "__dataclass_fields__") else None


def _fields(value: Any) -> dict[str, Any]:
    return {name: getattr(value, name, None) for name in value.__dataclass_fields__}


def holds_streams(value: Any, above: tuple[int, ...] = ()) -> bool:
    """Say whether it is a stream, or has one in its dicts, lists, tuples or dataclasses.

    ``above`` has the ids of the containers on the way to it, which are not entered again.
    """
    kind: type = type(value)
    if kind in SCALARS or (shape := _shape(kind)) is None:
        return False
    if shape == "stream":
        return True
    if len(above) == _DEEPEST or id(value) in above:
        return False
    if shape == "sequence" and len(value) > _LONG and type(value[0]) in SCALARS:
        return False
    for part in value if shape == "sequence" else (value if shape == "dict" else _fields(value)).values():
        if type(part) not in SCALARS and holds_streams(part, (*above, id(value))):
            return True
    return False


def _with_streams(value: Any, change: Callable[[Any], Any], above: dict[int, Any] | None = None) -> Any:
    """Return ``value`` with each stream changed. Only the containers on the way to one are copied.

    ``above`` has those copies by their originals' ids, so that a list which contains itself is copied once.
    """
    above = above or {}
    if not holds_streams(value, tuple(above)):
        return above.get(id(value), value)
    kind: Any = type(value)
    if (shape := _shape(kind)) == "stream":
        return change(value)
    twin = value if isinstance(value, tuple) else copy.copy(value)
    above = {**above, id(value): twin}
    if isinstance(value, tuple):
        return getattr(kind, "_make", kind)([_with_streams(part, change, above) for part in value])
    put: Any = object.__setattr__ if shape == "fields" else kind.__setitem__
    parts = (
        enumerate(value) if shape == "sequence" else (value if shape == "dict" else _fields(value)).items()
    )
    for key, part in parts:
        put(twin, key, _with_streams(part, change, above))
    return twin


def _binary(file: Any) -> Stream | None:
    """Return the stream that one of headrace's files is, or is the text of. None for a user's."""
    stream = getattr(file, "stream", None) if isinstance(file, io.TextIOWrapper) else file
    return stream if type(stream) is Stream else None


def _lasting(file: Any) -> Any:
    """Return ``file``, or else a view or a copy of it, so that ``_twin`` works on it at any later time."""
    if file.closed or type(file) in _IN_MEMORY:
        return file
    if (stream := _binary(file)) is not None:
        if not _lasts(source := source_of(stream)):
            copied = spool(source.name, source.blocks(), Limits.from_environment())
            stream._source = Copy(copied, source)
            source.release()
        return file
    # Such as a wrapped TarFile or ZipFile, or a log.
    if (
        not hasattr(file, "read")
        or hasattr(file, "namelist")
        or not getattr(file, "readable", lambda: True)()
    ):
        return file
    name = str(getattr(file, "name", None) or "a file")
    is_text = isinstance(file.read(0), str)
    if not is_text and is_seekable(file):  # it stays open, since other items may hold it too
        return Stream(SliceSource(name, foreign_source(name, file), 0, None), file.tell())
    with closing(file):
        if is_text:
            return io.StringIO(file.read())
        return Stream(spool(name, iter(partial(file.read, BLOCK), b""), Limits.from_environment()))


def _lasts(source: Source) -> bool:
    if source.random_access:
        return not closes_a_file(source)
    layer: Source | None = source
    while layer is not None:
        if hasattr(layer, "settle"):  # a passing member: each later use would decompress its archive again
            return False
        layer = layer.parent
    return source.rewindable and is_described(source)


def _twin(file: Any, is_first: bool = False) -> Any:
    """Return another handle at the same position. The first may take over a connection that is open already."""
    stream = _binary(file)
    if (stream is None and type(file) not in _IN_MEMORY) or file.closed:
        return file
    twin = copy.copy(file)
    if (own := _binary(twin)) is not None and not is_first:
        source = source_of(own)
        # Two readers of one connection or decompressor would keep making it start again.
        if (source.remote or not source.random_access) and is_described(source):
            own._source = copy.deepcopy(source)
    return twin
