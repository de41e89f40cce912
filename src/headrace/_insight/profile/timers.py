"""Measures each step's own time and output. The timers go on a copy, so that no other run pays for them.

At any moment a thread is in one step. Each call for an item, and each return, switches its clock to another.
"""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, replace
from functools import partial
from importlib.util import find_spec
from itertools import islice
from math import inf
from statistics import fmean, median
from time import perf_counter, thread_time
from typing import Any

from headrace._core.cursor import Cursor
from headrace._core.graph import Node
from headrace._core.map_pipe import is_map_pipe
from headrace._insight.profile.imports import watch_imports
from headrace._insight.steps import Step, steps_of
from headrace._pipes.caching.cached_step import CachedStep
from headrace._pipes.splitting.shared_pass import SharedSource

OUTSIDE = 0  # in place of a step's number
_LONG_TURN = 50e-6  # asking for CPU time takes a system call, so it is done only after a turn this long
_WIDEST_SAMPLING = 61  # a prime, so that kinds of item that alternate are all sampled
_SAMPLES_PER_PROBE, _PROBED_ITEMS = 16, 48
_PARTS_SAMPLED = 32
_DEEPEST = 5
# A first call that takes these seconds, and this many times the usual, loads something.
_LEAST_START_UP, _TIMES_THE_USUAL = 0.02, 20

if sys.platform == "linux" and find_spec("resource"):
    from resource import RUSAGE_THREAD, getrusage

    def _switches() -> tuple[int, int]:
        """Return how often this thread has given its core up, and how often it was taken away."""
        usage = getrusage(RUSAGE_THREAD)
        return usage.ru_nvcsw, usage.ru_nivcsw

else:

    def _switches() -> tuple[int, int]:
        return 0, 0


class TimeUp(BaseException):
    """Ends a run in which no item comes. It is no ``Exception``, so nothing skips it or takes it for the end."""


@dataclass(slots=True)
class Tally:
    """What one step did.

    Attributes:
        idle: The part of ``seconds`` in which its thread did not run.
        overhead: The timers' time, once it has been taken out of ``seconds``.
        sampled: How many items ``bytes`` stands for.
        streams: How many samples held a stream.
        preempted: The part of ``idle`` in which it waited for nothing but a core.
        start_up: What a process does only once, such as imports. It is not in ``seconds``.
    """

    seconds: float = 0
    idle: float = 0
    overhead: float = 0
    turns: int = 0
    items: int = 0
    sampled: int = 0
    bytes: float = 0
    streams: int = 0
    preempted: float = 0
    start_up: float = 0

    def __add__(self, other: Tally) -> Tally:
        return Tally(*(getattr(self, field.name) + getattr(other, field.name) for field in fields(self)))


