"""``DataLoader2``: TorchData's loader, on headrace's engine and workers."""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from copy import copy
from itertools import repeat
from operator import index
from typing import Any, Generic, Self, TypeVar

from headrace._core.cursor import Cursor, Run
from headrace._core.errors import ArgumentTypeError, CheckpointError, UsageError, warn
from headrace._core.graph import Graph, Node
from headrace._core.map_pipe import is_map_pipe
from headrace._core.selectors import seed_next_pass
from headrace._loader.checkpoints.state import fingerprint, first_difference
from headrace._loader.lane import Lane
from headrace._loader.slots import Slot
from headrace._pipes.map_style.converting import MapToIterConverter
from headrace._pipes.shuffling.shuffle import RandomPipe
from headrace._pipes.sources.iterable_wrapper import IterableWrapper
from headrace.dataloader2._interface import ReadingServiceInterface, ask_service, call_on_pipes
from headrace.dataloader2._moved import loads
from headrace.dataloader2._state import Progress, pickled
from headrace.dataloader2.error import PauseIteration
from headrace.dataloader2.graph import set_graph_random_seed
from headrace.dataloader2.random import SeedGenerator

__all__ = [
    "RANDOMNESS_STATE_KEY_NAME",
    "READING_SERVICE_STATE_KEY_NAME",
    "SERIALIZED_DATAPIPE_KEY_NAME",
    "DataLoader2",
    "DataLoader2Iterator",
]

T_co = TypeVar("T_co", covariant=True)
SERIALIZED_DATAPIPE_KEY_NAME = "serialized_datapipe"
"""The key of the pickled pipe in a state."""
READING_SERVICE_STATE_KEY_NAME = "reading_service_state"
"""The key of the reading service's own checkpoint in a state."""
RANDOMNESS_STATE_KEY_NAME = "randomness_state"
"""The key of the seeds and the position in a state."""


