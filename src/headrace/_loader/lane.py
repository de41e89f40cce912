"""A lane: one whole run of the graph, and where it has got to."""

from __future__ import annotations

from collections.abc import Iterator
from time import monotonic
from typing import TypeVar

from headrace._core.cursor import Cursor, Run
from headrace._core.errors import UsageError
from headrace._core.graph import Graph
from headrace._core.marks import replay
from headrace._loader.checkpoint import Position

T = TypeVar("T")
_ANCHOR_SECONDS = 0.05
_LONGEST_STRIDE = 1024


class Lane:
    """The position of a run. It outlives the iterator, so a checkpoint can be taken after ``break``.

    Marks are true only between items. So that a checkpoint is also exact after an error or inside a
    signal handler, the lane keeps a recent mark, its anchor, and counts the items given since.
    """

    def __init__(self, graph: Graph, seed: int, epoch: int, start: Position) -> None:
        run = Run(graph, seed, epoch, resumed=start != Position())
        self.cursor = Cursor(graph.root, run, start.mark)
        self.anchor = start, 0  # and how many items had been given by then
        self.given = 0
        self.between_items = False
        self.finished = False

    def position(self) -> Position:
        if self.between_items:
            return Position(self.cursor.save())
        (mark, skip), given = self.anchor
        return Position(mark, skip + self.given - given)


class LaneIterator(Iterator[T]):
    def __init__(self, lane: Lane) -> None:
        self._lane = lane
        self._items: Iterator[T] | None = None
        self._stopped: str | None = None
        self._stride, self._next_anchor, self._anchored_at = 1, 0, 0.0

    def __next__(self) -> T:
        lane = self._lane
        if lane.given >= self._next_anchor or not lane.between_items:
            self._prepare()
        lane.between_items = False
        try:
            item = next(self._items)  # type: ignore[arg-type]
        except StopIteration:
            lane.finished = True
            self._drop()
            raise
        except BaseException:
            self._fail()
            raise
        lane.given += 1
        lane.between_items = True
        return item

    def _prepare(self) -> None:
        """Start the run, or move the anchor up: every few items if they are slow, seldom if fast."""
        lane = self._lane
        if lane.finished:
            raise StopIteration
        if self._stopped is not None:
            raise UsageError(self._stopped)
        if self._items is None:
            try:
                self._items = lane.cursor.start()
                replay(self._items, lane.anchor[0].skip, "the pipeline")
            except BaseException:
                self._fail()
                raise
        else:
            lane.anchor = lane.position(), lane.given
        now = monotonic()
        quick = now - self._anchored_at < _ANCHOR_SECONDS
        self._stride = min(2 * self._stride, _LONGEST_STRIDE) if quick else max(self._stride // 2, 1)
        self._next_anchor, self._anchored_at = lane.given + self._stride, now

    def _fail(self) -> None:
        self.stop(
            "The pipeline has already raised an error in this epoch. To go on from the last item, call "
            "loader.load_state_dict(loader.state_dict()) and iterate the loader again."
        )

    def stop(self, reason: str) -> None:
        """Let go of the run. A further step raises with ``reason``, and does not pass for the end."""
        self._stopped, self._next_anchor = reason, 0
        self._drop()

    def _drop(self) -> None:
        self._items = None
        self._lane.cursor.run.shared.clear()

    def __del__(self) -> None:
        self._drop()
