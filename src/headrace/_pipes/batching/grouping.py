"""Grouping items that belong together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from headrace._core.cursor import Cursor
from headrace._core.draws.steps import seeded_calls, through_calls
from headrace._core.errors import SizeError, UsageError
from headrace._core.pipe import IterDataPipe
from headrace._core.traits import ITEMWISE, Buffer, Traits
from headrace._io.streams.stream_wrapper import janitor
from headrace._pipes.arguments import check_callable, same_length_as, settings
from headrace._pipes.batching.batch import DataChunk
from headrace._pipes.buffer_replay import REPLAYS_SINCE_EMPTY, from_last_empty
from headrace._pipes.transforms.mapping import map_each

T = TypeVar("T")


class Grouper(IterDataPipe[Any]):
    """Collects items by ``group_key_fn(item)``, and yields each group, or ``(key, group)`` with ``keep_key``.

    A group leaves on reaching ``group_size``. When ``buffer_size`` items are held, the largest leaves;
    if it is smaller than ``guaranteed_group_size`` that is an error, or with ``drop_remaining`` it is
    dropped. At the end all leave, whatever their size.

    >>> list(IterableWrapper(["a1", "b1", "a2"]).groupby(lambda word: word[0]))
    [['a1', 'a2'], ['b1']]
    """

    _traits = Traits(selects=True, buffer=Buffer(), replay=REPLAYS_SINCE_EMPTY)
    _settings = settings("group_key_fn", "buffer_size", "group_size", "guaranteed_group_size")

    def __init__(
        self,
        datapipe: IterDataPipe[T],
        group_key_fn: Callable[[T], Any],
        *,
        keep_key: bool = False,
        buffer_size: int = 10000,
        group_size: int | None = None,
        guaranteed_group_size: int | None = None,
        drop_remaining: bool = False,
    ) -> None:
        check_callable(group_key_fn, "group_key_fn")
        if group_size is not None and buffer_size is not None and not 0 < group_size <= buffer_size:
            raise SizeError(f"group_size must be from 1 to buffer_size ({buffer_size}), not {group_size}.")
        if guaranteed_group_size is not None and not 0 < guaranteed_group_size <= (group_size or 0):
            raise SizeError(
                f"guaranteed_group_size must be from 1 to group_size, not {guaranteed_group_size}."
            )
        self.datapipe = datapipe
        self.group_key_fn = group_key_fn
        self.keep_key = keep_key
        self.buffer_size = buffer_size
        self.group_size = group_size
        self.guaranteed_group_size = guaranteed_group_size or group_size
        self.drop_remaining = drop_remaining

    def _run(self, cursor: Cursor) -> Iterator[Any]:
        calls = seeded_calls(cursor, self.group_key_fn, self.group_key_fn)
        key_of = self.group_key_fn if calls is None else calls.call

        def groups(inputs: list[Iterator[Any]], empty: Callable[[], None]) -> Iterator[Any]:
            waiting: dict[Any, list[Any]] = {}
            held = 0
            for item in inputs[0]:
                try:
                    group = waiting.setdefault(key := key_of(item), [])
                except Exception as error:
                    cursor.failed(error)
                    continue
                group.append(item)
                held += 1
                if len(group) != self.group_size:
                    if held != self.buffer_size:
                        continue
                    key, group = max(waiting.items(), key=lambda pair: len(pair[1]))
                held -= len(waiting.pop(key))
                if self._is_large_enough(key, group):
                    yield self._result(key, group)
                if not waiting:
                    empty()
            for key in list(waiting):
                yield self._result(key, waiting.pop(key))

        return from_last_empty(cursor, [_KeyedInput(self, calls)], groups)

    def _is_large_enough(self, key: object, group: list[Any]) -> bool:
        if len(group) >= (self.guaranteed_group_size or 0):
            return True
        if not self.drop_remaining:
            raise UsageError(
                f"Failed to group items: the buffer is full, and the largest group, {key!r}, has only "
                f"{len(group)} of {self.guaranteed_group_size}. Raise buffer_size, or set drop_remaining."
            )
        janitor(group)
        return False

    def _result(self, key: object, group: list[Any]) -> Any:
        return (key, DataChunk(group)) if self.keep_key else DataChunk(group)


class _KeyedInput(IterDataPipe[Any]):
    """Stands for a ``Grouper``'s input during a run, so that each of its marks says how many keys came before."""

    _traits = Traits()

    def __init__(self, grouper: Grouper, calls: Any) -> None:
        self._grouper, self._calls = grouper, calls

    def _run(self, cursor: Cursor) -> Iterator[Any]:
        return through_calls(cursor, self._grouper.datapipe, self._calls, self._grouper)


def join_with_newline(lines: list[str]) -> str:
    return "\n".join(lines)


class ParagraphAggregator(IterDataPipe[tuple[str, Any]]):
    """Joins runs of ``(name, line)`` into ``(name, paragraph)``, splitting at empty lines and new names.

    ``joiner`` makes a paragraph of its list of lines.

    >>> list(IterableWrapper([("a", "x"), ("a", "y"), ("a", ""), ("a", "z")]).lines_to_paragraphs())
    [('a', 'x\\ny'), ('a', 'z')]
    """

    _traits = Traits(joins="lines")
    _settings = settings("joiner")

    def __init__(
        self,
        source_datapipe: IterDataPipe[tuple[str, Any]],
        joiner: Callable[[list[Any]], Any] = join_with_newline,
    ) -> None:
        check_callable(joiner, "joiner")
        self.source_datapipe = source_datapipe
        self.joiner = joiner

    def _run(self, cursor: Cursor) -> Iterator[tuple[str, Any]]:
        for name, lines in self._paragraphs(cursor):
            try:
                yield name, self.joiner(lines)
            except Exception as error:
                cursor.failed(error)

    def _paragraphs(self, cursor: Cursor) -> Iterator[tuple[str, list[Any]]]:
        mark = cursor.saved  # from before the line in hand, which may belong to the next paragraph
        items, upstream = cursor.open(self.source_datapipe, mark)
        cursor.save = lambda: mark
        cursor.follow(upstream)
        current = ""
        lines: list[Any] = []
        for name, line in items:
            if lines and (name != current or not line):
                yield current, lines
                lines = []
            if line:
                lines.append(line)
            current, mark = name, upstream.save()
        if lines:
            yield current, lines


class Rows2Columnar(IterDataPipe[dict[Any, list[Any]]]):
    """Turns each batch of rows into a dict of columns. List rows are named by ``column_names``.

    >>> [dict(columns) for columns in IterableWrapper([[(1, "a"), (2, "b")]]).rows2columnar(["id", "tag"])]
    [{'id': [1, 2], 'tag': ['a', 'b']}]
    """

    _traits = ITEMWISE
    __len__ = same_length_as("source_datapipe")

    def __init__(self, source_datapipe: IterDataPipe[Any], column_names: Sequence[Any] | None = None) -> None:
        self.source_datapipe = source_datapipe
        self.column_names = [] if column_names is None else column_names

    def _run(self, cursor: Cursor) -> Iterator[dict[Any, list[Any]]]:
        return map_each(cursor, self.source_datapipe, self._columns)

    def _columns(self, rows: list[Any]) -> dict[Any, list[Any]]:
        columns = defaultdict(list)
        for row in rows:
            if isinstance(row, dict):
                for name in self.column_names or row:
                    columns[name].append(row[name])
            else:
                for place, value in enumerate(row):
                    columns[self.column_names[place]].append(value)
        return columns
