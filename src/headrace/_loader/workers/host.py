"""What a worker does, whether it is a process, a thread or an actor: it hosts lanes and answers requests.

Each request for more is answered with one chunk, so the trainer alone decides how far a lane reads ahead.
"""

from __future__ import annotations

import gc
import pickle
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from time import monotonic, thread_time
from types import FrameType
from typing import Any, NamedTuple, TypeAlias

from headrace._core.errors import HeadraceError, redact
from headrace._io.remote.answered import new_answers, note_answers
from headrace._loader.lane import Lane
from headrace._loader.recipes import Recipe
from headrace._loader.slots import Slot

_CHUNK_SECONDS = 0.005
_MARK_SECONDS, _MOST_SCALE = 0.0005, 20


class WorkerError(HeadraceError, RuntimeError):
    """A worker died or timed out, or raised an error that cannot be carried over as it is."""


class Start(NamedTuple):
    """Drop all lanes and begin these. ``token`` tells this pass's messages from those of earlier ones."""

    token: int
    spec: Any
    slots: dict[int, Slot]
    most_items: int
    answered: tuple[int, ...]  # the hosts that have answered the job


class More(NamedTuple):
    token: int
    key: int


class Drop(NamedTuple):
    """The first ``until`` items of a lane since its ``Start`` will be dropped unseen. It has no answer."""

    token: int
    key: int
    until: int


class Call(NamedTuple):
    """Call a method of the recipe."""

    token: int
    method: str
    arguments: tuple[Any, ...] = ()


Request: TypeAlias = Start | More | Drop | Call


class WorkerFailure(NamedTuple):
    """An error in a form that can always be sent from a worker."""

    pickled: bytes
    pickled_type: bytes
    type_name: str
    trace: str

    @classmethod
    def of(cls, error: BaseException) -> WorkerFailure:
        trace = redact("".join(traceback.format_exception(error)))
        return cls(_pickled(error), _pickled(type(error)), type(error).__name__, trace)

    def error(self, worker: str) -> BaseException:
        """Return the error as it was raised if possible, with the worker's traceback as a note."""
        with suppress(Exception):
            error = pickle.loads(self.pickled)
            if isinstance(error, Exception) and not isinstance(error, StopIteration):
                error.add_note(f"Raised in {worker}:\n{self.trace}")
                return error
        return WorkerError(f"A step raised {self.type_name} in {worker}:\n{self.trace}")


def _pickled(value: object) -> bytes:
    import cloudpickle

    with suppress(Exception):
        return cloudpickle.dumps(value)  # type: ignore[no-any-return]
    return b""


class Chunk(NamedTuple):
    """``size`` items of one slot; then ``failure``, or the rest that ``end`` describes, if there is any."""

    token: int
    key: int
    payload: Any
    size: int = 0
    end: Slot | None = None
    failure: WorkerFailure | None = None
    answered: tuple[int, ...] = ()  # hosts that have answered since the last chunk


class Serializer:
    """Collects the items of a chunk. This one keeps them as they are, for a worker thread."""

    allocate: Any = None

    def __init__(self) -> None:
        self._items: list[Any] = []

    def add(self, item: Any) -> bool:
        """Return whether the chunk is now large enough."""
        self._items.append(item)
        return False

    def take(self) -> Any:
        items, self._items = self._items, []
        return items


class Host:
    """Runs a worker's lanes, and answers its requests.

    Attributes:
        latest: The newest token that has arrived. Set it early, and older requests are passed over.
    """

    def __init__(self, recipe: Recipe, serializer: Serializer, process: int | None) -> None:
        self._recipe, self._serializer, self._process = recipe, serializer, process
        self._lanes: dict[int, tuple[Lane, Iterator[Any]]] = {}
        self._failure: WorkerFailure | None = None
        self._most_items = 1
        self._scale = 1  # chunks are longer where marks are slow, as in a mix of many sources
        self.latest = 0

    def handle(self, request: Request) -> Chunk | None:
        if request.token < self.latest:
            return None
        if isinstance(request, More):
            return self._more(request)
        if isinstance(request, Call):
            return self._call(request)
        if isinstance(request, Start):
            self._start(request)
        elif request.key in self._lanes:
            lane, _ = self._lanes[request.key]
            lane.will_drop(request.until - lane.given())
        return None

    def _call(self, call: Call) -> Chunk:
        try:
            return Chunk(call.token, -1, getattr(self._recipe, call.method)(*call.arguments))
        except BaseException as error:
            return Chunk(call.token, -1, None, failure=WorkerFailure.of(error))

    def _start(self, start: Start) -> None:
        """Begin the lanes. An error is kept, as the answer to each request for more."""
        self._failure, self._most_items = None, start.most_items
        try:
            self.stop()
            note_answers(start.answered)
            cursors = self._recipe.cursors(start.spec, list(start.slots.values()), self._process)
            for (key, slot), cursor in zip(start.slots.items(), cursors, strict=True):
                cursor.allocate = self._serializer.allocate
                lane = Lane(cursor, slot)
                self._lanes[key] = lane, lane.items()
        except BaseException as error:
            self._failure = WorkerFailure.of(error)

    def _more(self, request: More) -> Chunk:
        if self._failure is not None:
            return Chunk(*request, self._serializer.take(), failure=self._failure)
        if request.key not in self._lanes:  # it has ended, and has said so
            return Chunk(*request, None)
        (lane, items), add = self._lanes[request.key], self._serializer.add
        size, end, failure, deadline = 0, None, None, monotonic() + _CHUNK_SECONDS * self._scale
        try:
            for item in islice(items, lane.longest_chunk(self._most_items * self._scale)):
                full = add(item)
                size += 1
                if full or monotonic() > deadline:
                    break
            began = thread_time()
            end = next(iter(lane.slots()), None)
            self._scale = 1 + min(_MOST_SCALE, int((thread_time() - began) / _MARK_SECONDS))
        except BaseException as error:
            failure = WorkerFailure.of(error)
        if end is None:
            del self._lanes[request.key]
        answered = () if self._process is None else new_answers()
        return Chunk(*request, self._serializer.take(), size, end, failure, answered)

    def stop(self) -> None:
        self._lanes.clear()


def current_frames() -> dict[int, FrameType]:
    """Return each thread's frame, with the collector off: Python 3.11 hangs if it frees a ``threading.local``."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        return sys._current_frames()
    finally:
        if collecting:
            gc.enable()


def stack_of(thread: int | None) -> str:
    frame = current_frames().get(thread or 0)
    return "" if frame is None else "".join(traceback.format_stack(frame, limit=8))