class DataLoader2(Generic[T_co]):
    """Iterates a copy of ``datapipe``, after the adapters and through the reading service.

    >>> with DataLoader2(IterableWrapper(range(4)).batch(2)) as loader:
    ...     list(loader)
    [[0, 1], [2, 3]]
    """

    _terminated = True  # until construction has succeeded

    def __init__(
        self,
        datapipe: Any,
        datapipe_adapter_fn: Callable[[Any], Any] | Iterable[Callable[[Any], Any]] | None = None,
        reading_service: ReadingServiceInterface | None = None,
    ) -> None:
        adapters = datapipe_adapter_fn
        self.datapipe_adapter_fns = (
            list(adapters) if isinstance(adapters, Iterable) else adapters and [adapters]
        )
        self.reading_service: Any = pickle.loads(pickled(reading_service))
        self.reading_service_state: bytes | None = None
        self._adopt(pickled(datapipe))
        self._progress = Progress()
        self._loaded: dict[str, Any] | None = None
        self._lane: Lane | None = None
        self._items: Iterator[T_co] = iter(())
        self._underlying: object = None
        self._iterator_id = -1
        self._process = os.getpid()
        self._initialized = self._in_epoch = self._is_paused = self._terminated = False

    def _adopt(self, serialized: bytes) -> None:
        pipe = original = loads(serialized)
        if is_map_pipe(pipe):
            pipe = MapToIterConverter(pipe)
        adapters = () if pipe is None else self.datapipe_adapter_fns or ()
        for adapter in adapters:
            pipe = adapter(pipe)
        self.datapipe: Any = pipe
        self._serialized = pickled(pipe) if adapters or pipe is not original else serialized

    def __iter__(self) -> DataLoader2Iterator[T_co]:
        if self.datapipe is None:
            raise UsageError("Please provide datapipe or use load_state_dict to load datapipe from state.")
        if self._terminated:
            raise UsageError("Cannot iterate over the DataLoader as it has already been shut down.")
        if self._is_paused:
            self._resume()
        self._iterator_id += 1
        if self._lane is not None:
            self._lane.stop()
            self._progress, self._lane, self._underlying = self._progress.ended(), None, None
        self._progress = self._progress.begun()
        seeds = SeedGenerator(self._progress.epoch_seed)
        if self.reading_service is None:
            self._seed_graph(seeds)
        else:
            self._prepare_service(seeds)
        self._initialized, self._loaded = True, None
        self._begin(copy(seeds).generate_shared_seed())  # by now, all ranks have one shared stream
        return DataLoader2Iterator(self, self._iterator_id)

    def _seed_graph(self, seeds: SeedGenerator) -> None:
        if isinstance(pipe := self.datapipe, Node):
            nodes = Graph(pipe).nodes() if self._progress.epoch == 0 else []
            users_own = [(node, _pending_seed(node)) for node in nodes if isinstance(node, RandomPipe)]
            set_graph_random_seed(self.datapipe, seeds)
            for node, seed in users_own:
                if seed is not None:
                    seed_next_pass(node, seed)

    def _prepare_service(self, seeds: SeedGenerator) -> None:
        service, state = self.reading_service, self.reading_service_state
        if not self._initialized:
            if state is not None and hasattr(service, "restore"):
                self.datapipe = service.restore(self.datapipe, state)
            elif state:
                raise ArgumentTypeError(f"Cannot restore from non-checkpointable {type(service).__name__}.")
            else:
                self.datapipe = service.initialize(self.datapipe)
            self._initialized = True
        self._in_epoch = True
        if (reset := service.initialize_iteration(seeds)) is not None:
            self.datapipe = reset(self.datapipe)

    def _begin(self, shared_seed: int) -> None:
        pipe, progress = self.datapipe, self._progress
        underlying = None if isinstance(pipe, Node) else iter(pipe)
        if underlying is not None:
            pipe = IterableWrapper(map(next, repeat(underlying)), deepcopy=False)
        graph = Graph(pipe)
        steps = fingerprint(graph)
        if progress.slot is not None and (changed := first_difference(progress.pipeline or [], steps)):
            raise CheckpointError(
                f"The state is from the middle of an epoch that ran with {changed[0]}, where there is now "
                f"{changed[1]}. Going on needs the same steps, number of workers and rank. To read that epoch "
                "again from its beginning, call _restore_checkpoint_beginning_of_epoch() after loading, on every rank."
            )
        run_seed = shared_seed if progress.run_seed is None else progress.run_seed
        self._progress = progress._replace(run_seed=run_seed, pipeline=steps)
        slot = Slot(*progress.slot or (0,))
        # The seed stands for the epoch's number, so that the same seed gives the same order again.
        resumed = slot.mark is not None
        run = Run(graph, run_seed, shared_seed, resumed=resumed, keeps_set_seed=True, order=progress.order)
        cursor = Cursor(pipe, run, slot.mark)
        try:
            started = cursor.start()
        except Exception as error:
            if not isinstance(error, CheckpointError):  # the user may still go back to the epoch's beginning
                self.shutdown()
            raise
        self._underlying = started if underlying is None else underlying
        self._lane = Lane(cursor, slot, started)
        self._items = self._lane.items()

    def seed(self, seed: int) -> None:
        """Restart the sequence of seeds at the next epoch. One that is being resumed keeps its own."""
        SeedGenerator(seed := index(seed))  # checks its range
        progress = self._progress
        if self._lane is None and not (progress.slot or (self.reading_service_state and progress.epoch_seed)):
            self._progress = progress._replace(seed=seed, since_seed=0, epoch_seed=None)
        elif self._lane is not None or seed != progress.seed:  # a restarted program seeds as it did before
            self._progress = progress._replace(seed=seed, since_seed=0)

    def _end_epoch(self) -> None:
        if self._in_epoch:
            self._in_epoch = False
            self.reading_service.finalize_iteration()

    def shutdown(self) -> None:
        """End the workers and threads. ``state_dict()`` still works."""
        if self._terminated:
            return
        self._terminated, self._in_epoch, self._is_paused, self._underlying = True, False, False, None
        if self._lane is not None:
            self._lane.stop()
        if self.reading_service is None:
            call_on_pipes(self.datapipe if self._initialized else None, "shutdown")
            return
        # A service that was never initialized may miss the attributes that it would have set then.
        with nullcontext() if self._initialized else suppress(AttributeError):
            try:
                self.reading_service.finalize_iteration()
            finally:
                self.reading_service.finalize()

    def __del__(self) -> None:
        if not self._terminated and self._process == os.getpid():  # a forked copy owns nothing
            self.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exc_type: object, exc_value: object, traceback: object) -> None:
        self.shutdown()

    def state_dict(self) -> dict[str, Any]:
        """Return the pickled pipe, the service's state, the seeds, and the position in the epoch."""
        progress, lane, service = self._progress, self._lane, self.reading_service
        if self._loaded is not None:
            return {**self._loaded, RANDOMNESS_STATE_KEY_NAME: progress.write()}
        service_state = service.checkpoint() if hasattr(service, "checkpoint") else None
        if lane is not None and lane.finished:
            progress = progress.ended()
        elif service_state:  # it may hold a position, and skipping ahead from there would lose items
            progress = progress.rewound()
        elif lane is not None:
            progress = progress._replace(slot=lane.place())
        return {
            SERIALIZED_DATAPIPE_KEY_NAME: self._serialized,
            READING_SERVICE_STATE_KEY_NAME: service_state,
            RANDOMNESS_STATE_KEY_NAME: progress.write(),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], reading_service: ReadingServiceInterface | None) -> Self:
        """Return a loader that goes on from ``state``. This unpickles the pipe, so trust its source."""
        loader = cls(None, reading_service=reading_service)
        loader.load_state_dict(state)
        return loader

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take the pipe, seeds and position of ``state_dict``. This unpickles, so trust its source."""
        if self._initialized:
            raise UsageError(
                "DataLoader2 has begun to iterate, and cannot load a state. Make a new one, and load it there."
            )
        if (randomness := state_dict.get(RANDOMNESS_STATE_KEY_NAME)) is not None:
            self._progress = Progress.read(randomness)
        self._adopt(state_dict[SERIALIZED_DATAPIPE_KEY_NAME])
        self.reading_service_state = state_dict[READING_SERVICE_STATE_KEY_NAME]
        self._loaded = dict(state_dict)

    def _restore_checkpoint_beginning_of_epoch(self) -> None:
        """After a load: make the next epoch the whole of the one that was under way, or about to begin."""
        if self._lane is None:
            self._progress = self._progress.rewound()

    def _pause(self) -> None:
        if not (self._is_paused or self._terminated):
            self._is_paused = True
            self._tell("pause")

    def _resume(self) -> None:
        if not self._is_paused:
            warn("Resume is called when DataLoader2 is not paused. No operation is performed.")
            return
        self._is_paused = False
        self._tell("resume")

    def _tell(self, method: str) -> None:
        if self.reading_service is None:
            call_on_pipes(self.datapipe, method)
        else:
            ask_service(self.reading_service, f"_{method}")


class DataLoader2Iterator(Iterator[T_co]):
    """One epoch of a ``DataLoader2``. Other attributes are those of the pipe's iterator."""

    def __init__(self, dataloader: DataLoader2[T_co], iterator_id: int) -> None:
        self.dataloader = dataloader
        self.iterator_id = iterator_id
        self._limit: int | None = None
        self._count = 0

    def __next__(self) -> T_co:
        loader = self.dataloader
        if self.iterator_id != loader._iterator_id:
            raise UsageError(
                "This iterator has been invalidated: another epoch of its DataLoader2 has begun."
            )
        if self._limit is not None and self._count >= self._limit:
            loader._pause()
        if loader._is_paused:
            raise PauseIteration
        try:
            item = next(loader._items)
        except StopIteration:
            if not (loader._lane and loader._lane.finished):
                raise UsageError(
                    "This iterator has been invalidated: its DataLoader2 was shut down or interrupted."
                ) from None
            loader._end_epoch()
            raise
        except Exception as error:
            if loader._terminated:  # from a signal handler or another thread
                raise UsageError(
                    "This iterator has been invalidated: its DataLoader2 was shut down."
                ) from error
            loader.shutdown()
            raise
        self._count += 1
        return item

    def limit(self, num_batches: int | None) -> None:
        """Pause after that many more items, and as many again after each ``resume``. None lifts the limit."""
        self._limit, self._count = num_batches, 0

    def resume(self) -> None:
        """Go on after a pause."""
        self._count = 0
        self.dataloader._resume()

    def __getattr__(self, name: str) -> Any:
        if name == "dataloader" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.dataloader._underlying, name)


def _pending_seed(pipe: object) -> int | None:
    return getattr(pipe, "_pending_seed", getattr(pipe, "_seed", None))  # torch's shuffles use the second
