"""Steps that concern several workers or ranks at once."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any, TypeVar

from headrace._core.base import functional_datapipe
from headrace._core.cursor import Cursor
from headrace._core.errors import UsageError
from headrace._core.lengths import source_length
from headrace._core.pipe import IterDataPipe
from headrace._pipes.numbering import UnsupportedError
from headrace._pipes.sharding import SHARDING_PRIORITIES

T = TypeVar("T")
_END: Any = object()


def initialised_distributed() -> Any:
    """Return ``torch.distributed`` if it has a process group, else None."""
    module: Any = sys.modules.get("torch.distributed")
    return module if module is not None and module.is_available() and module.is_initialized() else None


@functional_datapipe("fullsync")
class FullSync(IterDataPipe[T]):
    """Ends every rank's pass as soon as any rank runs out, so that none waits for ever in a collective.

    The ranks agree on each item, over a gloo group of their own, within ``timeout`` seconds.

    >>> IterableWrapper(range(3)).fullsync().is_replicable()
    False
    """

    _transient = ("_group",)
    _group: Any = None

    def __init__(self, datapipe: IterDataPipe[T], timeout: float = 1800) -> None:
        self.datapipe = datapipe
        self.timeout = timeout

    def _run(self, cursor: Cursor) -> Iterator[T]:
        if (distributed := initialised_distributed()) is None:
            raise UsageError(
                "fullsync needs torch.distributed to be initialized. Call init_process_group first."
            )
        if cursor.saved == "ended":
            return
        items = cursor.through(self.datapipe)
        if distributed.get_world_size() == 1:
            yield from items
            return
        while True:
            try:
                item = next(items, _END)
            except Exception:
                self._agree(distributed, False)  # so that the others end, and do not wait for this rank
                raise
            if not self._agree(distributed, item is not _END):
                cursor.save = lambda: "ended"
                return
            yield item

    def _agree(self, distributed: Any, has_item: bool) -> bool:
        from datetime import timedelta

        if self._group is None:
            self._group = distributed.new_group(backend="gloo", timeout=timedelta(seconds=self.timeout))
        flag = sys.modules["torch"].tensor([int(has_item)], device="cpu")
        try:
            distributed.all_reduce(flag, distributed.ReduceOp.MIN, self._group)
        except RuntimeError as error:
            raise UsageError(
                f"fullsync timed out after {self.timeout} seconds, or lost another rank."
            ) from error
        return bool(flag.item())

    def is_replicable(self) -> bool:
        return False

    def pause(self) -> None:
        """Do nothing: this step reads only when it is asked to."""

    def resume(self) -> None:
        """Do nothing: this step reads only when it is asked to."""

    def shutdown(self) -> None:
        """Give up the process group."""
        if self._group is not None and (distributed := initialised_distributed()) is not None:
            distributed.destroy_process_group(self._group)
        self._group = None


@functional_datapipe("sharding_round_robin_dispatch")
class ShardingRoundRobinDispatcher(IterDataPipe[T]):
    """Marks all above it as running once: ``DataLoader2`` deals its items to the workers in turn.

    >>> list(IterableWrapper(range(3)).sharding_round_robin_dispatch(SHARDING_PRIORITIES.MULTIPROCESSING))
    [0, 1, 2]
    """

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

    def __len__(self) -> int:
        return source_length(self.source_datapipe)
