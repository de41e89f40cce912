"""Which pipes can be indexed, and how: the files of a pipe, and the format that its reader stands for."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from headrace._core.cursor import Cursor, Run
from headrace._core.graph import Graph, Node, clone, rewire
from headrace._core.traits import is_users, traits_of
from headrace._index.origins import NotIndexableError, Origin
from headrace._io.patterns import mask_list
from headrace._io.streams.source import Source
from headrace._io.streams.stream import Stream
from headrace._io.url_names import public_name
from headrace._pipes.readers.archives import warn_of_no_match
from headrace._pipes.readers.chunks import StreamReader
from headrace._pipes.readers.reading import named_data
from headrace._pipes.readers.webdataset import FAULTS, WebDataset, sample_error
from headrace._pipes.shuffling.shuffle import RandomPipe
from headrace._pipes.sources.files import Files, Found
from headrace._pipes.sources.iterable_wrapper import IterableWrapper
from headrace._pipes.splitting.sharding import ShardingFilter

if TYPE_CHECKING:
    from headrace._index.builder import Builder
    from headrace._index.file_table import FileTable
    from headrace._index.formats.base import Format, Part

_WHAT_CAN = (
    "What can be indexed: hr.files itself, perhaps with .filter() and then .read_from_stream(). Or files "
    "(hr.files, hr.download, .unpack, FileLister, FileOpener or a list of paths, filtered or not), perhaps "
    ".decompress(), and then one reader: load_from_archive, load_from_tar or load_from_zip (perhaps with "
    ".read_from_stream() and .webdataset()), readlines, parse_csv, parse_csv_as_dict, parse_jsonl, "
    "parse_parquet, parse_arrow or parse_mds."
)


class IndexPlan(NamedTuple):
    """A reader and its files. ``whole`` and ``samples``: ``read_from_stream`` and ``webdataset`` follow it."""

    files: Any
    reader: Any
    whole: bool
    samples: bool
    allow_pieces: bool

    def origins(self) -> list[Origin]:
        pair = getattr(self.reader, "_named_data", named_data)
        origins = []
        for item in _alone(clone(self.files)) if isinstance(self.files, Node) else self.files:
            origins.append(Origin(*pair(item, self.reader)))
            origins[-1].source.release()
        if hasattr(self.reader, "_data_test"):  # it is given whole folders, of which not all is data
            is_data = self.reader._data_test()
            origins = [origin for origin in origins if is_data(origin.source)]
        return origins

    def builder(self, home: str) -> Builder:
        from headrace._index.builder import Builder

        return Builder(self.format(), home, self.reader._limits)

    def format(self) -> Format:
        grouping = partial(_samples, allow_pieces=self.allow_pieces)
        options = (self.whole, grouping if self.samples else None) if self.whole or self.samples else ()
        return self.reader._index_format(*options)  # type: ignore[no-any-return]

    def warn_as_a_pass_would(self, parts: Sequence[Part]) -> None:
        """Warn of what was noted when the archives were indexed, or raise if it is an error."""
        first: dict[str, tuple[str, str]] = {}
        notes = [part.facts.get("notes", {}) for part in parts]
        for part, noted in zip(parts, notes, strict=True):
            for fault, name in noted.items():
                first.setdefault(fault, (part.origin.name, name))
        for fault, (archive, name) in first.items():
            if fault in FAULTS and not self.allow_pieces:
                raise sample_error(fault, os.path.join(archive, name))
            if fault == "unmatched" and all(fault in noted for noted in notes):
                warn_of_no_match(mask_list(self.reader.masks), archive, name)


class WholeFiles(NamedTuple):
    """``hr.files``, the last of the filters below it, and whether ``read_from_stream`` follows."""

    files: Files
    last: Any
    whole: bool

    def table(self) -> FileTable:
        from headrace._index.file_table import FileTable

        found, open_source = list_once(self.files)
        if self.last is not self.files:
            found = list(self._filtered(found, open_source))
        return FileTable(found, open_source, self.whole)

    def _filtered(self, found: Found, open_source: Callable[[str, Any], Source]) -> Iterator[tuple[str, Any]]:
        latest = found[0]

        def files() -> Iterator[tuple[str, Stream]]:
            nonlocal latest
            for latest in found:
                yield public_name(latest[0]), Stream(open_source(*latest))

        *_, first, lister = Graph(last := clone(self.last)).nodes()
        rewire(first, {id(lister): IterableWrapper(files(), deepcopy=False)})
        return (latest for _ in _alone(last))  # a filter takes no item early


def whole_files(pipe: Any) -> WholeFiles | None:
    """Return the parts of ``pipe`` if its items are the files of ``hr.files`` themselves."""
    step = last = pipe.datapipe if (whole := _reads_whole(pipe)) else pipe
    while traits_of(step).does == "filters" and step._traits.indexable and len(step._inputs()) == 1:
        (step,) = step._inputs()
    return WholeFiles(step, last, whole) if isinstance(step, Files) and not is_users(step) else None


def list_once(files: Files) -> tuple[Found, Callable[[str, Any], Source]]:
    """Return the files, and what opens one. The pipe would keep a store's listing, at ten times a table's size."""
    twin = copy(files)
    if files._buckets is None:
        return twin._found()[0], twin._source
    twin._buckets = buckets = copy(files._buckets)
    buckets._found = dict(buckets._found)
    found = twin._found()[0]
    buckets._found.clear()
    return found, twin._source


def _reads_whole(step: Any) -> bool:
    return isinstance(step, StreamReader) and not is_users(step) and step._traits.does != "cuts"


def recognise(pipe: Any) -> IndexPlan:
    """Return the parts of ``pipe``, or raise an error that says what can be indexed."""
    step = pipe
    if samples := traits_of(step).joins == "members":
        step = step.source_datapipe
    if whole := _reads_whole(step):
        step = step.datapipe
    traits = traits_of(step)
    if (
        traits.does != "reads"
        or not traits.indexable
        or ((samples or whole) and "members" not in traits.makes)
    ):
        if traits.finds_files or traits.does in ("opens", "gives files"):
            _refuse(step, "To index the files themselves, give their paths or URLs to hr.files().")
        _refuse(step, "Put .indexed() right after the reader, and other steps below it.")
    files = step.source_datapipe if hasattr(step, "source_datapipe") else step.datapipe
    if isinstance(files, Node):
        _check_files(files)
    return IndexPlan(files, step, whole, samples, samples and pipe.allow_pieces)


def _check_files(step: Node) -> bool:
    """Refuse all but a fixed list of whole files. Return whether they have been opened."""
    traits = step._traits
    if traits.does == "stores":  # whatever is above only helps to make its files
        for entry in Graph(step).scan().values():
            if _varies(entry.node):
                _refuse(entry.node, "")
        return False
    if "members" in traits.makes:
        _refuse(step, "To index the files inside an archive, put .unpack() in its place.")
    if not traits.indexable or traits.does == "reads":
        _refuse(step, "If it gives a fixed list of paths, pass list(pipe) to hr.files().")
    opened = any([_check_files(source) for source in step._inputs()])  # noqa: C419  (every input is checked)
    if opened and traits.does in ("maps", "expands"):
        _refuse(step, "Move it below .indexed(), or above the step that opens the files.")
    return opened or traits.does in ("gives files", "opens", "decompresses", "checks")


def _varies(step: object) -> bool:
    return isinstance(step, (RandomPipe, ShardingFilter)) or traits_of(step).does == "dispatches"


def _refuse(step: object, advice: str) -> NoReturn:
    if _varies(step):
        advice = (
            "An index is of all the items, in their own order. Put the shuffle or the sharding_filter below "
            "it, as in .indexed().shuffle(), which shuffles globally."
        )
    raise NotIndexableError(f".indexed() cannot follow {type(step).__name__}. {advice} {_WHAT_CAN}")


def _alone(pipe: Any) -> Iterator[Any]:
    """Start a pass that joins no run, and that no worker of torch's divides."""
    return Cursor(pipe, Run(Graph(pipe))).start()


def _samples(
    members: Iterable[tuple[str, Any]],
    note: Callable[[str, str], object] | None = None,
    *,
    allow_pieces: bool,
) -> Iterator[dict[str, Any]]:
    samples = WebDataset(IterableWrapper(members, deepcopy=False), allow_pieces=allow_pieces)
    samples._report_fault = note
    return _alone(samples)
