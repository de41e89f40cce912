"""What a worker is told of itself."""

from typing import NamedTuple

__all__ = ["WorkerInfo"]


class WorkerInfo(NamedTuple):
    """How many workers there are, and which of them this is."""

    num_workers: int
    worker_id: int
