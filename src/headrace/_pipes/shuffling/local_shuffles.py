"""Shuffling within batches, and among the results of a function."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from headrace._core.cursor import Cursor
from headrace._core.draws.steps import seeded_calls
from headrace._core.errors import CheckpointError
from headrace._core.marks import Mark
from headrace._core.pipe import IterDataPipe, source_length
from headrace._core.seeds import drain_randomly, word_stream
from headrace._core.traits import Buffer, Replay, Traits
from headrace._pipes.arguments import check_sizes, length_relies_on_fn, same_length_as
from headrace._pipes.batching.batch import DataChunk
from headrace._pipes.columns import Columns, check_arity
from headrace._pipes.expanding import expand_each, open_result
from headrace._pipes.shuffling.shuffle import RandomPipe
from headrace._pipes.transforms.mapping import expander

T = TypeVar("T")


class InBatchShuffler(RandomPipe[DataChunk[T]]):
    """Shuffles the items within each batch.

    >>> [sorted(batch) for batch in IterableWrapper(range(4)).batch(2).in_batch_shuffle()]
    [[0, 1], [2, 3]]
    """

    _traits = Traits(does="shuffles", regroups=True, random=True)
    __len__ = same_length_as("datapipe")

    def __init__(self, datapipe: IterDataPipe[Iterable[T]]) -> None:
        self.datapipe = datapipe

    def _run(self, cursor: Cursor) -> Iterator[Any]:
        if not self._enabled:
            return cursor.through(self.datapipe)
        seed = self._seed_for(cursor)
        batches, before = cursor.through_counting(self.datapipe)
        return (DataChunk(drain_randomly(list(batch), seed, n)) for n, batch in enumerate(batches, before))

    def _settings(self) -> dict[str, Any]:
        return {"shuffle": self._enabled}


class _OpenResult(NamedTuple):
    """A result that still has elements to give."""

    number: int  # of the item that it came from
    mark: Mark  # of the source, before that item
    elements: Iterator[Any]
    position: Callable[[], Mark]


class ShuffledFlatMapper(RandomPipe[T]):
    """Like ``flatmap``, but holds ``buffer_size`` results open and takes each element from a random one.

    ``fn`` and ``input_col`` are those of ``flatmap``.

    >>> sorted(IterableWrapper([[1, 2], [3, 4]]).shuffled_flatmap())
    [1, 2, 3, 4]
    """

    _traits = Traits(
        does="shuffles",
        regroups=True,
        random=True,
        selects=True,
        buffer=Buffer(unit="open result"),
        replay=Replay("bounded", "from the oldest result that is still open"),
    )

    def __init__(
        self,
        datapipe: IterDataPipe[Any],
        fn: Callable[..., Iterable[T]] | None = None,
        input_col: Columns = None,
        buffer_size: int = 100,
    ) -> None:
        if fn is not None:
            check_arity(fn, input_col)
        check_sizes(buffer_size=buffer_size)
        self.datapipe = datapipe
        self.fn = fn
        self.input_col = input_col
        self.buffer_size = buffer_size

    def _run(self, cursor: Cursor) -> Iterator[T]:
        expand = expander(self.fn, self.input_col)
        if not self._enabled:
            return expand_each(cursor, self.datapipe, expand, self.fn)
        return self._mixed(cursor, expand, self._seed_for(cursor))

    def _mixed(self, cursor: Cursor, expand: Callable[[Any], Iterable[T]], seed: int) -> Iterator[T]:
        """Yield the elements. The mark lists the open results, and a resume reads on from the oldest."""
        draws, resume_at, route = cursor.saved_or((0, 0, {"from": 0, "mark": None, "open": []}))
        items, upstream = cursor.open(self.datapipe, route["mark"])
        read, mark = route["from"], route["mark"]
        results: list[_OpenResult] = []
        if calls := seeded_calls(cursor, expand, self.fn):
            expand = calls.expand

        def take(wanted: dict[int, Mark] | None = None) -> bool:
            nonlocal read, mark
            for item in items:
                if wanted is None or read in wanted:
                    if calls:
                        calls.number = read
                    try:
                        saved = None if wanted is None else wanted[read]
                        results.append(
                            _OpenResult(read, mark, *open_result(cursor, expand(item), saved, read))
                        )
                    except Exception as error:
                        cursor.failed(error)
                read, mark = read + 1, upstream.save()
                return True
            return False

        def save() -> Mark:
            oldest, its_mark = results[0][:2] if results else (read, mark)
            positions = [(result.number, result.position()) for result in results]
            return draws, read, {"from": oldest, "mark": its_mark, "open": positions}

        were_open = dict(route["open"])
        while read < resume_at:
            if not take(were_open):
                raise CheckpointError("Cannot resume ShuffledFlatMapper: its input now ends sooner.")
        cursor.save = save
        for word in word_stream(seed, draws):
            while len(results) < self.buffer_size and take():
                pass
            if not results:
                return
            draws += 1
            chosen = word % len(results)
            try:
                for element in results[chosen].elements:
                    yield element
                    break
                else:
                    del results[chosen]
            except Exception as error:
                del results[chosen]
                cursor.failed(error)

    def _settings(self) -> dict[str, Any]:
        return {**self._named("fn", "input_col"), "buffer_size": self.buffer_size if self._enabled else None}

    def __len__(self) -> int:
        if self.fn is not None:
            return length_relies_on_fn(self)
        # list() asks too, and counting would use up a source with no length, such as a generator.
        source_length(self.datapipe)
        return sum(map(len, map(expander(None, self.input_col), self.datapipe)))
