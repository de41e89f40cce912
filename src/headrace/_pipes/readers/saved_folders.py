"""Tells which files of a saved dataset are its data, when a reader is given the whole folder.

Lanes get different files, so the verdict on one rests on what was listed, never on what came before it. A file is
left out for another only if that one is sure to reach the reader. Otherwise it is refused.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, TypeAlias, TypeVar

from headrace._core.cursor import Cursor, Run
from headrace._core.errors import ReadError
from headrace._core.graph import Graph, Node
from headrace._io.compression.codecs import DecodedSource
from headrace._io.patterns import is_url
from headrace._io.placeholders import refuse_placeholder
from headrace._io.streams.local import FileSource
from headrace._io.streams.source import Source
from headrace._io.streams.stream import Stream, source_of
from headrace._io.url_names import public_name
from headrace._pipes.readers.rows import RowReader
from headrace._pipes.sources.files import Files
from headrace._pipes.sources.iterable_wrapper import IterableWrapper
from headrace._pipes.transforms.repeating import Cycler
from headrace._pipes.transforms.skip_errors import ErrorSkipper

T = TypeVar("T")
Folder: TypeAlias = Mapping[str, Callable[[], Source]]  # how to open each file, by its base name

_NOTES = re.compile(r"(?i)(readme|licen[sc]e)(\.(md|txt|rst))?")


class FolderReader(RowReader):
    """A reader that may be given whole folders, of which not every file is data."""

    _traits = RowReader._traits

    def _folders(self, run: Run | None) -> SavedFolders:
        raise NotImplementedError

    def _run(self, cursor: Cursor) -> Iterator[Any]:
        shared = cursor.run.shared  # once a run, as interleave starts the reader for each file
        if self not in shared:
            shared[self] = self._folders(cursor.run)
        return self._rows(cursor, shared[self].is_data)

    def _data_test(self) -> Callable[[Source], bool]:
        return self._folders(None).is_data


class SavedFolders:
    """The folders of the files that a pipe gives. A subclass has the rules of one library."""

    def __init__(self, files: Iterable[Any], run: Run | None = None) -> None:
        steps = Graph(files).nodes() if isinstance(files, Node) else []
        self._gives_all = all(map(_passes_all, steps))
        self.listed: dict[str, dict[str, Callable[[], Source]]] = {}
        self._on_disk: dict[str, Folder] = {}
        for name, opener in (file for step in steps for file in _files_of(step, run)):
            folder, base = _split(name)
            self.listed.setdefault(folder, {})[base] = opener

    def is_data(self, source: Source) -> bool:
        """Say whether to read this file. Raise if that is in doubt."""
        folder, base = _split(_stored_name(source))
        if _NOTES.fullmatch(base):
            return False
        if is_listed := base in self.listed.get(folder, ()):
            files: Folder | None = self.listed[folder]
        else:
            files = self._look_in(folder) if isinstance(source, FileSource) else None
        verdict = self._judge(folder, base, source, files)
        if isinstance(verdict, str) and not (is_listed and self._gives_all):
            raise ReadError(
                f"{folder}{base} {verdict}, so reading it may repeat samples. Give the reader hr.files() of the "
                "folder, with no filter between them, or of a pattern that matches only the files to read."
            )
        return verdict is True

    def _judge(self, folder: str, base: str, source: Source, files: Folder | None) -> bool | str:
        """Say whether it is data, or else how it repeats other data. ``files`` are its folder's, if they are known."""
        raise NotImplementedError

    def _look_in(self, folder: str) -> Folder:
        if folder not in self._on_disk:
            self._on_disk[folder] = {
                base: partial(FileSource, folder + base) for base in os.listdir(folder or ".")
            }
        return self._on_disk[folder]

    def require(self, manifest: str, choices: Iterable[str]) -> None:
        """Raise unless one of these files is there. Their paths are relative to the ``manifest`` that names them."""
        folder, base = _split(manifest)
        paths = [folder + choice.replace("/", "/" if "://" in folder else os.sep) for choice in choices]
        if base in self.listed.get(folder, ()):
            is_there = any(name in self.listed.get(place, ()) for place, name in map(_split, paths))
        else:
            is_there = any(map(os.path.exists, paths))
        if not is_there:
            raise ReadError(
                f"{manifest} names {paths[0]}, which is missing. Fetch it, or read only what is there by a "
                f"pattern such as *{os.path.splitext(paths[0])[1]}*."
            )


def read_manifest(source: Source, kind: type[T]) -> T:
    """Return the JSON file that describes a folder, as a ``kind``."""
    import msgspec

    name, text = public_name(source.name), source.read_rest(0)
    source.release()
    refuse_placeholder(name, text)
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ReadError(
            f"{name} is corrupt, or does not describe data of this format: {error}. "
            "Fetch it again, or leave it out by a pattern that matches only the data."
        ) from error


def _files_of(step: Node, run: Run | None) -> Iterator[tuple[str, Callable[[], Source]]]:
    """Yield the name of each file that ``step`` is known to give, and a function that opens it."""
    if isinstance(step, Files):
        found = (run and run.listings.get(id(step), {}).get("")) or step._listing()
        for name, version in zip(found.names, found.versions, strict=True):
            yield name, partial(step._source, name, version)
    elif isinstance(step, IterableWrapper) and isinstance(step.iterable, (list, tuple, set, frozenset)):
        for item in step.iterable:
            if isinstance(item, (str, os.PathLike)) and not is_url(path := os.fspath(item)):
                yield path, partial(FileSource, path)
            elif isinstance(item, tuple) and item and isinstance(item[-1], Stream) and not item[-1].closed:
                yield _stored_name(source_of(item[-1])), partial(source_of, item[-1])


def _stored_name(source: Source) -> str:
    return _stored_name(source.parent) if isinstance(source, DecodedSource) else source.name


def _split(name: str) -> tuple[str, str]:
    """Return a file's folder, with the separator, and its base name."""
    path = (
        public_name(name).partition("?")[0] if name.startswith(("http://", "https://")) else public_name(name)
    )
    cut = max(path.rfind("/"), path.rfind(os.sep)) + 1
    return path[:cut], path[cut:]


def _passes_all(step: Node) -> bool:
    """Say whether every file that it takes goes on, in one lane or another."""
    traits = step._traits
    return not traits.is_users and (
        traits.same_files
        or traits.combines == "all"
        or traits.does in ("gives files", "shuffles", "dispatches", "prefetches")
        or isinstance(step, (IterableWrapper, Cycler, ErrorSkipper))
    )
