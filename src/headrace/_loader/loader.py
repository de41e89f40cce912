"""``Loader``: epochs, seeds and checkpoints over a pipe."""

from __future__ import annotations

from collections.abc import Iterator
from operator import index
from typing import Any, Generic, Self, TypeVar
from weakref import ref

from headrace._core.errors import ArgumentTypeError, UsageError
from headrace._core.graph import Graph
from headrace._core.lengths import length_of
from headrace._core.pipe import IterDataPipe
from headrace._core.seeds import draw_seed
from headrace._loader import checkpoint
from headrace._loader.checkpoint import Checkpoint, Position
from headrace._loader.lane import Lane, LaneIterator

T_co = TypeVar("T_co", covariant=True)


class Loader(Generic[T_co]):
    """Runs a pipe epoch after epoch, and resumes exactly where a checkpoint was taken.

    Each ``iter(loader)`` starts the next epoch. The seed decides every shuffle of every epoch; without
    one, it is drawn from torch's global generator if torch is loaded, else from Python's.

    >>> pipe = IterableWrapper(range(10)).shuffle().batch(2)
    >>> loader = Loader(pipe, seed=7)
    >>> batches = iter(loader)
    >>> first = next(batches)
    >>> resumed = Loader(pipe)
    >>> resumed.load_state_dict(loader.state_dict())
    >>> list(resumed) == list(batches)
    True
    """

    def __init__(self, pipe: IterDataPipe[T_co], *, seed: int | None = None) -> None:
        if not isinstance(pipe, IterDataPipe):
            raise ArgumentTypeError(
                f"Loader takes an IterDataPipe, not a {type(pipe).__name__}. Wrap it in IterableWrapper."
            )
        self._graph = Graph(pipe)
        self._graph.scan()  # now, before a user's pipe can add to its attributes by running
        self._steps: list[str] | None = None
        self._start = Checkpoint(draw_seed() if seed is None else index(seed), 0, Position())
        self._lane: Lane | None = None  # the epoch that began at _start, once it has
        self._iterator: ref[LaneIterator[Any]] | None = None
        self._closed = False

    @property
    def epoch(self) -> int:
        """The epoch under way, from 0. Between epochs, the one that comes next."""
        return self._start.epoch + (self._lane is not None and self._lane.finished)

    def __iter__(self) -> Iterator[T_co]:
        if self._closed:
            raise UsageError("This Loader is closed. Make a new one, and load this one's state_dict().")
        self._stop("another epoch of its Loader has begun")
        if self._lane is not None:
            self._start = Checkpoint(self._start.seed, self._start.epoch + 1, Position())
        self._lane, self._steps = Lane(self._graph, *self._start), None
        iterator: LaneIterator[T_co] = LaneIterator(self._lane)
        self._iterator = ref(iterator)
        return iterator

    def __len__(self) -> int:
        """Return the number of items in a whole epoch, if the pipe knows it."""
        return length_of(self._graph.root, self)

    def state_dict(self) -> dict[str, Any]:
        """Return a small, JSON-safe checkpoint from which the very next item follows."""
        position = self._start.position
        if self._lane is not None:
            position = Position() if self._lane.finished else self._lane.position()
        self._steps = self._steps or checkpoint.fingerprint(self._graph)  # once an epoch
        return checkpoint.write(Checkpoint(self._start.seed, self.epoch, position), self._steps)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next ``iter()`` go on from ``state``, with its seed. Refuses another pipeline's."""
        self._start = checkpoint.read(state, checkpoint.fingerprint(self._graph))
        self._stop("its Loader has loaded a checkpoint")
        self._lane = self._steps = None

    def close(self) -> None:
        """Let go of open files and connections. ``state_dict()`` still works."""
        self._closed = True
        self._stop("its Loader was closed")

    def _stop(self, why: str) -> None:
        if self._iterator is not None and (iterator := self._iterator()) is not None:
            iterator.stop(f"This iterator has been invalidated: {why}.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
