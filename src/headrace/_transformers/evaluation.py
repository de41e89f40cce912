"""The Trainer's evaluation loop on a loader, with each sample counted once.

The loop gathers from all ranks at every step, and expects batches of one size. So a rank that has run out goes on
with padding, and the gather leaves that out and takes batches of any size.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from importlib import import_module
from itertools import chain, pairwise
from typing import Any

from headrace._core.errors import UsageError
from headrace._loader.epochs import is_endless
from headrace._loader.for_trainers import padded_pass
from headrace._loader.loader import Loader
from headrace._transformers.batches import as_batch, check_ranks, peers_of

_IGNORED = -100  # the label that transformers leaves out of a loss


class Evaluation:
    """Serves the Trainer as a dataloader. It has no length, by which the Trainer would count the samples."""

    end_of_dataloader, remainder = False, -1  # accelerate reads these

    def __init__(self, trainer: Any, loader: Loader[Any]) -> None:
        if loader._length is None and is_endless(loader._job.graph.root):
            raise UsageError(
                "An evaluation on an endless pipe would never end. Give its Loader steps_per_epoch."
            )
        check_ranks(trainer, loader)
        self._trainer, self._loader, self._peers = trainer, loader, peers_of(trainer)
        self._torch, self._utils = import_module("torch"), import_module("accelerate.utils")
        self._samples = self._own_samples = 0  # of all ranks so far; of this rank in this step
        self._loss_is_next = False

    def __iter__(self) -> Iterator[Any]:
        with closing(padded_pass(self._loader)) as items:
            for this, following in pairwise(chain(items, [None])):
                assert this is not None
                item, is_padding = this
                batch = as_batch(self._trainer, item)
                self.end_of_dataloader = following is None
                self._own_samples = 0 if is_padding else self._size_of(batch)
                yield self._unlabelled(batch) if is_padding else batch

    def _unlabelled(self, batch: Any) -> Any:
        """Blank the tokens' labels, so that metrics that a subclass gathers by itself leave the batch out."""
        labels, tokens = batch.get("labels"), batch.get("input_ids")
        if labels is None or tokens is None or labels.shape != tokens.shape:
            return batch
        return {**batch, "labels": self._torch.full_like(labels, _IGNORED)}

    def _size_of(self, batch: Any) -> int:
        main = batch.get(getattr(self._trainer.model, "main_input_name", "input_ids"))
        return int(self._utils.find_batch_size(batch if main is None else main))

    def run(self, loop: Callable[[], Any]) -> Any:
        """Run the Trainer's loop, with three of the trainer's methods replaced meanwhile."""
        trainer, self._samples = self._trainer, 0
        with ExitStack() as undo:
            for name, method in (
                ("gather_function", self._gather),
                ("prediction_step", partial(self._predict, trainer.prediction_step)),
                ("_get_num_items_in_batch", partial(self._count_labels, trainer._get_num_items_in_batch)),
            ):
                if name in vars(trainer):
                    undo.callback(setattr, trainer, name, vars(trainer)[name])
                else:
                    undo.callback(delattr, trainer, name)
                setattr(trainer, name, method)
            trainer.accelerator.gradient_state._add_dataloader(self)  # batch_eval_metrics asks it for the end
            undo.callback(trainer.accelerator.gradient_state._remove_dataloader, self)
            return loop()._replace(num_samples=self._samples)

    def _count_labels(self, stock: Callable[..., Any], *arguments: Any) -> Any:
        """Count the batch's labels. The Trainer divides them among tensor-parallel ranks, which each have all."""
        count = stock(*arguments)
        return None if count is None else count * self._trainer.get_tp_size()

    def _predict(self, stock: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        # Averaging across devices would make a batch's loss depend on the other ranks' batches and padding. It
        # would also multiply the loss by the ranks where the model ignores the count, as classifiers do.
        args = self._trainer.args
        averages = args.average_tokens_across_devices
        args.average_tokens_across_devices = averages and args.world_size == 1
        try:
            result = stock(*arguments, **options)
        finally:
            args.average_tokens_across_devices = averages
        self._counts = self._of_replicas(self._own_samples)
        self._samples += int(self._counts.sum())
        self._loss_is_next = result[0] is not None
        return result

    def _of_replicas(self, number: int) -> Any:
        own = self._torch.tensor([number], device=self._trainer.args.device)
        return self._utils.gather(own)[:: self._peers]

    def _gather(self, value: Any) -> Any:
        """Join the ranks' real results. The loop passes a step's loss first, and gets it back once a sample."""
        args = self._trainer.args
        if self._loss_is_next:
            self._loss_is_next = False
            losses = self._utils.gather(value.mean().reshape(1)).view(-1, self._peers).mean(1)
            return losses.repeat_interleave(self._counts)
        if args.world_size == 1:
            return value
        if args.eval_use_gather_object:
            counts = self._own_samples and args.process_index % self._peers == 0
            return self._utils.gather_object(value if counts else [])
        return self._utils.recursively_apply(self._gather_rows, value, error_on_other_type=True)

    def _gather_rows(self, tensor: Any) -> Any:
        tensor = self._torch.atleast_1d(tensor)
        rows = self._of_replicas(len(tensor) if self._own_samples else 0).tolist()
        padded = self._utils.pad_across_processes(tensor)
        parts = self._utils.gather(padded).view(-1, *padded.shape)[:: self._peers]
        return self._torch.cat([part[:count] for part, count in zip(parts, rows, strict=True)])
