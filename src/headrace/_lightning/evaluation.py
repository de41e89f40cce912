"""Validation, test and prediction: each sample once over all ranks, and the same batches every time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from headrace._core.errors import UsageError
from headrace._lightning.stand_in import StandIn
from headrace._loader.for_trainers import ends_by_itself, for_evaluation
from headrace._loader.loader import Loader


class EvaluationLoader(StandIn):
    """Gives the same pass at each ``iter()``, and lets each rank end by itself.

    Attributes:
        may_be_uneven: Whether the ranks may take different numbers of steps.
        has_idle_rank: Whether some ranks have batches, and others have none.
    """

    def __init__(self, trainer: Any, given: Loader[Any]) -> None:
        super().__init__(given, for_evaluation(given))
        self._start = self.loader.state_dict()
        self.may_be_uneven = ends_by_itself(self.loader)
        self.has_idle_rank = False
        if trainer.world_size > 1:
            # Asked now, because within the loop the ranks come to a loader's start at different steps.
            has_batch = any(True for _ in self)
            decide = trainer.strategy.reduce_boolean_decision
            self.has_idle_rank = decide(has_batch, all=False) and not decide(has_batch, all=True)

    def __iter__(self) -> Iterator[Any]:
        self.go_to(self._start)
        return iter(self.loader)

    def __len__(self) -> int:
        if self.has_idle_rank:
            raise TypeError("A rank has no batch, and Lightning would refuse a length of 0.")
        return len(self.loader)


def check_logs(trainer: Any) -> None:
    """Refuse a metric whose sum over the ranks would wait for one that never logs it."""
    for metric in trainer._results.values():
        if not metric.has_reset and (metric.meta.sync.should or not metric.is_tensor):
            raise UsageError(
                f"A rank has no batch to evaluate, so it never logs {metric.meta.name!r}, and the others would "
                "wait for it. Log that in on_validation_epoch_end or on_test_epoch_end, or have each rank "
                "read all of so small a set, with hr.Loader(pipe, world_size=1)."
            )


def check_step_logs(trainer: Any) -> None:
    """Refuse a metric that is summed over the ranks at each step, since the last steps would wait for ever."""
    for metric in trainer._results.values():
        if not metric.has_reset and metric.is_tensor and metric.meta.on_step and metric.meta.sync.should:
            raise UsageError(
                f"{metric.meta.name!r} is logged with on_step=True and sync_dist=True, but to evaluate each sample "
                "once the ranks may take different numbers of steps, and would wait for each other. Log it with "
                "on_step=False, or give this hr.Loader uneven='pad', which repeats some samples."
            )


def count_in_floats(trainer: Any) -> None:
    """Make means exact. Lightning averages the ranks' numbers of samples, and would round 6.5 down to 6."""
    for metric in trainer._results.values():
        if metric.is_tensor and metric.meta.is_mean_reduction:
            metric.cumulated_batch_size = metric.cumulated_batch_size.to(metric.value.dtype)
