"""Workers that are kept between epochs, and the lanes that they host, as feeds."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterable
from contextlib import nullcontext
from math import inf
from threading import RLock
from time import monotonic
from typing import Any, NamedTuple
from weakref import finalize, ref

from headrace._core.errors import UsageError
from headrace._core.marks import counted, progress
from headrace._io.remote.answered import all_answers, note_answers
from headrace._loader.lane import Feed, Turns, merged
from headrace._loader.recipes import Recipe
from headrace._loader.slots import ENDED, Slot
from headrace._loader.workers.host import Call, Chunk, Drop, More, Start, WorkerError, WorkerFailure
from headrace._loader.workers.prefetch import BUDGET_BYTES, PATIENCE_SECONDS, Backlog, Depth
from headrace._loader.workers.worker import GRACE_SECONDS, Lost, Stuck, Worker


class WorkerTimeoutError(WorkerError, TimeoutError):
    """A worker gave no item in time."""


class Policy(NamedTuple):
    """How far a pool reads ahead, how long it waits, and how many workers it replaces.

    Attributes:
        prefetch: How many chunks each lane is asked for in advance.
        grows: Whether that number rises while the trainer waits.
        most_items: The most items in a chunk.
    """

    prefetch: int = 2
    grows: bool = False
    most_items: int = 1024
    timeout: float | None = None
    restarts: int = 0


class Pool:
    """Up to ``size`` workers, started when they are first needed, and ended with the last reference."""

    def __init__(
        self, launch: Callable[[Recipe, int], Worker], recipe: Recipe, size: int, policy: Policy
    ) -> None:
        self.policy = policy
        self._launch, self._recipe, self._size = launch, recipe, size
        self.workers: dict[int, Worker] = {}
        self._token = 0
        self._exchange: ref[Exchange] | None = None
        finalize(self, _end, self.workers, os.getpid())

    def feed(self, spec: Any, slots: list[Slot]) -> Turns:
        """Begin a pass, in place of any other."""
        self._token += 1
        last = self._end_exchange()
        with last.reading if last else nullcontext():
            self._drop_answers()
        hosts = self._hosts(slots)
        exchange = Exchange(self, self._token, spec, slots, hosts)
        self._exchange = ref(exchange)
        return merged([HostedLane(exchange, key, slot) for key, slot in enumerate(slots)])

    def _end_exchange(self) -> Exchange | None:
        last, self._exchange = self._exchange() if self._exchange else None, None
        if last is not None:
            last.is_current = False
        return last

    def _drop_answers(self) -> None:
        """Discard earlier passes' chunks, which would pile up in a loop of ``next(iter(loader))``."""
        for number, worker in list(self.workers.items()):
            try:
                worker.drop_answers()
            except BaseException:  # such as Ctrl-C: half a message may have been read
                self.drop(number)
                raise

    def _hosts(self, slots: list[Slot]) -> list[int]:
        """Return each slot's worker. It goes by lane, so that a resumed lane stays there in the next epoch."""
        ranked = sorted(range(len(slots)), key=lambda key: slots[key].lane)
        return [ranked.index(key) % self._size for key in range(len(slots))]

    def worker(self, number: int) -> Worker:
        if number not in self.workers:
            self.workers[number] = self._launch(self._recipe, number)
        return self.workers[number]

    def error_for(self, failure: WorkerFailure, worker: Worker, lane: int) -> BaseException:
        return failure.error(f"{worker.name}, lane {lane}")

    def tell(self, method: str) -> None:
        """Have each worker call a method of the recipe, after what it has been asked for so far."""
        for worker in self.workers.values():
            worker.send(Call(self._token, method))

    def drop(self, number: int) -> None:
        if number in self.workers:
            _end({number: self.workers.pop(number)}, os.getpid(), 0)

    def close(self) -> None:
        self._end_exchange()
        _end(self.workers, os.getpid())


def _end(workers: dict[int, Worker], owner: int, grace: float = 2 * GRACE_SECONDS) -> None:
    if os.getpid() == owner:
        ending = [workers.pop(number) for number in list(workers)]
        for worker in ending:
            worker.stop()
        deadline = monotonic() + grace
        for worker in ending:
            worker.join(max(0, deadline - monotonic()))


