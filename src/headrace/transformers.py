"""The ``Trainer`` of Hugging Face transformers, for training and evaluating on a ``Loader``."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import Any

from headrace._core.errors import UsageError
from headrace._core.graph import signature
from headrace._core.imports import is_installed, require
from headrace._loader.loader import Loader
from headrace._transformers.evaluation import Evaluation
from headrace._transformers.training import KEY, Run, last_whole_checkpoint

__all__ = ["Trainer", "TrainerMixin"]

# Without the libraries this module can still be imported, and making a Trainer says what to install.
_Stock: Any = object
if is_installed("transformers") and is_installed("torch"):
    _Stock = import_module("transformers").Trainer


class TrainerMixin:
    """Lets a subclass of ``transformers.Trainer`` take a ``Loader`` wherever it takes a dataset.

    Put it first, as in ``class MyTrainer(TrainerMixin, SFTTrainer)``. The arguments are those of the other base,
    and other datasets work as they do there. Loaders work as in ``Trainer``. Pass them by keyword. TRL does not
    prepare a loader's data, so the pipe must tokenize it and give the ``labels``.
    """

    _run: Run | None = None

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        for package in "torch", "transformers":
            require(package, extra="transformers", purpose="headrace.transformers")
        held: dict[str, Any] = {}
        self._hold_back_loaders(kwargs, held)
        bound = signature(self._base.__init__).bind(*args, **kwargs)
        self._hold_back_loaders(bound.arguments, held)
        self._base.__init__(*bound.args, **bound.kwargs)
        for name, value in held.items():
            setattr(self, name, {**getattr(self, name), **value} if isinstance(value, dict) else value)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if _Stock in cls.__mro__[: cls.__mro__.index(TrainerMixin)]:
            raise UsageError(f"TrainerMixin must come before the Trainer among the bases of {cls.__name__}.")

    @property
    def _base(self) -> Any:
        return super()

    def _hold_back_loaders(self, arguments: dict[str, Any], held: dict[str, Any]) -> None:
        """Move the loaders to ``held``, and leave stand-ins, since a constructor may inspect or convert its data."""
        for name in "train_dataset", "eval_dataset":
            value = arguments.get(name)
            if isinstance(value, Loader):
                held[name], arguments[name] = value, self._stand_in()
            elif isinstance(value, dict) and (loaders := _loaders_in(value)):
                held[name], arguments[name] = loaders, value | dict.fromkeys(loaders, self._stand_in())

    def _stand_in(self) -> Any:
        rows = [{"input_ids": [0, 0], "labels": [0, 0]}]
        is_trl = any(base.__module__.startswith("trl.") for base in type(self).__mro__)
        return import_module("datasets").Dataset.from_list(rows) if is_trl else rows

    def train(self: Any, resume_from_checkpoint: str | bool | None = None, *args: Any, **kwargs: Any) -> Any:
        """Train, and keep the loader's state in each checkpoint. A resume goes on with the next batch at once.

        The number of ranks may differ. ``resume_from_checkpoint=True`` passes over a checkpoint whose saving was
        cut short. With ``ignore_data_skip=True``, the model is resumed and the loader is left as it was built.
        """
        if not isinstance(self.train_dataset, Loader):
            return self._base.train(resume_from_checkpoint, *args, **kwargs)
        if resume_from_checkpoint is True:
            resume_from_checkpoint = last_whole_checkpoint(self.args.output_dir)
            if resume_from_checkpoint is None:
                raise UsageError(f"There is no whole checkpoint to resume from in {self.args.output_dir}.")
        run = Run(self, self.train_dataset)
        if resume_from_checkpoint:
            run.resume(str(resume_from_checkpoint))
        self._run, self.args.ignore_data_skip = run, True  # the loader is at its place already
        self.callback_handler.callbacks.insert(0, run)  # other callbacks read the state that it corrects
        loader = self.train_dataset
        loader._trainers_skip = run.skip
        try:
            return self._base.train(resume_from_checkpoint or None, *args, **kwargs)
        finally:
            loader._trainers_skip = None
            self.callback_handler.callbacks.remove(run)
            self._run, self.args.ignore_data_skip = None, run.ignores_data

    def get_train_dataloader(self: Any) -> Any:
        """Return the training batches."""
        if not isinstance(self.train_dataset, Loader):
            return self._base.get_train_dataloader()
        return Run(self, self.train_dataset) if self._run is None else self._run

    def set_initial_training_values(self: Any, *args: Any, **kwargs: Any) -> Any:
        """Plan the steps, and leave it to the loader to end each epoch."""
        stock = partial(self._base.set_initial_training_values, *args, **kwargs)
        return stock() if self._run is None else self._run.plan(stock)

    def get_batch_samples(self: Any, epoch_iterator: Iterator[Any], *args: Any, **kwargs: Any) -> Any:
        """Fetch the batches of one optimizer step, and end the epoch if there are none."""
        batches, labels = self._base.get_batch_samples(epoch_iterator, *args, **kwargs)
        if self._run is not None and not batches:
            self.control.should_epoch_stop = True
            self._run.record()
        return batches, labels

    def _load_callback_state(self: Any) -> None:
        self.state.stateful_callbacks.pop(KEY, None)  # or the Trainer would warn that it ignores it
        self._base._load_callback_state()

    def evaluate(self: Any, eval_dataset: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Evaluate on a loader's first epoch, with each sample counted once, whatever its ``uneven``.

        It also takes a dict of loaders. The loss is the mean of the batches' losses, weighted by their numbers of
        samples. An endless pipe needs ``steps_per_epoch``.
        """
        if not _loaders_in(eval_dataset if isinstance(eval_dataset, dict) else {"": eval_dataset}):
            return self._base.evaluate(eval_dataset, *args, **kwargs)
        before, self.eval_dataset = self.eval_dataset, eval_dataset  # TRL would convert an argument
        try:
            return self._base.evaluate(None, *args, **kwargs)
        finally:
            self.eval_dataset = before

    def get_eval_dataloader(self: Any, eval_dataset: Any = None) -> Any:
        """Return the batches for ``evaluate``."""
        data = self.eval_dataset if eval_dataset is None else eval_dataset
        data = self.eval_dataset[data] if isinstance(data, str) else data
        return (
            self._evaluation(data)
            if isinstance(data, Loader)
            else self._base.get_eval_dataloader(eval_dataset)
        )

    def get_test_dataloader(self: Any, test_dataset: Any) -> Any:
        """Return the batches for ``predict``."""
        is_loader = isinstance(test_dataset, Loader)
        return self._evaluation(test_dataset) if is_loader else self._base.get_test_dataloader(test_dataset)

    def _evaluation(self: Any, loader: Loader[Any]) -> Evaluation:
        if self._run is not None and loader is self.train_dataset:
            raise UsageError("This Loader is being trained on. Evaluate on a second Loader of the same pipe.")
        return Evaluation(self, loader)

    def evaluation_loop(self: Any, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        """Run the model on the batches, and gather the ranks' results without their padding."""
        loop = partial(self._base.evaluation_loop, dataloader, *args, **kwargs)
        return dataloader.run(loop) if isinstance(dataloader, Evaluation) else loop()


class Trainer(TrainerMixin, _Stock):  # type: ignore[misc]
    """``transformers.Trainer``, with the same arguments. It also takes a ``Loader`` wherever it takes a dataset.

    Each item of the loader is one rank's batch: a dict of tensors, or a list of samples for the data collator.
    The pipe sets the batch size and the loader the workers, so the ``dataloader_*`` arguments have no effect.

    An epoch ends when the loader's does. For a loader with no length, set ``max_steps``, or give it
    ``steps_per_epoch``. Predictions come step by step and rank by rank, which is not the order of the files.
    With tensor or context parallelism, give the loader the data-parallel ranks as ``group``.

    It refuses to train with ``auto_find_batch_size``, with DeepSpeed's sequence parallelism, and on several ranks
    with ``uneven="keep"``.
    """


def _loaders_in(datasets: dict[str, Any]) -> dict[str, Loader[Any]]:
    return {name: each for name, each in datasets.items() if isinstance(each, Loader)}
