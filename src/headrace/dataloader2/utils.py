"""What a worker is told of itself."""

from typing import NamedTuple

__all__ = ["WorkerInfo"]


class WorkerInfo(NamedTuple):
    num_workers: int
    worker_id: int
