"""The part of a graph that ``MultiProcessingReadingService`` moves to workers, as one pipe."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import cloudpickle

from headrace._core.cursor import Cursor, Run
from headrace._core.errors import UsageError, warn
from headrace._core.graph import Graph, Node
from headrace._core.marks import counted
from headrace._core.pipe import IterDataPipe
from headrace._core.rewiring import clone
from headrace._loader.host import Call, Failure, WorkerError
from headrace._loader.hosting import is_replicable
from headrace._loader.planning import sharding_points
from headrace._loader.pool import Policy, Pool
from headrace._loader.processes import ProcessWorker
from headrace._loader.recipes import Recipe, seed_global_generators
from headrace._loader.slots import Slot, fresh_slots
from headrace._loader.workers import Lost, Worker
from headrace._pipes.sharding import SHARDING_PRIORITIES
from headrace.dataloader2._dispatch import Dispatcher, Inbox, caught, dispatched_part
from headrace.dataloader2._interface import Reset, apply_sharding, call_on_pipes
from headrace.dataloader2.graph import replace_dp, set_graph_random_seed, traverse_dps
from headrace.dataloader2.random import SeedGenerator
from headrace.dataloader2.utils import WorkerInfo


class Setup(NamedTuple):
    workers: int
    start_method: str | None
    prefetch: int
    init_fn: Callable[[Any, WorkerInfo], Any] | None
    reset_fn: Callable[[Any, WorkerInfo, SeedGenerator], Any] | None


class Order(NamedTuple):
    seeds: SeedGenerator
    iter_reset_fn: bytes
    run_seed: int
    epoch: int
    dispatch: tuple[Any, int]


class WorkerRecipe(Recipe):
    def __init__(self, pipe: Any, inbox: Inbox | None, setup: Setup) -> None:
        self._pipe, self._inbox, self._setup = pipe, inbox, setup
        self._current: Any = None

    def cursors(self, order: Order, slots: list[Slot], process: int | None) -> list[Cursor]:
        (slot,), setup = slots, self._setup
        info = WorkerInfo(setup.workers, slot.lane)
        if self._current is None:
            apply_sharding(self._pipe, *info, SHARDING_PRIORITIES.MULTIPROCESSING, except_below=self._inbox)
            self._pipe = self._pipe if setup.init_fn is None else setup.init_fn(self._pipe, info)
        if self._inbox is not None:
            self._inbox.route = (*order.dispatch, slot.lane)
        seeds = order.seeds.spawn(slot.lane)
        seed_global_generators(seeds.generate_seed())
        pipe = set_graph_random_seed(self._pipe, seeds)
        if (iter_reset_fn := pickle.loads(order.iter_reset_fn)) is not None:
            pipe = iter_reset_fn(pipe)
        self._current = pipe if setup.reset_fn is None else setup.reset_fn(pipe, info, seeds)
        run = Run(
            Graph(self._current),
            order.run_seed,
            order.epoch,
            resumed=slot.mark is not None,
            keeps_set_seed=True,
        )
        return [Cursor(self._current, run, slot.mark)]

    def pause(self) -> None:
        call_on_pipes(self._current, "pause")

    def resume(self) -> None:
        call_on_pipes(self._current, "resume")


class _WorkerPool(Pool):
    def _hosts(self, slots: list[Slot]) -> list[int]:
        return [slot.lane for slot in slots]

    def error_for(self, failure: Failure, worker: Worker, lane: int) -> BaseException:
        return caught(failure, f"worker process {lane}")


class InWorkers(IterDataPipe[Any]):
    """Runs a copy of ``datapipe`` in each worker, and yields their items in strict rotation."""

    _transient = ("_pool", "_dispatcher")
    _pool: Pool | None = None
    _dispatcher: Pool | None = None

    def __init__(self, datapipe: IterDataPipe[Any], setup: Setup) -> None:
        self.datapipe = datapipe
        self._setup = setup
        self._passes = 0
        self.begin_epoch(SeedGenerator(0), None)

    def begin_epoch(self, seeds: SeedGenerator, iter_reset_fn: Reset | None) -> None:
        self._seeds, self._iter_reset_fn = copy(seeds), cloudpickle.dumps(iter_reset_fn)

    def _start_workers(self) -> Pool:
        """Late, so that a service which comes after this one can still shard the pipe."""
        setup, pipe, inbox = self._setup, clone(self.datapipe), None
        launch = partial(ProcessWorker, setup.start_method)
        if (part := dispatched_part(pipe)) is not None:
            inbox = Inbox()
            self._dispatcher = Pool(launch, Dispatcher(part, setup.workers), 1, Policy())
            pipe = replaced(pipe, part, inbox)
        elif setup.workers > 1 and setup.init_fn is None and not sharding_points(Graph(pipe))[0]:
            warn(
                f"The pipe has no sharding point, so each of the {setup.workers} workers yields every item. "
                "Add .sharding_filter(), or use headrace.Loader, which shards by itself."
            )
        policy = Policy(prefetch=2 if setup.prefetch > 1 else 1, most_items=max(1, setup.prefetch // 2))
        return _WorkerPool(launch, WorkerRecipe(pipe, inbox, setup), setup.workers, policy)

    def _run(self, cursor: Cursor) -> Iterator[Any]:
        self._pool = self._pool or self._start_workers()
        self._passes += 1
        before, route = cursor.saved_or((0, {"slots": fresh_slots(self._setup.workers, 0, 1)}))
        dispatch = self._begin_dispatch(cursor), self._passes
        order = Order(self._seeds, self._iter_reset_fn, cursor.run.seed, cursor.epoch, dispatch)
        feed = self._pool.feed(order, [Slot(*slot) for slot in route["slots"]])
        items, given = counted(feed.items())
        cursor.save = lambda: (before + given(), {"slots": feed.slots()})
        return items

    def _begin_dispatch(self, cursor: Cursor) -> Any:
        if self._dispatcher is None:
            return None
        process = self._dispatcher.worker(0)
        arguments = self._passes, self._seeds, cursor.run.seed, cursor.epoch, cursor.saved is not None
        process.send(Call(0, "begin", arguments))
        try:
            answer = process.receive(None)
        except Lost as cause:
            raise WorkerError(f"The dispatching process {cause}.") from None
        if answer.failure is not None:
            raise caught(answer.failure, "dispatching process")
        return answer.payload

    def pause(self) -> None:
        if self._pool is not None:
            self._pool.tell("pause")

    def resume(self) -> None:
        if self._pool is not None:
            self._pool.tell("resume")

    def shutdown(self) -> None:
        for pool in filter(None, (self._pool, self._dispatcher)):
            pool.close()

    def _settings(self) -> dict[str, Any]:
        return {"num_workers": self._setup.workers}


def replicable_part(pipe: Node) -> Any:
    """Return the one branch that has no pipe which must run in the main process."""
    graph = Graph(pipe)
    entries = graph.scan()
    pinned = {key for key, entry in entries.items() if not is_replicable(entry.node)}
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


def replaced(pipe: Any, old: Any, new: Any) -> Any:
    return replace_dp(traverse_dps(pipe), old, new).popitem()[1][0]
