"""What a pipe does on finding itself in a worker or rank of torch's ``DataLoader``."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import partial, wraps
from inspect import signature
from traceback import walk_stack
from types import ModuleType
from typing import Any

from headrace._core.cursor import ORDER, Cursor, Run
from headrace._core.errors import UsageError
from headrace._core.graph import Graph, Node
from headrace._core.pipe import IterDataPipe, before_plain_pass
from headrace._core.seeds import derive
from headrace._core.selectors import fixed_seeds, seed_next_pass
from headrace._pipes.shuffling.shuffle import RandomPipe
from headrace._pipes.splitting.distributed import initialised_distributed
from headrace._pipes.splitting.sharding import SHARDING_PRIORITIES
from headrace._pipes.transforms.mapping import is_seeded_map
from headrace._torch.accelerate_checks import check_wrappers
from headrace._torch.patching import Patch

_epochs: dict[int, int] = {}  # begun in this worker, by the id of its dataset
_shared_seeds: dict[int, int] = {}  # the latest that a loader gave all its workers and ranks, likewise
_shares: dict[int, Graph | None] = {}  # what this worker runs in place of a pipe, by that pipe's id
_DIVISIBLE = {
    "_IterDataPipeSerializationWrapper",
    *(f"{name}IterDataPipe" for name in ("Mapper", "Filter", "Batcher", "Collator", "Shuffler", "UnBatcher")),
}


def connect(data: ModuleType, patch: Patch) -> None:
    if knows_datapipes := hasattr(data, "IterDataPipe"):
        _extend_seeding(data.graph_settings, patch)
        _spare_splits(data.graph_settings, patch)
    hook = partial(_before_pass, data.get_worker_info, knows_datapipes)
    patch.finally_do.append(partial(before_plain_pass.append, hook))


def _extend_seeding(settings: Any, patch: Patch) -> None:
    """Have torch seed random maps too. One that passed for a shuffle would switch ``shuffle=True`` off."""
    seed_shuffles = settings.apply_random_seed
    signature(seed_shuffles).bind(datapipe=None, rng=None)  # raises if it takes other arguments

    @wraps(seed_shuffles)
    def apply_random_seed(datapipe: Any, rng: Any) -> Any:
        check_wrappers()  # here every rank comes, also one that will read nothing
        pipes = Graph(datapipe).nodes() if isinstance(datapipe, Node) else []
        own_seeds = [(pipe, pipe._own_seed) for pipe in pipes if _is_our_shuffle(pipe)]
        _shared_seeds.clear()
        _shared_seeds[id(datapipe)] = rng.initial_seed()
        seeded = seed_shuffles(datapipe, rng)
        for pipe, seed in own_seeds:
            pipe._own_seed = seed
        for pipe in filter(is_seeded_map, pipes):
            pipe._seed_of_all_workers = int(
                sys.modules["torch"].randint(1 << 53, (), generator=rng, device="cpu")
            )
        return seeded

    patch.set(settings, "apply_random_seed", apply_random_seed)


def _spare_splits(settings: Any, patch: Patch) -> None:
    """Keep ``shuffle=`` off the shuffles that decide a split. Training and validation pass different values."""
    switch_shuffles = settings.apply_shuffle_settings
    signature(switch_shuffles).bind(datapipe=None, shuffle=None)

    @wraps(switch_shuffles)
    def apply_shuffle_settings(datapipe: Any, shuffle: bool | None = None) -> Any:
        graph = Graph(datapipe)
        fixed = fixed_seeds(graph) if shuffle is not None and isinstance(datapipe, Node) else {}
        shuffles = [pipe for pipe in graph.nodes() if hasattr(pipe, "set_shuffle")] if fixed else []
        spared = [(pipe, getattr(pipe, "_enabled", True)) for pipe in shuffles if id(pipe) in fixed]
        if shuffle and spared and len(spared) == len(shuffles) and not any(on for _, on in spared):
            raise UsageError(
                "shuffle=True would shuffle nothing: the pipe's only shuffle is above a split, which it would "
                "change. Shuffle the split itself, or leave shuffle= out."
            )
        switched = switch_shuffles(datapipe, shuffle)
        for pipe, was_on in spared:
            pipe.set_shuffle(was_on)
        return switched

    patch.set(settings, "apply_shuffle_settings", apply_shuffle_settings)


def _is_our_shuffle(pipe: Any) -> bool:
    return isinstance(pipe, RandomPipe) and not pipe._foreign


def _before_pass(
    worker_info: Callable[[], Any], knows_datapipes: bool, pipe: IterDataPipe[Any]
) -> Iterator[Any] | None:
    check_wrappers()
    worker = worker_info()
    if worker is not None and isinstance(dataset := worker.dataset, IterDataPipe):
        if id(dataset) not in _epochs:
            if not hasattr(dataset, "_divides_itself"):
                last = _last_of_ours(dataset)
                _shares[id(last)] = share_in_worker(last, dataset, can_replace=not last._foreign)
            _epochs[id(dataset)] = 0
        if pipe is dataset and not knows_datapipes:
            _shard_and_seed(dataset, worker)
        if (graph := _shares.get(id(pipe))) is not None:
            seed = _shared_seeds.get(id(dataset), worker.seed - worker.id)
            return Cursor(graph.root, in_lane(Run(graph, seed, _epochs[id(dataset)]))).start()
    if worker is not None or initialised_distributed() is not None:
        _carry_seeds_on(pipe)
    return None


def _last_of_ours(pipe: Any) -> Any:
    """Return the pipe above those steps of torch's that work as well on a share of their input."""
    while pipe._foreign and pipe._is_torchs_own and type(pipe).__name__ in _DIVISIBLE and pipe._inputs():
        pipe = pipe._inputs()[0]
    return pipe