class Clock:
    """One thread's tallies, by step."""

    def __init__(self, size: int, deadline: float) -> None:
        self.tallies = [Tally() for _ in range(size)]
        self.current, self.deadline = self.tallies[OUTSIDE], deadline
        self.probes: deque[tuple[float, float]] = deque(maxlen=20_000)
        self.firsts: dict[int, Tally] = {}  # by a tally's id: what it was after its first item
        self._samples = 0
        self._cpu_then, self._switches_then = thread_time(), _switches()
        self._since = self._then = perf_counter()

    def switch_to(self, tally: Tally) -> Tally:
        """Charge the time so far to the current tally, and return that. From now on, charge ``tally``."""
        now, last = perf_counter(), self.current
        last.seconds += (turn := now - self._since)
        last.turns += 1
        self.current, self._since = tally, now
        if turn > _LONG_TURN:
            cpu, switches = thread_time(), _switches()
            last.idle += (idle := min(turn, (now - self._then) - (cpu - self._cpu_then)))
            if switches[0] == self._switches_then[0] and switches != self._switches_then:
                last.preempted += idle
            self._cpu_then, self._switches_then = cpu, switches
            self._since = self._then = perf_counter()
        return last

    def sample_size(self, tally: Tally, item: Any) -> None:
        if tally.items == 1:
            self.firsts[id(tally)] = replace(tally)
        stands_for = min(1 + tally.items // 32, _WIDEST_SAMPLING)
        tally.sampled += stands_for
        with suppress(Exception):  # such as a sparse tensor, whose nbytes raises
            if (size := size_of(item)) is None:
                tally.streams += 1
            else:
                tally.bytes += size * stands_for
        self._samples += 1
        if not self._samples % _SAMPLES_PER_PROBE:  # all along, since a core's speed changes
            self.probes.append(_probe())
        now = perf_counter()
        tally.overhead += now - self._since
        self._since = now

    def slow_start(self, number: int) -> Tally:
        """Return what to add to the tally of a step that treats all items alike, if its first took far longer."""
        tally = self.tallies[number]
        if tally.items < 2 or (first := self.firsts.get(id(tally))) is None:
            return Tally()
        usual = (tally.seconds - first.seconds) / (tally.items - 1)
        if first.seconds < max(_LEAST_START_UP, _TIMES_THE_USUAL * usual):
            return Tally()
        extra = first.seconds - usual
        return Tally(-extra, -first.idle, preempted=-first.preempted, start_up=extra)


class Timed(Iterator[Any]):
    """Times an iterator. Unlike a generator, it keeps the iterator's attributes, and survives errors."""

    def __init__(self, watch: Stopwatch, number: int, items: Iterator[Any]) -> None:
        self.__watch, self.__number, self.__items = watch, number, items

    def __next__(self) -> Any:
        return self.__watch.fetch(self.__number, next, self.__items)

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_Timed")):
            raise AttributeError(name)
        return getattr(self.__items, name)


class Stopwatch:
    """The clocks of all threads that run steps numbered up to ``last``, for at most ``seconds``."""

    def __init__(self, last: int, seconds: float = inf) -> None:
        self._size, self._deadline = last + 1, perf_counter() + seconds
        self._local = threading.local()
        self._clocks: list[Clock] = []

    def _clock(self) -> Clock:
        if not hasattr(self._local, "clock"):
            # An error on a thread of the user's own might never reach whoever waits for it.
            ours = not self._clocks or threading.current_thread().name.startswith("headrace-")
            self._local.clock = Clock(self._size, self._deadline if ours else inf)
            self._clocks.append(self._local.clock)
        return self._local.clock  # type: ignore[no-any-return]

    def fetch(self, number: int, function: Callable[[Any], Any], argument: Any) -> Any:
        """Return ``function(argument)``, which is an item of that step."""
        try:
            clock = self._local.clock
        except AttributeError:
            clock = self._clock()
        if clock._since > clock.deadline:
            raise TimeUp
        tally = clock.tallies[number]
        caller = clock.switch_to(tally)
        try:
            item = function(argument)
        finally:
            clock.switch_to(caller)
        if caller is not tally:
            tally.items += 1
            if tally.items > tally.sampled:
                clock.sample_size(tally, item)
        return item

    def call(self, number: int, function: Callable[..., Any], *arguments: Any) -> Any:
        """Count a call as that step's time."""
        clock = self._clock()
        caller = clock.switch_to(clock.tallies[number])
        try:
            return function(*arguments)
        finally:
            clock.switch_to(caller)

    @contextmanager
    def importing(self) -> Iterator[None]:
        """Count an import as start-up, unless it fails, which it may then do for every item."""
        if (clock := getattr(self._local, "clock", None)) is None:
            yield
            return
        caller, succeeded = clock.switch_to(apart := Tally()), False
        try:
            yield
            succeeded = True
        finally:
            clock.switch_to(caller)
            caller.start_up += apart.start_up + (apart.seconds if succeeded else 0)
            caller.seconds += 0 if succeeded else apart.seconds

    def tallies(self, uniform: Iterable[int] = ()) -> list[Tally]:
        """Return each step's tally over all threads, with the timers' own time taken out.

        The steps with the numbers in ``uniform`` do the same for each item, so a slow first one is start-up.
        """
        probes = [probe for clock in list(self._clocks) for probe in clock.probes.copy()]
        inner, outer = _mean_overhead([*probes, _probe(), _probe(), _probe()])
        totals = [
            sum((clock.tallies[n] for clock in (self._clocks if n else self._clocks[:1])), Tally())
            for n in range(self._size)
        ]
        for number in uniform:
            totals[number] = sum((clock.slow_start(number) for clock in list(self._clocks)), totals[number])
        for tally in totals:
            overhead = min(tally.seconds, inner * tally.items + outer * (tally.turns - tally.items))
            tally.seconds -= overhead
            tally.overhead += overhead
        return totals

    def threads_in(self, step: Step) -> set[Clock]:
        return {clock for clock in list(self._clocks) if clock.tallies[step.number].turns}


def _probe() -> tuple[float, float]:
    """Return what the timers now add for each item: to the step that gives it, and to the one that asks."""
    watch = Stopwatch(1)
    items = Timed(watch, 1, iter(range(_PROBED_ITEMS)))
    outer, inner = watch._clock().tallies
    inner.sampled = _PROBED_ITEMS
    deque(items, 0)
    return inner.seconds / inner.turns, outer.seconds / outer.turns


def _mean_overhead(probes: list[tuple[float, float]]) -> tuple[float, float]:
    """Return the mean of the probes, without those that another process interrupted."""
    most = 3 * median(map(sum, probes))
    inner, outer = zip(*(probe for probe in probes if sum(probe) <= most), strict=True)
    return fmean(inner), fmean(outer)


class Timers:
    """Puts timers on every pipe above ``root``, which must be a copy. Copies of those pipes have them too."""

    def __init__(self, root: Node, seconds: float) -> None:
        self._steps = steps_of(root)
        self._watch = Stopwatch(len(self._steps), seconds)
        watch_imports(self._watch.importing)
        for step in self._steps:
            for pipe in step.pipes:
                if is_map_pipe(pipe):
                    object.__setattr__(pipe, "__class__", _timed_class(type(pipe), self._watch, step.number))
                else:
                    cached = isinstance(pipe, CachedStep) and not step.traits.is_users
                    method = "_promises" if cached else "_start"
                    vars(pipe)[method] = _TimedMethod(method, self._watch, step.number)

    def tallies(self) -> list[Tally]:
        """Return the tallies by step number, without the time spent waiting for steps on other threads."""
        uniform = [step.number for step in self._steps if _is_uniform(step)]
        totals, threads_in = self._watch.tallies(uniform), self._watch.threads_in
        for step in self._steps:
            own, tally = threads_in(step), totals[step.number]
            takes_turns = isinstance(step.pipe, SharedSource) and len(own) > 1
            if takes_turns or any(threads_in(source) - own for source in step.inputs):
                above = [clock.tallies[each.number] for each in step.above() for clock in threads_in(each)]
                waiting = max(0, min(tally.idle, tally.seconds, sum(each.seconds for each in above)))
                tally.seconds, tally.idle = tally.seconds - waiting, tally.idle - waiting
        return totals


def _is_uniform(step: Step) -> bool:
    """Say whether it makes each item by one call, and so has no buffer to fill or file to fetch first."""
    traits = step.traits
    return not traits.threaded and (
        traits.does in ("maps", "filters") or (traits.one_for_one and not traits.does)
    )


class _TimedMethod:
    """Times the method that begins a pass. It is set on the pipe, where it hides the class's method."""

    def __init__(self, name: str, watch: Stopwatch, number: int) -> None:
        self._name, self._watch, self._number = name, watch, number

    def __call__(self, cursor: Cursor) -> Iterator[Any]:
        watch, number = self._watch, self._number
        items = Timed(watch, number, watch.call(number, _untimed, self._name, cursor))
        if self._name == "_start":
            return items
        # The step below may be the one to keep the promise, but the work is this step's.
        return (promise._replace(make=partial(watch.call, number, promise.make)) for promise in items)

    def __deepcopy__(self, memo: object) -> _TimedMethod:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (_untimed, self._name)


def _untimed(method: str, cursor: Cursor) -> Any:
    return getattr(type(cursor.pipe), method)(cursor.pipe, cursor)


def _timed_class(kind: Any, watch: Stopwatch, number: int) -> type:
    """Return a subclass of a map pipe with timed methods. Python looks for ``__getitem__`` only on classes."""

    def __getitem__(pipe: Any, index: Any) -> Any:
        return watch.fetch(number, partial(kind.__getitem__, pipe), index)

    def __len__(pipe: Any) -> Any:  # it may build an index
        return watch.call(number, kind.__len__, pipe)

    def untimed(pipe: Any) -> Any:
        """Return the pipe as its own class, by which it tells whether a user has changed how it is read."""
        twin = object.__new__(kind)
        object.__setattr__(twin, "__dict__", vars(pipe))
        return twin

    def _reader_for_group(pipe: Any, indices: Any) -> Callable[[Any], Any]:
        return partial(watch.fetch, number, watch.call(number, untimed(pipe)._reader_for_group, indices))

    def _place_of_index(pipe: Any, index: Any) -> Any:
        return untimed(pipe)._place_of_index(index)

    methods = {
        "__getitem__": __getitem__,
        "__module__": kind.__module__,
        "_place_of_index": _place_of_index,
        "_reader_for_group": _reader_for_group,
    }
    if hasattr(kind, "__len__"):
        methods["__len__"] = __len__
    return type(kind)(kind.__name__, (kind,), methods)  # type: ignore[no-any-return]


def size_of(item: Any, depth: int = 0) -> float | None:
    """Estimate an item's bytes, or return None if it holds a stream. A character is 1, and a number 8.

    >>> size_of({"image": bytes(100), "label": 3}), size_of(("a.txt", io.BytesIO()))
    (108.0, None)
    """
    kind = type(item)  # an instance may answer to any attribute, or load itself when asked for one
    if isinstance(item, (str, bytes, bytearray)):
        return len(item)
    if isinstance(item, (int, float)):
        return 8
    if isinstance(item, (list, tuple, dict)):
        if not item or depth == _DEEPEST:
            return 0
        total, count = 0.0, 0
        for part in islice(item.values() if isinstance(item, dict) else item, _PARTS_SAMPLED >> depth):
            if (size := size_of(part, depth + 1)) is None:
                return None
            total, count = total + size, count + 1
        return total * len(item) / count
    if hasattr(kind, "nbytes"):
        return int(item.nbytes)
    if hasattr(kind, "getbands"):  # a Pillow image
        return int(item.width * item.height * len(item.getbands()))
    return None if hasattr(kind, "read") else 0
