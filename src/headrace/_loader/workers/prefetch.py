"""How far lanes are read ahead.

Items are given in a fixed order, so one worker that stalls holds up the trainer, and soon the other workers too.
A prefetch that grows while the trainer waits keeps those busy, and then has enough in hand to hide the next stall.
"""

from __future__ import annotations

from collections import deque
from itertools import islice
from time import monotonic

from headrace._loader.workers.host import Chunk
from headrace._loader.workers.worker import Worker

PATIENCE_SECONDS = 0.05  # each wait of this length doubles the depth
_CALM_SECONDS = 60  # and this long without one halves it
_MOST_CHUNKS = 256
BUDGET_BYTES = 128 << 20  # for the lanes of one worker


class Depth:
    """How many chunks each lane should have ready or asked for."""

    def __init__(self, least: int) -> None:
        self.least = self.chunks = least
        self._changed = monotonic()

    def grow(self) -> None:
        self.chunks, self._changed = min(2 * self.chunks, _MOST_CHUNKS), monotonic()

    def shrink_if_calm(self) -> None:
        if monotonic() - self._changed > _CALM_SECONDS:
            self.chunks, self._changed = max(self.chunks // 2, self.least), monotonic()


class Backlog:
    """One lane's chunks that wait for their turn.

    A chunk's size is known only once it has come. So few are asked for at a time, however great the depth,
    and only those few can take the lane past its budget.

    Attributes:
        asked: How many more are on their way.
    """

    def __init__(self, depth: Depth, budget: int) -> None:
        self._depth, self._budget = depth, budget
        self.chunks: deque[tuple[Chunk, Worker]] = deque()
        self._sizes: deque[float] = deque()  # of the first chunks; the others have not been measured yet
        self.asked = 0

    def take(self) -> tuple[Chunk, Worker]:
        if self._sizes:
            self._sizes.popleft()
        return self.chunks.popleft()

    def wants_more(self) -> bool:
        count, depth, sizes = len(self.chunks) + self.asked, self._depth, self._sizes
        if count < depth.least:
            return True
        if count >= depth.chunks or self.asked >= depth.least:
            return False
        sizes += [worker.size_of(chunk.payload) for chunk, worker in islice(self.chunks, len(sizes), None)]
        return sum(sizes) + (self.asked + 1) * max(sizes) <= self._budget
