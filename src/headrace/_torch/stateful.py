"""Exact checkpoints under torchdata's ``StatefulDataLoader``.

Left alone, it hides a pipe behind a wrapper that has no ``state_dict``, and resumes by skipping items of
a pass with a new seed, which loses some and repeats others. So it is handed a ``Checkpointed`` instead.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import cached_property, wraps
from operator import index
from typing import Any, TypeVar

from headrace._core.cursor import ORDER, Cursor, Run
from headrace._core.errors import CheckpointError, other_version
from headrace._core.graph import Graph, describe
from headrace._core.pipe import IterDataPipe, source_length
from headrace._core.seeds import derive, draw_seed
from headrace._loader.checkpoints.state import check_counts, reporting_damage
from headrace._loader.lane import Lane
from headrace._loader.slots import Slot
from headrace._torch.patching import Patch
from headrace._torch.workers import in_lane, share_in_worker

T = TypeVar("T")
_KEY = "headrace"
_VERSION = 2


class Checkpointed(IterDataPipe[T]):
    """Runs a pipe as a ``Loader`` does. The first epoch's shared seed decides every later one."""

    _transient = ("_lane", "_share")
    _divides_itself = True  # since that depends on the order of the state that it loads
    _lane: Lane | None = None
    _order = ORDER

    def __init__(self, datapipe: IterDataPipe[T]) -> None:
        self.datapipe = datapipe
        self._seed: int | None = None
        self._epoch = -1  # the last one begun
        self._digest = ""
        self._loaded: dict[str, Any] | None = None

    def set_seed(self, seed: int) -> None:
        if self._epoch < 0:
            self._seed = seed

    @cached_property
    def _share(self) -> Graph | None:
        return share_in_worker(self.datapipe, self.datapipe, order=self._order)

    def _run(self, cursor: Cursor) -> Iterator[T]:
        graph = self._share or Graph(self.datapipe)
        self._digest = f"{derive(*(describe(node) for node in graph.nodes())):016x}"
        loaded, self._loaded = self._loaded, None
        if loaded is None:
            self._epoch += 1
        elif loaded["pipeline"] != self._digest:
            raise CheckpointError(
                "The pipeline, or the number of workers or ranks, has changed since the checkpoint. "
                "Build it as it was, or start afresh without the checkpoint."
            )
        if self._seed is None:
            self._seed = draw_seed()
        mark, skip = loaded["position"] if loaded else (None, 0)
        run = Run(graph, self._seed, self._epoch, resumed=mark is not None or skip > 0, order=self._order)
        cursor = Cursor(graph.root, run if self._share is None else in_lane(run), mark)
        self._lane = Lane(cursor, Slot(0, skip=skip, mark=mark), may_reweight=False)
        return self._lane.items()

    def state_dict(self) -> dict[str, str]:
        slot = self._lane and self._lane.place()
        state = self._loaded or {
            "version": _VERSION,
            "pipeline": self._digest,
            "seed": self._seed,
            "epoch": self._epoch,
            "order": self._order,
            "position": slot and (slot.mark, slot.skip),
        }
        return {_KEY: json.dumps(state)}  # one string, which the loader cannot take apart

    def load_state_dict(self, state: dict[str, str]) -> None:
        loaded = self.follow(state)
        self._loaded = loaded if loaded and loaded["position"] else None

    def follow(self, state: object) -> dict[str, Any] | None:
        """Take the seed, epoch and order of the first ``state_dict()`` within ``state``, and return that."""
        if not isinstance(state, dict):
            return None
        if _KEY not in state:
            return next(filter(None, map(self.follow, state.values())), None)
        with reporting_damage():
            found: dict[str, Any] = json.loads(state[_KEY])
            if found["version"] not in (1, _VERSION):
                raise other_version("checkpoint", found["version"], _VERSION)
            seed, epoch, order, _ = found["seed"], found["epoch"], found.get("order", 1), found["pipeline"]
            _, skip = found["position"] or (None, 0)
            check_counts(epoch + 1, order - 1, skip)
            self._seed, self._epoch, self._order = seed if seed is None else index(seed), epoch, order
        return found

    def __len__(self) -> int:
        return source_length(self.datapipe)


def connect(module: Any, patch: Patch) -> None:
    """Extend three methods of ``StatefulDataLoader``, for datasets that have a pipe of headrace's in them."""
    loader_class = module.StatefulDataLoader
    build, iterate, load = loader_class.__init__, loader_class.__iter__, loader_class.load_state_dict
    save = loader_class.state_dict  # a subclass may pickle or wrap what this returns

    @wraps(build)
    def __init__(self: Any, dataset: Any, *args: Any, **kwargs: Any) -> None:
        build(self, dataset, *args, **kwargs)
        if isinstance(dataset, IterDataPipe) and not all(step._foreign for step in Graph(dataset).nodes()):
            vars(self)["dataset"] = dataset if isinstance(dataset, Checkpointed) else Checkpointed(dataset)

    # Workers that are not persistent start from this process's copy, so it must know the seed and epoch.
    @wraps(iterate)
    def __iter__(self: Any) -> Any:
        batches = iterate(self)
        if isinstance(self.dataset, Checkpointed) and self.num_workers:
            self.dataset.follow(save(self))
        return batches

    @wraps(load)
    def load_state_dict(self: Any, state_dict: dict[str, Any]) -> None:
        if isinstance(self.dataset, Checkpointed) and state_dict and not self.dataset.follow(state_dict):
            raise CheckpointError(
                "This checkpoint does not say where a headrace pipe was, so resuming would lose or repeat "
                "items. Pass what state_dict() returned for this pipe, or start afresh."
            )
        load(self, state_dict)

    patch.set(loader_class, "__init__", __init__)
    patch.set(loader_class, "__iter__", __iter__)
    patch.set(loader_class, "load_state_dict", load_state_dict)
