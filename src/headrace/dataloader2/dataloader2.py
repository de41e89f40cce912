"""``DataLoader2``: TorchData's loader, on headrace's engine and workers."""

from __future__ import annotations

import json
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from copy import copy
from typing import Any, Generic, NamedTuple, Self, TypeVar

from headrace._core.cursor import Cursor, Run
from headrace._core.errors import ArgumentTypeError, CheckpointError, UsageError, warn
from headrace._core.graph import Graph, Node
from headrace._core.map_pipe import is_map_pipe
from headrace._core.seeds import derive, draw_seed
from headrace._loader.checkpoint import check_same_pipeline, fingerprint
from headrace._loader.lane import Lane
from headrace._loader.slots import Slot
from headrace._pipes.converting import MapToIterConverter
from headrace._pipes.wrapping import IterableWrapper
from headrace.dataloader2._interface import ReadingServiceInterface, ask_service, call_on_pipes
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
READING_SERVICE_STATE_KEY_NAME = "reading_service_state"
RANDOMNESS_STATE_KEY_NAME = "randomness_state"
_VERSION = 1


class _Progress(NamedTuple):
    """The next epoch, or the one under way. It is stored under ``randomness_state``.

    Attributes:
        seed: The user's, if any. ``since_seed`` epochs have begun since it was set.
        epoch_seed: That of the epoch under way. None between epochs.
        run_seed: For randomness that ``set_seed`` does not reach. Kept, so that caches stay valid.
        pipeline: The steps that ``slot`` is a place in.
    """

    seed: int | None = None
    since_seed: int = 0
    epoch: int = 0
    epoch_seed: int | None = None
    run_seed: int | None = None
    pipeline: list[str] | None = None
    slot: Slot | None = None

    def ended(self) -> _Progress:
        return _Progress(self.seed, self.since_seed, self.epoch + 1, None, self.run_seed)

    def begun(self) -> _Progress:
        if self.epoch_seed is not None:
            return self
        if self.seed is None:
            return self._replace(epoch_seed=draw_seed())
        epoch_seed = derive(self.seed, self.since_seed) if self.since_seed else self.seed
        return self._replace(epoch_seed=epoch_seed, since_seed=self.since_seed + 1)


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
        self.reading_service: Any = pickle.loads(_pickled(reading_service))
        self.reading_service_state: bytes | None = None
        self._adopt(None if datapipe is None else _pickled(datapipe))
        self._progress = _Progress()
        self._loaded: dict[str, Any] | None = None
        self._lane: Lane | None = None
        self._items: Iterator[T_co] = iter(())
        self._underlying: object = None
        self._iterator_id = -1
        self._initialized = self._in_epoch = self._is_paused = self._terminated = False

    def _adopt(self, pickled: bytes | None) -> None:
        pipe: Any = None if pickled is None else pickle.loads(pickled)
        if is_map_pipe(pipe):
            pipe = MapToIterConverter(pipe)
        for adapter in (self.datapipe_adapter_fns or ()) if pipe is not None else ():
            pipe = adapter(pipe)
        self.datapipe: Any = pipe
        self._serialized = _pickled(pipe)

    def __iter__(self) -> DataLoader2Iterator[T_co]:
        if self.datapipe is None:
            raise UsageError("Please provide datapipe or use load_state_dict to load datapipe from state.")
        if self._terminated:
            raise UsageError("Cannot iterate over the DataLoader as it has already been shut down.")
        if self._is_paused:
            self._resume()
        if self._lane is not None:
            self._lane.stop()
            self._progress, self._lane, self._underlying = self._progress.ended(), None, None
        self._progress, self._loaded = self._progress.begun(), None
        seeds = SeedGenerator(self._progress.epoch_seed)
        self._prepare(seeds)
        if self._progress.run_seed is None:  # from the shared stream, which all ranks now have
            self._progress = self._progress._replace(run_seed=copy(seeds).generate_shared_seed())
        self._begin()
        self._iterator_id += 1
        return DataLoader2Iterator(self, self._iterator_id)

    def _prepare(self, seeds: SeedGenerator) -> None:
        service, state = self.reading_service, self.reading_service_state
        if service is None:
            self._initialized = True
            if isinstance(self.datapipe, Node):
                set_graph_random_seed(self.datapipe, seeds)  # type: ignore[arg-type]
            return
        if not self._initialized:
            if state is not None and not hasattr(service, "restore"):
                raise ArgumentTypeError(f"Cannot restore from non-checkpointable {type(service).__name__}.")
            self.datapipe = (
                service.initialize(self.datapipe) if state is None else service.restore(self.datapipe, state)
            )
            self._initialized = True
        self._in_epoch = True
        if (reset := service.initialize_iteration(seeds)) is not None:
            self.datapipe = reset(self.datapipe)

    def _begin(self) -> None:
        pipe, progress = self.datapipe, self._progress
        if not isinstance(pipe, Node):
            self._underlying = iter(pipe)
            pipe = IterableWrapper(self._underlying, deepcopy=False)
        self._graph = Graph(pipe)
        self._graph.scan()
        if progress.slot is not None:
            check_same_pipeline(progress.pipeline or [], fingerprint(self._graph))
        slot = Slot(*progress.slot or (0,))
        run = Run(
            self._graph, progress.run_seed, progress.epoch, resumed=slot.mark is not None, keeps_set_seed=True
        )
        cursor = Cursor(pipe, run, slot.mark)
        started = cursor.start()
        self._underlying = started if self._underlying is None else self._underlying
        self._lane = Lane(cursor, slot, started)
        self._items = self._lane.items()

    def seed(self, seed: int) -> None:
        """Restart the sequence of seeds from the next epoch. One that is being resumed keeps its own."""
        SeedGenerator(seed)  # checks it
        self._progress = self._progress._replace(seed=seed, since_seed=0)

    def _end_epoch(self) -> None:
        if self._in_epoch:
            self._in_epoch = False
            self.reading_service.finalize_iteration()

    def shutdown(self) -> None:
        """End the workers and threads. ``state_dict()`` still works."""
        if self._terminated:
            return
        self._terminated = True
        if self._lane is not None:
            self._lane.stop()
        self._underlying = None
        if self.reading_service is not None and self._initialized:
            self._end_epoch()
            self.reading_service.finalize()

    def __del__(self) -> None:
        self.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exc_type: object, exc_value: object, traceback: object) -> None:
        self.shutdown()

    def state_dict(self) -> dict[str, Any]:
        """Return the pickled pipe, the service's state, the seeds, and the position in the epoch."""
        if self._loaded is not None:
            return dict(self._loaded)
        progress = self._progress
        if self._lane is not None and self._lane.finished:
            progress = progress.ended()
        elif self._lane is not None:
            steps = progress.pipeline or fingerprint(self._graph)
            progress = self._progress = progress._replace(pipeline=steps, slot=self._lane.slots()[0])
        service = self.reading_service
        return {
            SERIALIZED_DATAPIPE_KEY_NAME: self._serialized,
            READING_SERVICE_STATE_KEY_NAME: service.checkpoint() if hasattr(service, "checkpoint") else None,
            RANDOMNESS_STATE_KEY_NAME: json.dumps({"version": _VERSION, **progress._asdict()}),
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
        fields = json.loads(state_dict.get(RANDOMNESS_STATE_KEY_NAME) or "{}")
        if (version := fields.pop("version", _VERSION)) != _VERSION:
            raise CheckpointError(
                f"The state has format version {version}, not {_VERSION}. Upgrade headrace."
            )
        self._adopt(state_dict[SERIALIZED_DATAPIPE_KEY_NAME])
        self.reading_service_state = state_dict[READING_SERVICE_STATE_KEY_NAME]
        self._progress, self._loaded = _Progress(**fields) if fields else self._progress, dict(state_dict)

    def _restore_checkpoint_beginning_of_epoch(self) -> None:
        """After a load: make the next epoch the whole of the one that was under way, or about to begin."""
        self._progress, self._loaded = self._progress._replace(pipeline=None, slot=None), None

    def _pause(self) -> None:
        if not self._is_paused:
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
        if self._limit is not None and self._count >= self._limit and not loader._terminated:
            loader._pause()
        if loader._is_paused and not loader._terminated:
            raise PauseIteration
        try:
            item = next(loader._items)
        except StopIteration:
            if not (loader._lane and loader._lane.finished):
                raise UsageError(
                    "This iterator has been invalidated: its DataLoader2 was shut down."
                ) from None
            loader._end_epoch()
            raise
        except BaseException:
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


def _pickled(value: object) -> bytes:
    with suppress(pickle.PicklingError, AttributeError, TypeError):
        return pickle.dumps(value)
    import cloudpickle

    return cloudpickle.dumps(value)  # type: ignore[no-any-return]
