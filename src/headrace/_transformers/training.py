"""One call of ``Trainer.train`` on a loader: where its epochs end, and what its checkpoints hold.

The Trainer works out its place in the data from the number of its steps, which is wrong for a loader with no
length, and after a resize. So it is told that an epoch has no end, and is stopped when the loader's does.
"""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from headrace._core.errors import CheckpointError, UsageError, other_version, warn
from headrace._loader.checkpoints.state import check_counts, reporting_damage
from headrace._loader.for_trainers import ends_by_itself, has_just_skipped
from headrace._loader.loader import Loader
from headrace._transformers.batches import as_batch, check_ranks

KEY = "headrace"  # in the stateful_callbacks of trainer_state.json, the file that a save writes last
_VERSION = 1
_OLDEST = "5.27.1"  # before it, the gradients of an epoch's last few batches would get no step


def trainer_state(checkpoint: str | Path) -> dict[str, Any]:
    with reporting_damage(path := Path(checkpoint, "trainer_state.json")):
        return dict(json.loads(path.read_text(encoding="utf-8")))


def last_whole_checkpoint(folder: str) -> str | None:
    """Return the newest checkpoint in ``folder``, passing over those whose saving was cut short."""
    steps = (path.name.removeprefix("checkpoint-") for path in Path(folder).glob("checkpoint-*"))
    for step in sorted(filter(str.isdecimal, steps), key=int, reverse=True):
        path = Path(folder, f"checkpoint-{step}")
        with suppress(FileNotFoundError, CheckpointError):
            trainer_state(path)
            return str(path)
        warn(f"{path} was not saved to the end, so it is passed over.")
    return None


