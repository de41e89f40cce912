"""Steps that concern several workers or ranks at once."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any, TypeVar

from headrace._core.cursor import Cursor
from headrace._core.errors import UsageError
from headrace._core.pipe import IterDataPipe
from headrace._core.traits import Traits
from headrace._pipes.arguments import same_length_as
from headrace._pipes.splitting.sharding import SHARDING_PRIORITIES
from headrace._pipes.transforms.numbering import UnsupportedError

T = TypeVar("T")
_END: Any = object()
_FAILED, _RAN_OUT, _HAS_ITEM = range(3)


def initialised_distributed() -> Any:
    """Return ``torch.distributed`` if it has a process group, else None."""
    module: Any = sys.modules.get("torch.distributed")
    return module if module is not None and module.is_available() and module.is_initialized() else None


def _distributed() -> Any:
    if (distributed := initialised_distributed()) is None:
        raise UsageError("fullsync needs torch.distributed to be initialized. Call init_process_group first.")
    return distributed


def _lazily(cursor: Cursor) -> Iterator[Any]:
    """Start the input at the first ``next``, so that an error in opening it is told to the other ranks."""
    yield from cursor.start()


class FullSync(IterDataPipe[T]):
    """Ends every rank's pass as soon as any rank runs out, so that none waits for ever in a collective.

    The ranks agree on each item, over a gloo group of their own, within ``timeout`` seconds.

    >>> IterableWrapper(range(3)).fullsync().is_replicable()
    False
    """

    _traits = Traits()
    _transient = ("_group",)
    _group: Any = None

    def __init__(self, datapipe: IterDataPipe[T], timeout: float = 1800) -> None:
        self.datapipe = datapipe
        self.timeout = timeout

    def _run(self, cursor: Cursor) -> Iterator[T]:
        mark, given, ended = cursor.saved_or((None, 0, False))
        alone = _distributed().get_world_size() == 1
        upstream = cursor.child(self.datapipe, mark)
        cursor.save = lambda: (None if ended else upstream.save(), given, ended)
        cursor.follow(upstream)
        items = _lazily(upstream) if not ended else iter(())
        # Ranks may resume from marks of different ages. Up to the furthest, they have agreed before.
        for item in items if alone else islice(items, -self._least(-given) - given):
            given += 1
            yield item
        while not alone:
            try:
                item = next(items, _END)
            except Exception:
                with suppress(UsageError):
                    self._least(_FAILED)
                raise
            agreed = self._least(_RAN_OUT if item is _END else _HAS_ITEM)
            if agreed == _FAILED:
                raise UsageError(
                    "fullsync cannot go on: the pipe failed on another rank. See that rank's error."
                )
            if agreed == _RAN_OUT:
                ended = True
                return
            given += 1
            yield item

    def _least(self, number: int) -> int:
        """Return the least of all ranks' numbers."""
        distributed, tensor = _distributed(), sys.modules["torch"].tensor([number], device="cpu")
        with self._collective() as group:
            distributed.all_reduce(tensor, distributed.ReduceOp.MIN, group)
        return int(tensor.item())

    @contextmanager
    def _collective(self) -> Iterator[Any]:
        distributed = _distributed()
        try:
            if self._group is None:
                from datetime import timedelta

                self._group = distributed.new_group(backend="gloo", timeout=timedelta(seconds=self.timeout))
            yield self._group
        except RuntimeError as error:
            raise UsageError(
                f"fullsync timed out after {self.timeout} seconds, or lost another rank. Every rank must take "
                "the same steps through the pipe. If one is only slow, raise timeout."
            ) from error

    def _settings(self) -> dict[str, Any]:
        if (distributed := initialised_distributed()) is None:
            return {}
        return {"rank": distributed.get_rank(), "world_size": distributed.get_world_size()}

    def is_replicable(self) -> bool:
        """False: ``DataLoader2`` runs this step in the main process, not in each worker."""
        return False

    def pause(self) -> None:
        """Do nothing: this step reads only when it is asked to."""

    def resume(self) -> None:
        """Do nothing: this step reads only when it is asked to."""

    def shutdown(self) -> None:
        """Give up the process group."""
        if self._group is not None and (distributed := initialised_distributed()) is not None:
            with suppress(ValueError):  # it went with an earlier default group
                distributed.destroy_process_group(self._group)
        self._group = None


class ShardingRoundRobinDispatcher(IterDataPipe[T]):
    """Marks all above it as running once: ``DataLoader2`` deals its items to the workers in turn.

    ``sharding_group_filter`` must be ``SHARDING_PRIORITIES.MULTIPROCESSING``.

    >>> list(IterableWrapper(range(3)).sharding_round_robin_dispatch(SHARDING_PRIORITIES.MULTIPROCESSING))
    [0, 1, 2]
    """

    _traits = Traits(does="dispatches")
    __len__ = same_length_as("source_datapipe")

    def __init__(
        self, source_datapipe: IterDataPipe[T], sharding_group_filter: SHARDING_PRIORITIES | None = None
    ) -> None:
        if sharding_group_filter != SHARDING_PRIORITIES.MULTIPROCESSING:
            raise UnsupportedError(
                "sharding_round_robin_dispatch supports only SHARDING_PRIORITIES.MULTIPROCESSING."
            )
        self.source_datapipe = source_datapipe
        self.sharding_group_filter = sharding_group_filter

    def _run(self, cursor: Cursor) -> Iterator[T]:
        return cursor.through(self.source_datapipe)
