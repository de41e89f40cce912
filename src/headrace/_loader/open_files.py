"""Finds the open files that pipes hold, and refuses those whose items would be lost.

A file has one position. Lanes that share it take each other's bytes, and a later epoch finds it used up.
"""

from __future__ import annotations

import io
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from types import FunctionType
from typing import Any, NamedTuple

from headrace._core.errors import UsageError
from headrace._core.graph import Graph, Node
from headrace._core.traits import is_users
from headrace._io.formats.text_stream import TextStream
from headrace._io.streams.file_objects import is_seekable
from headrace._io.streams.stream import Stream
from headrace._io.streams.stream_wrapper import StreamWrapper
from headrace._loader.workers.descriptors import own_position
from headrace._pipes.sources.iterable_wrapper import IterableWrapper

_COPYABLE = (io.BytesIO, io.StringIO, Stream, TextStream)
_ALSO_FILES = (("tempfile", "_TemporaryFileWrapper"), ("codecs", "StreamReaderWriter"))
_FIRST_ITEMS = (10_000, 100, 10, 0)  # how many are looked at in each container, by depth
_NO_FILES = (str, int, float, type(None), FunctionType, Node)  # most attributes, passed over quickly
_MOST_AT_A_DEPTH = 100_000


class _Held(NamedTuple):
    """A readable file in an attribute of a pipe. ``is_item`` if a wrapper hands it on, to be read through."""

    holder: str
    file: Any
    is_item: bool

    def refusal(self, why: str) -> UsageError:
        return UsageError(
            f"{self.holder} holds an open {type(self.file).__name__}, which {why}. Instead, pass the path, "
            "as in hr.files(path), or have a pipe open the file in __iter__."
        )


def check_unshared(pipe: Node) -> None:
    """Refuse every open file, for a lane that has other lanes in its process."""
    for held in _held_in(pipe):
        raise held.refusal("the lanes of one process would share")


def own_positions(pipe: Node) -> None:
    """Give this worker process a position of its own in each open file, or refuse the file."""
    for held in _held_in(pipe):
        try:
            descriptor = held.file.fileno()
        except (AttributeError, NotImplementedError, OSError):  # it is in memory, or a part of another file
            is_own = isinstance(held.file, _COPYABLE) or is_seekable(held.file)
        else:  # a pipe's own writable file may be a log, where workers would overwrite each other
            is_own = own_position(descriptor, even_if_writable=held.is_item)
        if not is_own:
            raise held.refusal("workers would share: only a regular, read-only file on Linux is safe")


def check_not_used_up(pipe: Node, starts: dict[_Held, int | None]) -> None:
    """Refuse a wrapped file that has moved since an earlier pass began. ``starts`` records where that was.

    A user's pipe that holds a file is left to seek back itself.
    """
    for held, start in starts.items():
        if start is None or _position(held.file) != start:
            raise held.refusal("an earlier pass has used up")
    starts.update((held, _position(held.file)) for held in _held_in(pipe) if held.is_item)


def _position(file: Any) -> int | None:
    with suppress(NotImplementedError, OSError, ValueError):  # it is closed, one-way, or text after next()
        return int(file.tell())
    return None


def _held_in(pipe: Node) -> Iterator[_Held]:
    """Yield the readable files in the graph, except those that each lane or pass gets a deep copy of."""
    for node in Graph(pipe).nodes():
        for name, value in vars(node).items():
            if isinstance(value, _NO_FILES) or not (files := list(filter(_is_readable, _files_in(value)))):
                continue
            from headrace._pipes.map_style.steps import SequenceWrapper

            is_wrapper = isinstance(node, (IterableWrapper, SequenceWrapper))
            is_copied = node.deepcopy if isinstance(node, IterableWrapper) else is_users(node)
            if not (is_copied and all(isinstance(file, _COPYABLE) for file in files)):
                yield from (_Held(f"{type(node).__name__}.{name}", file, is_wrapper) for file in files)


def _files_in(value: Any) -> Iterator[Any]:
    """Yield the files in ``value``, and among the first items of its nested lists, tuples and dicts."""
    types = io.IOBase, StreamWrapper, *(getattr(sys.modules.get(at), name, ()) for at, name in _ALSO_FILES)
    level = [value]
    for most in _FIRST_ITEMS:
        if kinds := {kind for kind in set(map(type, level)) if issubclass(kind, types)}:
            files = (each for each in level if type(each) in kinds)
            yield from (file.file_obj if type(file) is StreamWrapper else file for file in files)
        containers = (each for each in level if issubclass(type(each), (list, tuple, dict)))
        heads = (islice(_parts(each), most) for each in containers)
        level = list(islice(chain.from_iterable(heads), _MOST_AT_A_DEPTH))


def _parts(container: Any) -> Iterable[Any]:
    """Return a container's items without calling a subclass's methods, which may load or draw."""
    if isinstance(container, dict):
        return dict.values(container)
    return list.__iter__(container) if isinstance(container, list) else tuple.__iter__(container)


def _is_readable(file: Any) -> bool:
    with suppress(AttributeError, ValueError):  # a StreamWrapper of something else, or a detached file
        return not file.closed and bool(file.readable())
    return False