class Run:
    """Serves the Trainer both as its dataloader and as its first callback.

    Attributes:
        epoch: How many epochs of this run have ended.
        items: How many batches all ranks together have taken in the epoch under way.
    """

    def __init__(self, trainer: Any, loader: Loader[Any]) -> None:
        version, parse = import_module("transformers").__version__, import_module("packaging.version").parse
        if parse(version) < parse(_OLDEST):
            raise UsageError(f"Training on a Loader needs transformers {_OLDEST} or later, not {version}.")
        check_ranks(trainer, loader)
        self._trainer, self._loader, self._size = trainer, loader, loader._ranks().size
        if ends_by_itself(loader):
            raise UsageError(
                "With uneven='keep', a rank that has run out would leave the others waiting for its gradients. "
                "Leave uneven out for the Trainer's train_dataset."
            )
        if trainer.args.auto_find_batch_size:
            raise UsageError(
                "auto_find_batch_size cannot change a Loader's batches. Set their size in the pipe."
            )
        self.epoch = self.items = self._steps_before = 0
        self._epochs = math.ceil(trainer.args.num_train_epochs) if trainer.args.max_steps <= 0 else math.inf
        self._length: int | None = None
        with suppress(TypeError):
            self._length = len(loader)
        self._is_resuming, self.ignores_data = False, trainer.args.ignore_data_skip
        self._is_between_steps = False

    def resume(self, checkpoint: str) -> None:
        state = trainer_state(checkpoint)
        with reporting_damage(f"The checkpoint {checkpoint}"):
            self._steps_before, self.epoch = state["global_step"], int(state["epoch"] or 0)
            check_counts(self._steps_before)
            if self.ignores_data:
                return
            if (saved := (state.get("stateful_callbacks") or {}).get(KEY)) is None:
                raise CheckpointError(
                    f"{checkpoint} has no Loader's state, so headrace.transformers.Trainer did not write it. To keep "
                    "the model and start the data afresh, pass ignore_data_skip=True in the TrainingArguments."
                )
            if (version := saved.get("version", 1)) != _VERSION:
                raise other_version("checkpoint", version, _VERSION)
            place, epoch, items = saved["loader"], saved["epoch"], saved["items"]
            check_counts(epoch, items)
        if has_just_skipped(self._loader):
            raise UsageError(
                "Resuming would undo loader.skip(). Call it in a callback's on_train_begin or on_step_end."
            )
        self._loader.load_state_dict(place)
        self.epoch, self.items, self._is_resuming = epoch, items, True
        if self._loader._length is not None:  # such an epoch is counted in steps, on any world size
            self.items = self._loader.state_dict()["steps"] * self._size
        if self._length is not None:  # the checkpoint may have other lanes
            self._length = len(self._loader)

    def plan(self, stock: Callable[[], tuple[int, ...]]) -> tuple[int, ...]:
        """Return what ``set_initial_training_values`` does, for epochs that only the loader ends."""
        args = self._trainer.args
        if self._length is None and args.max_steps <= 0:
            raise UsageError(
                "This Loader has no length, and the Trainer needs the number of steps for its schedule. Set "
                "max_steps in the TrainingArguments, or steps_per_epoch in the Loader."
            )
        self._planned_epochs, steps_per_epoch, examples, samples, batch_size, _, max_steps = stock()
        if self._length is not None and args.max_steps <= 0 and self._is_resuming:
            # The steps before a resume may have been of another size.
            left = math.ceil((self._length - self.items // self._size) / args.gradient_accumulation_steps)
            max_steps += self._steps_before - ((self.epoch + 1) * steps_per_epoch - left)
        epochs = self._planned_epochs if args.max_steps <= 0 else sys.maxsize
        is_done = self._steps_before >= max_steps
        return 0 if is_done else epochs, sys.maxsize, examples, samples, batch_size, sys.maxsize, max_steps

    def __len__(self) -> int:
        if self._length is None:
            raise TypeError("This Loader has no length.")
        return self._length

    def __iter__(self) -> Iterator[Any]:
        is_resuming, self._is_resuming = self._is_resuming, False
        if self.items and not is_resuming:  # a callback has cut the last epoch short
            self.epoch, self.items = self.epoch + 1, 0
        while self.epoch < self._epochs:
            before, epoch = self.items, self.epoch
            for item in self._loader:
                self.items, self._is_between_steps = self.items + self._size, False
                yield as_batch(self._trainer, item)
            was_empty = self.items == before
            self.epoch, self.items = max(self.epoch, epoch + 1), 0  # a skip may have gone further
            # A checkpoint of an epoch's last step has an empty rest, which the Trainer would take for no data.
            if not (was_empty and is_resuming):
                return
            is_resuming = False

    def skip(self, steps: int) -> None:
        """Skip for a callback, and have this step's checkpoint say so."""
        if not self._is_between_steps:
            raise UsageError(
                "The Trainer has already fetched this step's batches. Call loader.skip() in a callback's "
                "on_train_begin or on_step_end."
            )
        epoch = self._loader.epoch
        self._loader._skip(steps)
        if self._loader.epoch > epoch:
            self.epoch, self.items = self.epoch + self._loader.epoch - epoch, 0
        self.record()

    def record(self) -> None:
        """Put the place in the trainer's state. Call it only when all that was fetched has been trained on."""
        state, self._is_between_steps = self._trainer.state, True
        state.epoch = self.epoch + (min(1, self.items // self._size / self._length) if self._length else 0.0)
        state.stateful_callbacks[KEY] = {
            "version": _VERSION,
            "loader": self._loader.state_dict(),
            "epoch": self.epoch,
            "items": self.items,
        }

    def on_train_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        args.ignore_data_skip, state.num_train_epochs = self.ignores_data, self._planned_epochs
        self.record()

    def on_step_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        self.record()

    def on_epoch_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        control.should_training_stop |= self.epoch + bool(self.items) >= self._epochs

    def __getattr__(self, event: str) -> Callable[..., None]:
        """Ignore the other events. It cannot inherit from ``TrainerCallback``, which may not be installed."""
        if not event.startswith("on_"):
            raise AttributeError(event)
        return lambda *args, **kwargs: None
