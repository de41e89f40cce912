"""What training and evaluation share: the check of a loader's ranks, and items turned into batches."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from headrace._core.errors import UsageError
from headrace._core.seeds import derive
from headrace._loader.loader import Loader


def peers_of(trainer: Any) -> int:
    """Return how many neighbouring ranks must be given the same batch, since they divide the model's work."""
    return int(trainer.get_tp_size() * trainer.get_cp_size())


def check_ranks(trainer: Any, loader: Loader[Any]) -> None:
    """Raise on all ranks unless the loader divides its items just as the trainer divides the batch."""
    if trainer.get_sp_size() > 1:
        raise UsageError("headrace.transformers does not support DeepSpeed's sequence parallelism.")
    loader._get_ready()
    state, peers = loader.state_dict(), peers_of(trainer)
    own = loader._ranks(), derive(state["seed"], state["lanes"], state["pipeline"])
    everyone = import_module("accelerate.utils").gather_object([own])
    replicas = len(everyone) // peers
    for place, ((rank, size, are_torchs), order) in enumerate(everyone):
        if (rank, size, are_torchs or size == 1) != (place // peers, replicas, True):
            advice = "Leave rank=, world_size= and group= out."
            if peers > 1:
                advice = "Pass the mesh's data-parallel dimension, as in hr.Loader(pipe, group=mesh['dp'])."
            raise UsageError(
                f"The Trainer's process {place} is data-parallel rank {place // peers} of {replicas}, but its "
                f"Loader is rank {rank} of {size}{'' if are_torchs else ', outside any process group'}. {advice}"
            )
        if order != everyone[0][1]:
            raise UsageError(
                f"The Loaders of processes 0 and {place} differ in seed, lanes or pipeline. Build the same "
                "Loader on every rank."
            )


def as_batch(trainer: Any, item: Any) -> Any:
    """Return the model's inputs, on the trainer's device. A list of samples goes through the data collator."""
    if isinstance(item, list):
        item = trainer._get_collator_with_removed_columns(trainer.data_collator)(item)
    batch = import_module("accelerate.utils").send_to_device(item, trainer.args.device)
    if not isinstance(batch, Mapping) or not any(hasattr(value, "shape") for value in batch.values()):
        raise UsageError(
            "The Trainer takes each item of a Loader as a whole batch: a list of samples for its data_collator, "
            f"or a dict of tensors. End the pipe with .batch(n). It gave {item!r:.80}."
        )
    return batch
