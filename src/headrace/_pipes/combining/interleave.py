"""Reading several files at once, by running the steps that read a file on each one alone."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from headrace._core.cursor import Cursor
from headrace._core.errors import ArgumentError, ArgumentTypeError
from headrace._core.graph import Node
from headrace._core.marks import Mark, check_replay, progress
from headrace._core.parts import WHOLE, Part
from headrace._core.pipe import IterDataPipe, is_pipe
from headrace._core.traits import Buffer, Replay, Traits, traits_of
from headrace._pipes.arguments import check_sizes, settings
from headrace._pipes.shuffling.shuffle import Shuffler
from headrace._pipes.sources.iterable_wrapper import IterableWrapper
from headrace._pipes.splitting.sharding import ShardingFilter
from headrace._pipes.transforms.mapping import FlatMapper

T = TypeVar("T")


class _OpenFile(NamedTuple):
    number: int
    section: Cursor
    listed_at: Mark  # the mark of the files just before this one


class Interleaver(IterDataPipe[T]):
    """Takes a record from each of ``n`` files in turn. When a file ends, the next one takes its place.

    It goes after the reader, or after ``webdataset``, ``prefetch`` or steps that take one item at a time, all
    of which then run once for each file. ``shuffle``, ``batch`` and ``skip_errors`` go below it. It also
    interleaves the results of a ``flatmap``, and the members of a list of pipes or lists.

    With ``.prefetch(16).interleave(n)``, each file is read on a thread of its own, which pays for large records
    on a slow link. A resume opens only the files that were open.

    >>> _ = [Path(f"{name}.txt").write_text(f"{name}1\\n{name}2\\n") for name in "abc"]
    >>> list(hr.files("*.txt").readlines(decode=True, return_path=False).interleave(2))
    ['a1', 'b1', 'a2', 'b2', 'c1', 'c2']
    """

    _traits = Traits(
        regroups=True,
        buffer=Buffer("n", "open file"),
        replay=Replay("bounded", "what its reader does, in each open file"),
    )
    _settings = settings("n")

    def __init__(self, source_datapipe: IterDataPipe[T], n: int) -> None:
        if not hasattr(n, "__index__"):
            raise ArgumentTypeError(f"n must be a whole number of files, not {n!r}.")
        check_sizes(n=n)
        self.source_datapipe = FlatMapper(source_datapipe) if _is_nested(source_datapipe) else source_datapipe
        self.n = int(n)
        self._files()

    def _files(self) -> Any:
        if (files := files_of(self.source_datapipe)) is None:
            steps = _per_file_steps(self.source_datapipe)
            obstacle = steps[-1]._inputs()[0] if steps else self.source_datapipe
            raise ArgumentError(
                f"interleave found no reader of files between itself and {type(obstacle).__name__}. Put it "
                "after a reader, as in .parse_jsonl().interleave(4) or .webdataset().interleave(4), and before "
                "steps such as shuffle, batch and skip_errors. For a reader of your own, write "
                ".flatmap(read_one_file).interleave(4); for items that are iterables, .flatmap().interleave(4)."
            )
        return files

    def _run(self, cursor: Cursor) -> Iterator[T]:
        source = self._files()
        taken, listing_progress, open_files, route = cursor.saved_or((0, None, [], {"files": None}))
        listed = route["files"]  # the mark of the files after the last one taken
        files, upstream = cursor.open(source, listed)
        records: dict[int, Iterator[T]] = {}  # apart from the turns, which save() keeps alive

        def take(number: int, saved: Mark = None, *, wanted: bool = True) -> list[_OpenFile]:
            nonlocal listed
            for file in islice(files, 1):
                before, listed = listed, upstream.save()
                if wanted:
                    records[number], section = _open_on_one_file(
                        cursor, self.source_datapipe, source, file, number, saved, upstream.part()
                    )
                    return [_OpenFile(number, section, before)]
            return []

        # A resume goes through the list of files once, from the oldest that was open.
        saved = dict(open_files)
        numbers = range(min(saved, default=taken), taken)
        reopened = {file.number: file for k in numbers for file in take(k, saved.get(k), wanted=k in saved)}
        if saved:
            check_replay(
                [listing_progress, sorted(saved)], [progress(listed), sorted(reopened)], "Interleaver"
            )
        turns = deque(reopened[number] for number in saved)
        while len(turns) < self.n and not saved and (opened := take(taken)):
            turns += opened
            taken += 1

        def save() -> Mark:
            oldest = min(turns).listed_at if turns else listed
            places = [(file.number, file.section.save()) for file in turns]
            return taken, progress(listed), places, {"files": oldest}

        section = upstream
        cursor.save, cursor.where = save, lambda: section.where()
        while turns:
            number, section, _ = turns[0]
            for record in records[number]:
                turns.rotate(-1)
                yield record
                break
            else:
                del records[number], turns[0]
                turns.extendleft(opened := take(taken))
                taken += len(opened)


def _is_nested(pipe: Node) -> bool:
    """Say whether the items are known, without reading any, to be pipes or lists."""
    while isinstance(pipe, (Shuffler, ShardingFilter)):
        pipe = pipe._inputs()[0]
    items = pipe.iterable if isinstance(pipe, IterableWrapper) else None
    return isinstance(items, (list, tuple)) and all(is_pipe(x) or isinstance(x, (list, range)) for x in items)


def _per_file_steps(last: Any) -> list[Any]:
    """Return ``last`` and the steps above it, upwards, for as long as each can be run once a file."""
    steps = []
    while traits_of(last).per_file and len(inputs := last._inputs()) == 1:
        steps.append(last)
        last = inputs[0]
    return steps


def files_of(last: Node) -> Any:
    """Return the pipe of the files that ``last`` gives the records of, or None.

    That is the input of the nearest reader, or of the archives that it reads in, or else of a flatmap.
    """
    steps = _per_file_steps(last)
    readers = [step for step in steps if step._traits.does in ("reads", "cuts")]
    found = [*readers[:1], *(step for step in readers if "members" in step._traits.makes)]
    found = found or [step for step in steps if step._traits.does == "expands"]
    return found[-1]._inputs()[0] if found else None


def _open_on_one_file(
    cursor: Cursor, last: Node, files: Node, file: Any, number: int, saved: Mark, part: Part | None
) -> tuple[Iterator[Any], Cursor]:
    """Start ``last`` as if ``files`` gave only ``file``, which is its ``number``-th item."""
    repeat = number if part is None or part is WHOLE else part.visit  # lanes that share it must seed it alike
    section = cursor.child(last, saved, repeat=repeat)  # type: ignore[arg-type]
    section.wants_bytes, section.scope = cursor.wants_bytes, _OneFile(files, file, number, part)
    section.scope.track(section)
    return section.start(), section


class _OneFile:
    """Puts one file in place of the pipe of files, as the cursors are made. The steps keep their seeds."""

    def __init__(self, files: Node, file: Any, number: int, part: Part | None) -> None:
        self._files: Node | None = files
        self._held_file, self._number, self._part = [file], number, part

    def track(self, child: Cursor) -> None:
        if self._files is None:
            return
        if child.pipe is self._files:
            # Cursors outlive the pass, so they must let go of the file.
            child.pipe, self._files = (self._held_file.pop() for _ in range(1)), None
            child.part = lambda: self._part
        elif isinstance(child.pipe, ShardingFilter) and child.saved is None:
            # Each file begins with another lane, or short files would all go to the first.
            child.saved = None, self._number
            child.save = lambda: child.saved
