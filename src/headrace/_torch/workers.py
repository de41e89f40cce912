"""What a pipe does on finding itself in a worker of torch's ``DataLoader``."""

from __future__ import annotations

from functools import partial
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from headrace._core.errors import warn
from headrace._core.graph import Graph, Node
from headrace._core.pipe import IterDataPipe, before_plain_pass
from headrace._core.seeds import derive
from headrace._pipes.sharding import SHARDING_PRIORITIES

_epochs: WeakKeyDictionary[Node, int] = WeakKeyDictionary()  # begun in this worker, by dataset


def connect(data: ModuleType) -> None:
    before_plain_pass.append(partial(_before_pass, data))


def _before_pass(data: ModuleType, pipe: IterDataPipe[Any]) -> None:
    worker = data.get_worker_info()
    if worker is None or not isinstance(dataset := worker.dataset, Node):
        return
    if not hasattr(data, "IterDataPipe") and pipe is dataset:
        _shard_and_seed(dataset, worker)
    if dataset not in _epochs:
        _epochs[dataset] = 0
        if worker.id == 0 and worker.num_workers > 1 and _is_unsharded(dataset):
            warn(
                f"The pipe has no sharding_filter, so each of the DataLoader's {worker.num_workers} workers "
                "yields every item, and all are duplicated, unless a step of yours divides them. "
                "Add .sharding_filter() after the first shuffle, or use headrace.Loader."
            )
    _epochs[dataset] += pipe is dataset


def _is_unsharded(dataset: Node) -> bool:
    return isinstance(dataset, IterDataPipe) and not any(
        hasattr(p, "apply_sharding") for p in _pipes(dataset)
    )


def _shard_and_seed(dataset: Node, worker: Any) -> None:
    """Do what a ``DataLoader`` that knows DataPipes would have done."""
    shared_seed = worker.seed - worker.id  # a persistent worker keeps it, so the epoch counts too
    for place, pipe in enumerate(_pipes(dataset)):
        if hasattr(pipe, "apply_sharding"):
            pipe.apply_sharding(worker.num_workers, worker.id, SHARDING_PRIORITIES.MULTIPROCESSING)
        if hasattr(pipe, "set_seed"):
            pipe.set_seed(derive(shared_seed, _epochs.get(dataset, 0), place))


def _pipes(dataset: Node) -> list[Any]:
    return [entry.node for entry in Graph(dataset).scan().values()]