class Exchange:
    """Asks workers for one pass's chunks, keeps them until their turn, and replaces lost workers.

    Attributes:
        is_current: No other pass has begun. A thread that pins tensors may still be waiting here when one does,
            and must not receive its chunks.
        reading: Held while it may receive.
    """

    def __init__(self, pool: Pool, token: int, spec: Any, slots: list[Slot], hosts: list[int]) -> None:
        self._pool, self._token, self._spec, self._hosts = pool, token, spec, hosts
        self.is_current, self.reading = True, RLock()
        self._lanes = [slot.lane for slot in slots]
        self._unreceived = dict(enumerate(slots))  # where each lane would go on, were its worker lost
        self._depth = Depth(pool.policy.prefetch)
        self._keys = {
            number: [key for key, host in enumerate(hosts) if host == number] for number in sorted(set(hosts))
        }
        self._backlogs = [Backlog(self._depth, BUDGET_BYTES // len(self._keys[number])) for number in hosts]
        self._received = [0] * len(slots)  # items of each lane
        self._began_at = [0] * len(slots)  # how many had been received when its present worker took it on
        self._restarts = 0
        self._workers = {number: pool.worker(number) for number in self._keys}  # all start side by side
        for number in self._keys:
            self._start(number)

    def _running(self, number: int) -> list[int]:
        """Return the worker's lanes that have chunks to come."""
        return [key for key in self._keys[number] if key in self._unreceived]

    def _start(self, number: int) -> None:
        slots = {key: self._unreceived[key] for key in self._running(number)}
        for key in slots:
            self._began_at[key], self._backlogs[key].asked = self._received[key], 0
        start = Start(self._token, self._spec, slots, self._pool.policy.most_items, all_answers())
        self._workers[number].send(start)
        self._ask(list(slots))

    def _ask(self, keys: list[int]) -> None:
        """Ask for all that these lanes want, a chunk of each in turn."""
        while keys := [key for key in keys if key in self._unreceived and self._backlogs[key].wants_more()]:
            for key in keys:
                self._backlogs[key].asked += 1
                self._workers[self._hosts[key]].send(More(self._token, key))

    def will_drop(self, key: int, until: int) -> None:
        """Tell a lane's worker that its first ``until`` items will be dropped unseen."""
        if self.is_current and key in self._unreceived and until > self._received[key]:
            self._workers[self._hosts[key]].send(Drop(self._token, key, until - self._began_at[key]))

    def next_chunk(self, key: int) -> tuple[Chunk, Worker]:
        with self.reading:
            self._check_is_current()
            if self._depth.chunks > self._depth.least:  # it is filled only by taking what has come early
                self._depth.shrink_if_calm()
                while self._answered([self._hosts[key]], key, 0):
                    self._receive(self._hosts[key], key, self._pool.policy.timeout)
            if not self._backlogs[key].chunks:
                self._wait_for(key)
            taken = self._backlogs[key].take()
            self._ask([key])
            return taken

    def _check_is_current(self) -> None:
        if not self.is_current:
            raise UsageError("This iterator has been invalidated: its loader was shut down, or began anew.")

    def _wait_for(self, key: int) -> None:
        """Receive until this lane has a chunk. Where the prefetch grows, keep the other workers busy meanwhile."""
        number, policy = self._hosts[key], self._pool.policy
        # A lane's first chunk is slow because the lane is starting, which says nothing of later ones.
        grows = policy.grows and self._received[key] > 0
        heard = grew = monotonic()
        while not self._backlogs[key].chunks:
            answered = self._answered(self._keys if grows else [number], key, PATIENCE_SECONDS)
            if number in answered or monotonic() - heard >= (policy.timeout or inf):
                self._receive(number, key, policy.timeout if number in answered else 0)
                heard = monotonic()
                continue
            for other in answered:
                self._receive(other, self._running(other)[0], policy.timeout)
                self._ask(self._keys[other])
            if grows and monotonic() - grew >= PATIENCE_SECONDS:
                self._depth.grow()
                self._ask(list(self._unreceived))
                grew = monotonic()

    def _answered(self, numbers: Iterable[int], key: int, seconds: float) -> list[int]:
        """Return those of the workers that owe a chunk and have answered, after waiting that long for any."""
        owing = {
            self._workers[number]: number
            for number in numbers
            if any(self._backlogs[each].asked for each in self._running(number))
        }
        try:
            answered = next(iter(owing)).answered(list(owing), seconds) if owing else []
        except BaseException:  # such as Ctrl-C: the next pass should not have to wait for the same worker
            self._check_is_current()
            self._pool.drop(self._hosts[key])
            raise
        self._check_is_current()
        return [owing[worker] for worker in answered]

    def _receive(self, number: int, key: int, timeout: float | None) -> None:
        pool, worker = self._pool, self._workers[number]
        try:
            chunk = worker.receive(timeout)
        except BaseException as error:  # Ctrl-C too: half a message may have been read
            if pool.workers.get(number) is not worker:  # the pool was closed meanwhile
                self._check_is_current()
            pool.drop(number)
            if isinstance(error, Stuck):
                place = f"It is here:\n{error}" if str(error) else "It did not say where it is."
                raise WorkerTimeoutError(
                    f"Timed out after {pool.policy.timeout} s waiting for {worker.name}, lane "
                    f"{self._lanes[key]}. If its steps are only slow, raise timeout. {place}"
                ) from None
            if not isinstance(error, Lost):
                raise
            if self._restarts >= pool.policy.restarts:
                raise WorkerError(
                    f"The loader's {worker.name} {error}. Nothing is lost: a checkpoint taken now goes on from "
                    f"here. headrace.Loader can replace lost workers: raise restarts (it is {pool.policy.restarts})."
                ) from None
            self._restarts += 1
            self._workers[number] = pool.worker(number)
            self._start(number)
            return
        note_answers(chunk.answered)
        if chunk.token == self._token and chunk.key in self._unreceived:
            self._backlogs[chunk.key].chunks.append((chunk, worker))
            self._backlogs[chunk.key].asked -= 1
            self._received[chunk.key] += chunk.size
            if chunk.end is None:
                del self._unreceived[chunk.key]
            else:
                self._unreceived[chunk.key] = chunk.end

    def error_for(self, failure: WorkerFailure, key: int, worker: Worker) -> BaseException:
        return self._pool.error_for(failure, worker, self._lanes[key])


class _ChunkPlace(NamedTuple):
    """The chunk that is being given out: the slots before and after it, and how many of its items have gone."""

    start: Slot
    given: Callable[[], int] = lambda: 0
    size: int = 0
    end: Slot | None = None
    failed: bool = False
    before: int = 0  # items of earlier chunks


class HostedLane(Feed):
    """A lane in a worker, as the trainer sees it."""

    def __init__(self, exchange: Exchange, key: int, slot: Slot) -> None:
        self._exchange: Exchange | None = exchange
        self._key, self._live_exchange = key, ref(exchange)
        self._place = _ChunkPlace(slot)

    def _generate(self) -> Generator[Any, None, None]:
        exchange, self._exchange = self._exchange, None  # so that chunks read ahead go with the iterator
        assert exchange is not None
        slot: Slot | None = self._place.start
        while slot is not None:
            chunk, worker = exchange.next_chunk(self._key)
            items, given = counted(worker.deserialize(chunk.payload))
            self._place = _ChunkPlace(
                slot, given, chunk.size, chunk.end, chunk.failure is not None, self.given()
            )
            slot, failure = chunk.end, chunk.failure
            del chunk
            yield from items
            if failure is not None:
                raise exchange.error_for(failure, self._key, worker)
        self.finished = True

    def given(self) -> int:
        place = self._place
        return place.before + place.given()

    def will_drop(self, count: int) -> None:
        if (exchange := self._live_exchange()) is not None:
            exchange.will_drop(self._key, self.given() + count)

    def slots(self) -> list[Slot]:
        start, given, size, end, failed, _ = self._place
        if self.finished:
            return []
        if end is not None and given() == size:
            return [end]
        if given() and not failed and (end is not None or start.step == 1):
            read = start.skip + (size - 1) * start.step + 1
            start = start._replace(known=(read, ENDED if end is None else progress(end.mark)))
        return [start.after(given())]