def share_in_worker(
    pipe: Node, dataset: Node, *, can_replace: bool = True, order: int = ORDER
) -> Graph | None:
    """Return the share of ``pipe`` that is this worker's, or None to run the pipe as it is."""
    worker = _worker()
    if (
        worker is None
        or worker.num_workers == 1
        or any(hasattr(p, "apply_sharding") for p in Graph(dataset).nodes())
    ):
        return None
    from headrace._torch import dividing

    # torch tells a worker's dataset nothing of the worker_init_fn, but the worker's loop has it.
    loops = (frame for frame, _ in walk_stack(sys._getframe()) if frame.f_code.co_name == "_worker_loop")
    init_fns = [frame.f_locals.get("init_fn") for frame in loops]
    if order >= 2 and not dividing.may_divide_at_start(init_fns):
        if can_replace and not dividing.may_divide_itself(dataset):
            return dividing.share_of(pipe, worker.num_workers, worker.id)
        dividing.refuse_duplicates(dataset, worker.num_workers)
    if worker.id == 0:
        dividing.warn_of_duplicates(dataset, worker.num_workers)
    return None


def in_lane(run: Run) -> Run:
    """Have workers draw alike above the sharding points of their shares, and each its own numbers below."""
    from headrace._loader.sharding.planner import sharding_points

    run.lane, run.sharded, run.draws = _worker().id, sharding_points(run.graph)[1], {}
    return run


def _worker() -> Any:
    return sys.modules["torch.utils.data"].get_worker_info()


def _carry_seeds_on(root: Node) -> None:
    """Derive each further pass's seeds from the last, so that workers agree. A ``DataLoader`` seeds only one."""
    for pipe in Graph(root).nodes():
        if _is_our_shuffle(pipe):
            if pipe._pending_seed is None and (last := vars(pipe).get("_last_seed")) is not None:
                seed_next_pass(pipe, derive(str(last)))
            vars(pipe)["_last_seed"] = pipe._pending_seed


def _shard_and_seed(dataset: Node, worker: Any) -> None:
    """Do what a ``DataLoader`` that knows DataPipes would have done."""
    shared_seed = worker.seed - worker.id  # a persistent worker keeps it, so the epoch counts too
    for place, pipe in enumerate(Graph(dataset).nodes()):
        if hasattr(pipe, "apply_sharding"):
            pipe.apply_sharding(worker.num_workers, worker.id, SHARDING_PRIORITIES.MULTIPROCESSING)
        seed = derive(shared_seed, _epochs[id(dataset)], place)
        if hasattr(pipe, "set_seed"):
            seed_next_pass(pipe, seed)
        if is_seeded_map(pipe):
            pipe._seed_of_all_workers = seed
    _epochs[id(dataset)] += 1
