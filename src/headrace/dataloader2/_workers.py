"""The part of a graph that ``MultiProcessingReadingService`` moves to workers, as one pipe."""

from __future__ import annotations

import pickle
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from headrace._core.cursor import Cursor, Run
from headrace._core.errors import UsageError, invalidated
from headrace._core.graph import Graph, Node, clone
from headrace._core.pickling import dumps
from headrace._core.pipe import IterDataPipe
from headrace._core.seeds import derive
from headrace._core.traits import Traits
from headrace._loader.recipes import seed_global_generators
from headrace._loader.sharding.planner import sharding_points
from headrace._loader.slots import Slot, fresh_slots
from headrace._loader.workers.host import Call, WorkerError, WorkerFailure
from headrace._loader.workers.hosting import is_replicable
from headrace._loader.workers.launching import Launcher
from headrace._loader.workers.pool import Policy, Pool
from headrace._loader.workers.worker import Lost, Worker
from headrace._pipes.splitting.sharding import SHARDING_PRIORITIES
from headrace._torch.dividing import may_divide_itself, refuse_duplicates, share_of, warn_of_duplicates
from headrace.dataloader2._dispatch import Dispatcher, Inbox, PipeRecipe, caught, dispatched_part
from headrace.dataloader2._interface import Elsewhere, Reset, apply_sharding, replaced, sharding_filters
from headrace.dataloader2.graph import set_graph_random_seed
from headrace.dataloader2.random import SeedGenerator
from headrace.dataloader2.utils import WorkerInfo

_END: Any = object()


class Setup(NamedTuple):
    workers: int
    start_method: str | None
    prefetch: int
    init_fn: Callable[[Any, WorkerInfo], Any] | None
    reset_fn: Callable[[Any, WorkerInfo, SeedGenerator], Any] | None


class WorkerEpochSpec(NamedTuple):
    seeds: SeedGenerator
    iter_reset_fn: bytes
    run_seed: int
    epoch: int
    passes: tuple[int, ...]
    dispatch: tuple[Any, int]
    order: int
    divides: bool  # the pipe has no sharding point for the workers, so they add one


class WorkerRecipe(PipeRecipe):
    """Shards, seeds and resets the pipe in a worker, for each epoch."""

    def __init__(self, pipe: Any, inbox: Inbox | None, setup: Setup) -> None:
        self._pipe, self._inbox, self._setup = pipe, inbox, setup

    def cursors(self, spec: WorkerEpochSpec, slots: list[Slot], process: int | None) -> list[Cursor]:
        (slot,), setup = slots, self._setup
        info = WorkerInfo(setup.workers, slot.lane)
        self.resume()  # a new pass may have overtaken that request
        if self._running is None:
            if spec.divides:
                self._pipe = share_of(self._pipe, *info).root
            else:
                apply_sharding(self._pipe, *info, SHARDING_PRIORITIES.MULTIPROCESSING, self._inbox)
            self._pipe = self._pipe if setup.init_fn is None else setup.init_fn(self._pipe, info)
        if self._inbox is not None:
            self._inbox.route = (*spec.dispatch, slot.lane)
        seeds = spec.seeds.spawn(slot.lane)
        seed_global_generators(derive(seeds.generate_seed(), spec.passes))
        pipe = set_graph_random_seed(self._pipe, seeds)
        if (iter_reset_fn := pickle.loads(spec.iter_reset_fn)) is not None:
            pipe = iter_reset_fn(pipe)
        if setup.reset_fn is not None:
            pipe = setup.reset_fn(pipe, info, seeds)
        self._running = pipe
        resumed = slot.mark is not None
        run = Run(
            Graph(pipe), spec.run_seed, spec.epoch, resumed=resumed, keeps_set_seed=True, order=spec.order
        )
        run.lane, run.sharded = slot.lane, sharding_points(run.graph)[1]
        if spec.divides:  # or a random filter above the added point would lose items
            run.draws = {}
        cursor = Cursor(pipe, run, slot.mark)
        cursor.passes = spec.passes
        return [cursor]


class _WorkerPool(Pool):
    _closed = False

    def _hosts(self, slots: list[Slot]) -> list[int]:
        return [slot.lane for slot in slots]

    def error_for(self, failure: WorkerFailure, worker: Worker, lane: int) -> BaseException:
        return caught(failure, f"worker process {lane}")

    def worker(self, number: int) -> Worker:
        if self._closed:  # a thread that is still reading must not start one anew
            raise UsageError("This iterator has been invalidated: its DataLoader2 was shut down.")
        return super().worker(number)

    def close(self) -> None:
        self._closed = True
        super().close()


