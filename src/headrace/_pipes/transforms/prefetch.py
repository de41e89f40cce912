"""Keeping items ready on a background thread."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from headrace._core.cursor import Cursor
from headrace._core.error_notes import add_note, note_for
from headrace._core.errors import UsageError
from headrace._core.graph import Graph, Node
from headrace._core.imports import require
from headrace._core.marks import Mark
from headrace._core.pipe import IterDataPipe
from headrace._core.traits import Buffer, Replay, Traits
from headrace._pipes.arguments import check_sizes, same_length_as

if TYPE_CHECKING:
    from headrace._core.concurrency.read_ahead import ReadAhead

T = TypeVar("T")


class Prefetcher(IterDataPipe[T]):
    """Reads up to ``buffer_size`` items ahead on a thread. Errors arrive in their place in the order.

    >>> list(IterableWrapper(range(3)).prefetch(2))
    [0, 1, 2]
    """

    _traits = Traits(
        does="prefetches",
        regroups=True,
        one_for_one=True,
        per_file=True,
        same_files=True,
        threaded=True,
        buffer=Buffer(),
        replay=Replay("bounded", "what it had read ahead"),
        advice="{step} costs more than the steps that it overlaps. Move it below .batch(), or drop it.",
    )
    __len__ = same_length_as("source_datapipe")
    _transient = ("_readers",)
    _readers: tuple[tuple[object, ReadAhead[Any]], ...] = ()  # each with its run

    def __init__(self, source_datapipe: IterDataPipe[T], buffer_size: int = 10) -> None:
        check_sizes(buffer_size=buffer_size)
        self.source_datapipe = source_datapipe
        self.buffer_size = buffer_size

    def _run(self, cursor: Cursor) -> Iterator[T]:
        from headrace._core.concurrency.read_ahead import ReadAhead

        if not cursor.run.managed:
            for run, reader in self._readers:
                if run is not cursor.run:  # an earlier pass must leave the source alone
                    reader.stop()
        mark, place = cursor.saved, None
        cursor.save, cursor.where = lambda: mark, lambda: place
        items = self._marked(cursor)
        reader = ReadAhead(items, self.buffer_size, cancels=not _is_below_a_split(self))
        self._readers = (*self._readers, (cursor.run, reader))
        try:
            for item, mark, place in reader:  # noqa: B007
                yield item
        finally:
            self._readers = tuple(pair for pair in self._readers if pair[1] is not reader)
            reader.stop()

    def _marked(self, cursor: Cursor) -> Iterator[tuple[T, Mark, str | None]]:
        items, upstream = cursor.open(self.source_datapipe, cursor.saved)
        managed = cursor.run.managed
        for item in items:
            try:
                prepared = self._prepared(item)
            except Exception as error:
                add_note(error, note_for(self, upstream.where(), item))
                raise
            yield prepared, upstream.save() if managed else None, upstream.where()

    def _prepared(self, item: T) -> T:
        return item

    def pause(self) -> None:
        """Stop reading ahead until ``resume``. An item that is asked for meanwhile is still read."""
        for _, reader in self._readers:
            reader.pause()

    def resume(self) -> None:
        """Read ahead again, after ``pause``."""
        for _, reader in self._readers:
            reader.resume()

    def shutdown(self) -> None:
        """End the thread."""
        for _, reader in self._readers:
            reader.stop()


def _is_below_a_split(step: Node) -> bool:
    """Say whether other outputs may still need what the step's thread is waiting for."""
    from headrace._pipes.splitting.shared_pass import SharedSource

    return any(isinstance(node, SharedSource) for node in Graph(step).nodes())


def pin_memory_fn(data: Any, device: Any = None) -> Any:
    """Call ``pin_memory`` wherever it exists, inside mappings and sequences too."""
    if hasattr(data, "pin_memory"):
        return data.pin_memory() if device is None else data.pin_memory(device)
    if isinstance(data, (str, bytes, bytearray)) or not isinstance(data, (Mapping, Sequence)):
        return data
    pinned: Any
    if isinstance(data, Mapping):
        pinned = {key: pin_memory_fn(value, device) for key, value in data.items()}
    else:
        pinned = [pin_memory_fn(value, device) for value in data]
    kind: Any = type(data)
    try:
        return kind(*pinned) if hasattr(data, "_fields") else kind(pinned)
    except TypeError:  # such as range, or defaultdict
        return pinned


class PinMemory(Prefetcher[T]):
    """Moves items into page-locked memory, two ahead, for faster copies to a GPU. It needs CUDA.

    It calls ``pin_memory_fn(item, device)`` on a thread.

    >>> try:
    ...     items = list(IterableWrapper([1, 2]).pin_memory())
    ... except RuntimeError:  # there is no GPU here
    ...     items = list(IterableWrapper([1, 2]))
    >>> items
    [1, 2]
    """

    _traits = Prefetcher._traits._replace(one_for_one=False, same_files=False)

    def __init__(
        self,
        source_datapipe: IterDataPipe[T],
        device: Any = None,
        pin_memory_fn: Callable[[Any, Any], Any] = pin_memory_fn,
    ) -> None:
        self._gpu = current_gpu()
        super().__init__(source_datapipe, buffer_size=2)
        self.device = device
        self.pin_memory_fn = pin_memory_fn

    def _marked(self, cursor: Cursor) -> Iterator[tuple[T, Mark, str | None]]:
        # A new thread starts on GPU 0, and would create a context there from every rank.
        _torch().cuda.set_device(self._gpu)
        yield from super()._marked(cursor)

    def _prepared(self, item: T) -> T:
        return self.pin_memory_fn(item, self.device)  # type: ignore[no-any-return]

    def is_replicable(self) -> bool:
        """False: this step runs in the main process, since memory from a worker does not stay pinned."""
        return False


def _torch() -> Any:
    return require("torch", extra="torch", purpose="Pinning memory")


def current_gpu() -> int:
    """Return the current CUDA device, or raise if memory cannot be pinned."""
    try:
        torch = _torch()
    except ModuleNotFoundError as error:
        raise UsageError(
            "Memory can be pinned only when CUDA is available, and torch is not installed."
        ) from error
    if not torch.cuda.is_available():
        raise UsageError(
            "Memory can be pinned only when CUDA is available. Leave pinning out on this machine."
        )
    return int(torch.cuda.current_device())
