"""Hosting a loader's lanes on a Ray cluster, so that preprocessing can outgrow the trainer's machine."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import index
from typing import TYPE_CHECKING, Any

from headrace._core.errors import ArgumentError
from headrace._core.imports import require
from headrace._loader.recipes import Recipe
from headrace._loader.workers.hosting import Workers

if TYPE_CHECKING:
    from headrace._loader.workers.worker import Worker

__all__ = ["RayWorkers"]

# With these, Ray would reorder a worker's calls, replay them on an empty one, or let it outlive its loader.
_UNSAFE_OPTIONS = (
    "allow_out_of_order_execution", "get_if_exists", "lifetime", "max_concurrency", "max_pending_calls",
    "max_restarts", "max_task_retries", "name",
)  # fmt: skip


class RayWorkers(Workers):
    """Pass as ``Loader(workers=RayWorkers(n))``: ``n`` actors, with the order and checkpoints of any workers.

    ``actor_options`` are those of ``ray.remote``, such as ``num_cpus`` or ``resources``. Each actor must
    be able to import headrace, and to read the pipe's files under the same absolute names. The pipe and its
    items must be picklable by cloudpickle. Options that would have Ray name, restart or reorder the actors are
    refused: the loader replaces a lost one itself, up to ``restarts`` times an epoch.
    """

    _restarts = 3

    def __init__(self, n: int, **actor_options: Any) -> None:
        require("ray", extra="ray", purpose="RayWorkers")
        if (n := index(n)) < 1:
            raise ArgumentError(f"RayWorkers needs at least 1 actor, not {n}.")
        if unsafe := [name for name in actor_options if name in _UNSAFE_OPTIONS]:
            raise ArgumentError(
                f"RayWorkers cannot take {unsafe[0]}, because the loader starts, orders and ends its actors "
                "itself. To replace lost ones, pass restarts= to Loader."
            )
        super().__init__(n)
        self._options = actor_options

    def _launcher(self) -> Callable[[Recipe, int], Worker]:
        from headrace._loader.workers.actors import ActorWorker

        return partial(ActorWorker, self._options)