class InWorkers(Elsewhere):
    """Runs a copy of ``datapipe`` in each worker, and yields their items in strict rotation."""

    _traits = Traits()
    _transient = ("_pool", "_dispatcher", "_reading")
    _pool: Pool | None = None
    _dispatcher: Pool | None = None

    def __init__(self, datapipe: IterDataPipe[Any], setup: Setup) -> None:
        self.datapipe = datapipe
        self._setup = setup
        self._passes = 0

    def begin_epoch(self, seeds: SeedGenerator, iter_reset_fn: Reset | None) -> None:
        """Keep the epoch's seeds, and start the workers. Only by now has a later service sharded the pipe."""
        self._seeds, self._iter_reset_fn = seeds, dumps(iter_reset_fn)
        if self._pool is None:
            self._reading = threading.Lock()  # a prefetch of the last pass may still be waiting for a worker
            self._may_divide = self._setup.reset_fn is None and iter_reset_fn is None
            self._start_workers()

    def _start_workers(self) -> None:
        setup, pipe, inbox = self._setup, clone(self.datapipe), None
        launch = Launcher(setup.start_method)
        if (part := dispatched_part(pipe)) is not None:
            inbox = Inbox()
            self._dispatcher = _WorkerPool(launch, Dispatcher(part, setup.workers), 1, Policy())
            self._dispatcher.worker(0)
            pipe = replaced(pipe, part, inbox)
        self._lacks_point = setup.workers > 1 and not (
            inbox is not None or setup.init_fn or sharding_filters(pipe, SHARDING_PRIORITIES.MULTIPROCESSING)
        )
        policy = Policy(prefetch=2 if setup.prefetch > 1 else 1, most_items=max(1, setup.prefetch // 2))
        self._pool = _WorkerPool(launch, WorkerRecipe(pipe, inbox, setup), setup.workers, policy)
        for number in range(setup.workers):  # here, because the first read may be on a thread
            self._pool.worker(number)

    def _settle_division(self, order: int) -> bool:
        """Say whether the workers must add a sharding point. If they cannot, refuse the pipe, or warn."""
        if not self._lacks_point:
            return False
        if order >= 2 and self._may_divide:
            if not may_divide_itself(self.datapipe):
                return True
            refuse_duplicates(self.datapipe, self._setup.workers)
        warn_of_duplicates(self.datapipe, self._setup.workers)
        return False

    def _run(self, cursor: Cursor) -> Iterator[Any]:
        assert self._pool is not None
        given, route = cursor.saved_or((0, {"slots": fresh_slots(self._setup.workers)}))
        seed, epoch, order = cursor.run.seed, cursor.epoch, cursor.run.order
        resumed = cursor.saved is not None
        with self._reading:
            number = self._passes = self._passes + 1
            if number == 1:
                self._divides = self._settle_division(order)
            address = self._ask_dispatcher("begin", number, self._seeds, seed, epoch, resumed, order)
            spec = WorkerEpochSpec(
                self._seeds,
                self._iter_reset_fn,
                seed,
                epoch,
                cursor.pass_key,
                (address, number),
                order,
                self._divides,
            )
            feed = self._pool.feed(spec, [Slot(*slot) for slot in route["slots"]])
        cursor.save = lambda: (given, {"slots": feed.slots()})

        def items() -> Iterator[Any]:
            nonlocal given
            arriving = feed.items()
            while True:
                with self._reading:
                    if number != self._passes:
                        raise invalidated(self.datapipe)
                    if (item := next(arriving, _END)) is _END:
                        return
                given += 1
                yield item

        return items()

    def _ask_dispatcher(self, method: str, *arguments: object) -> Any:
        if self._dispatcher is None:
            return None
        process = self._dispatcher.worker(0)
        process.send(Call(0, method, arguments))
        try:
            answer = process.receive(None)
        except BaseException as error:  # Ctrl-C too: the answer must not be taken for the next one
            self._dispatcher.drop(0)
            if isinstance(error, Lost):
                raise WorkerError(f"The dispatching process {error}.") from None
            raise
        if answer.failure is not None:
            raise caught(answer.failure, "dispatching process")
        return answer.payload

    def pause(self) -> None:
        if self._pool is not None:
            self._pool.tell("pause")
            self._ask_dispatcher("pause")

    def resume(self) -> None:
        if self._pool is not None:
            self._ask_dispatcher("resume")
            self._pool.tell("resume")

    def shutdown(self) -> None:
        for pool in filter(None, (self._dispatcher, self._pool)):  # so that no worker is left waiting for it
            pool.close()

    def _settings(self) -> dict[str, Any]:
        return {"num_workers": self._setup.workers}


def replicable_part(pipe: Node) -> Any:
    """Return the one branch that has no pipe which must run in the main process."""
    graph = Graph(pipe)
    entries = graph.scan()
    dispatched = {} if (part := dispatched_part(pipe)) is None else Graph(part).scan()  # runs once anyway
    pinned = {
        key for key, entry in entries.items() if key not in dispatched and not is_replicable(entry.node)
    }
    if not pinned:
        return pipe
    pinned |= graph.below(pinned)
    branches = {id(each): each for key in pinned for each in entries[key].inputs if id(each) not in pinned}
    if len(branches) != 1:
        raise UsageError(
            f"MultiProcessingReadingService supports only one replicable branch, but this pipe has {len(branches)}. "
            "Join the branches above the steps that must run in the main process."
        )
    return next(iter(branches.values()))
