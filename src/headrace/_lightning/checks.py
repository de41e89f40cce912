"""Refuses the loaders with which Lightning would lose or repeat samples, or hang."""

from __future__ import annotations

from typing import Any

from headrace._core.errors import UsageError
from headrace._core.graph import Graph, Node
from headrace._core.map_pipe import is_map_pipe
from headrace._loader.for_trainers import ends_by_itself
from headrace._loader.loader import Loader

_WITH_GROUP = (
    "Build the loader in train_dataloader(), or the like for its stage, as "
    'hr.Loader(pipe, group=self.trainer.strategy.device_mesh["data_parallel"]).'
)
_SHARDING_STRATEGIES = {"FSDPStrategy", "XLAFSDPStrategy", "ModelParallelStrategy"}


def data_parallel_ranks(trainer: Any) -> tuple[int, int]:
    """Return this rank's place among those that need different batches, and how many they are."""
    ranks = trainer.distributed_sampler_kwargs or {}
    return ranks.get("rank", trainer.global_rank), ranks.get("num_replicas", trainer.world_size)


def check_training(trainer: Any, loader: Loader[Any]) -> None:
    _check_ranks(trainer, loader)
    if ends_by_itself(loader):
        raise UsageError(
            "With uneven='keep', ranks take different numbers of steps, and training would hang. Leave uneven out."
        )


def check_evaluation(trainer: Any, loader: Loader[Any]) -> None:
    _check_ranks(trainer, loader, may_read_all=True)
    strategy = trainer.strategy
    shards_weights = getattr(strategy, "zero_stage_3", False) or any(
        base.__name__ in _SHARDING_STRATEGIES for base in type(strategy).__mro__
    )
    if shards_weights and loader._ranks().size > 1 and loader._job.uneven in ("share", "keep"):
        raise UsageError(
            f"Under {type(strategy).__name__} every rank must evaluate equally many batches, so the samples "
            "cannot each come exactly once. Give this hr.Loader uneven='pad', which repeats some, or 'drop'."
        )


def _check_ranks(trainer: Any, loader: Loader[Any], *, may_read_all: bool = False) -> None:
    (rank, size), found = data_parallel_ranks(trainer), loader._ranks()
    has_peers = size < trainer.world_size
    if found[:2] != (rank, size) and not (may_read_all and found.size == 1):
        advice = _WITH_GROUP if has_peers else "Leave rank=, world_size= and group= out."
        raise UsageError(
            f"This hr.Loader is rank {found.rank} of {found.size}, but the trainer's data-parallel rank is "
            f"{rank} of {size}, so the ranks would get the wrong batches. {advice}"
        )
    if has_peers:
        seed, strategy = loader.state_dict()["seed"], trainer.strategy
        if not strategy.reduce_boolean_decision(seed == strategy.broadcast(seed), all=True):
            raise UsageError(
                "The ranks' loaders have different seeds, so tensor-parallel peers would get different batches. "
                "Pass hr.Loader the same seed= on every rank."
            )


def check_other_loader(trainer: Any, loader: Any) -> None:
    """Refuse a pipe, bare or in a ``DataLoader``, if nothing divides it among the ranks."""
    pipe = loader if isinstance(loader, Node) else getattr(loader, "dataset", None)
    if trainer.world_size == 1 or not isinstance(pipe, Node) or (pipe is not loader and is_map_pipe(pipe)):
        return
    nodes = Graph(pipe).nodes()
    if all(node._foreign for node in nodes):
        return
    if data_parallel_ranks(trainer)[1] < trainer.world_size:
        raise UsageError(f"Tensor-parallel peers would get different batches of this pipe. {_WITH_GROUP}")
    if pipe is loader or not any(hasattr(node, "apply_sharding") for node in nodes):
        raise UsageError(
            f"Each of the {trainer.world_size} ranks would read all of this pipe. Give Lightning "
            "hr.Loader(pipe), with the batching in the pipe."
        )
