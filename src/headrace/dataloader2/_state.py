"""What ``DataLoader2.state_dict()`` stores: the pickled pipe, and the seeds and position as JSON."""

from __future__ import annotations

import io
import json
import pickle
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any, NamedTuple

from headrace import datapipes
from headrace._core.cursor import ORDER
from headrace._core.errors import ArgumentTypeError, CheckpointError, other_version
from headrace._core.seeds import derive, draw_seed
from headrace._io.remote.headers import Headers, given_again
from headrace._loader.slots import Slot
from headrace.dataloader2._moved import loads

_VERSION = 2
_PUBLIC_NAMES = {
    id(value): f"{module.__name__}:{name}"
    for module in (datapipes.map, datapipes.iter, datapipes)
    for name in module.__all__
    if isinstance(value := getattr(module, name), type) and value.__name__ == name
} | {id(loads): "pickle:loads"}


class Progress(NamedTuple):
    """The next epoch, or the one under way.

    Attributes:
        seed: The user's, if any. ``since_seed`` epochs have begun since it was set.
        epoch_seed: That of the epoch under way. None between epochs.
        run_seed: For what must be alike in every epoch, such as a shuffle above ``in_memory_cache``.
        pipeline: The steps that ``slot`` is a place in.
        order: See ``Run.order``. States of version 1 lack it, and have order 1.
    """

    seed: int | None = None
    since_seed: int = 0
    epoch: int = 0
    epoch_seed: int | None = None
    run_seed: int | None = None
    pipeline: list[str] | None = None
    slot: Slot | None = None
    order: int = ORDER

    def begun(self) -> Progress:
        if self.epoch_seed is not None:
            return self
        if self.seed is None:
            return self._replace(epoch_seed=draw_seed())
        epoch_seed = derive(self.seed, self.since_seed) if self.since_seed else self.seed
        return self._replace(epoch_seed=epoch_seed, since_seed=self.since_seed + 1)

    def ended(self) -> Progress:
        return Progress(self.seed, self.since_seed, self.epoch + 1, None, self.run_seed, order=self.order)

    def rewound(self) -> Progress:
        return self._replace(pipeline=None, slot=None)

    def write(self) -> str:
        return json.dumps({"version": _VERSION, **self._asdict()})

    @classmethod
    def read(cls, text: Any) -> Progress:
        try:
            fields = json.loads(text)
            if (version := fields.pop("version")) == 1:
                return cls(**fields, order=1)
            if version == _VERSION:
                return cls(**fields)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise CheckpointError(
                "The state's 'randomness_state' is damaged, or is not from headrace. Remove that key to "
                "load the pipe alone, without seeds or position."
            ) from error
        raise other_version("state", version, _VERSION)


class _ByPublicName:
    """Makes a pickler refer to built-in pipes by their public names, which outlive a moved module."""

    def reducer_override(self, value: object) -> Any:
        if id(value) in _PUBLIC_NAMES:
            return resolve_name, (_PUBLIC_NAMES[id(value)],)
        if isinstance(value, Headers):  # they may be credentials
            return given_again, (value.token, value.purpose)
        inherited = getattr(super(), "reducer_override", None)
        return inherited(value) if inherited else NotImplemented


def _dumps(pickler: type, value: object) -> bytes:
    with io.BytesIO() as file:
        type("Pickler", (_ByPublicName, pickler), {})(file, 5).dump(value)
        return file.getvalue()


def pickled(value: object) -> bytes:
    """Return ``value`` as a pickle, by cloudpickle if plain pickle cannot store it."""
    with suppress(pickle.PicklingError, AttributeError, TypeError):
        return _dumps(pickle.Pickler, value)
    from headrace._core.pickling import Pickler

    try:
        return _dumps(Pickler, value)
    except (pickle.PicklingError, TypeError) as error:
        raise ArgumentTypeError(
            f"DataLoader2 works on a copy, but this {type(value).__name__} cannot be pickled: {error}. "
            "Make generators, files and locks in __iter__ or initialize, rather than in __init__."
        ) from error
