"""``hr.mix``: several sources as one, each with its weight."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from math import ceil, inf
from typing import Any, Literal, TypeVar

from headrace._core.errors import ArgumentError, ArgumentTypeError
from headrace._core.map_pipe import MapDataPipe, is_map_pipe
from headrace._core.pipe import IterDataPipe, is_pipe
from headrace._pipes.arguments import check_callable
from headrace._pipes.combining.mix import ENDINGS, Mixer
from headrace._pipes.combining.mix_by_size import SizeMixer
from headrace._pipes.map_style.converting import MapToIterConverter

T = TypeVar("T")


def mix(
    weights: Mapping[IterDataPipe[T], float]
    | Mapping[MapDataPipe[T], float]
    | Mapping[IterDataPipe[T] | MapDataPipe[T], float],
    *,
    until: Literal["all", "first", "forever"] = "all",
    by: Callable[[T], float] | None = None,
    schedule: Mapping[Any, Mapping[Any, float]] | None = None,
) -> IterDataPipe[T]:
    """Return a pipe that takes each item from a source drawn by weight. Each source keeps its order.

    The draws are seeded as a shuffle's are, and a map pipe is read in order. A ``Loader`` divides each source among
    its lanes, and each lane mixes its own shares. ``Loader.consumed()`` says what each source has given.

    The weights and the schedule may differ when a ``Loader`` resumes, and each source goes on where it was. The
    sources, their order and ``until`` must stay, so give the weight 0 to one that is to come in later.

    Args:
        weights: Each source with its weight, relative to the others. One with weight 0 is not read.
        until: "all" goes on with the sources that are left, and gives every item once. "first" ends when
            a source runs out. "forever" starts that source again, with its shuffles seeded anew, and a source
            that stays empty is an error.
        by: Returns the size of an item, as ``len`` does of its tokens. The weights then count sizes, not
            items, and nothing is drawn: the source that is furthest behind its weight is next. ``len`` of a
            dict, or of a tuple of fields, is an error.
        schedule: ``{amount: weights}``. Those weights hold once the whole job has mixed that many items, or
            that much by ``by``. A source that a set of weights leaves out has weight 0 there. With "forever"
            the amount goes on across epochs, and with "all" each epoch follows the schedule from its start.
            It cannot go with "first".

    >>> web, books = IterableWrapper(["w1", "w2", "w3"]), IterableWrapper(["b1"])
    >>> sorted(hr.mix({web: 0.8, books: 0.2}))
    ['b1', 'w1', 'w2', 'w3']
    >>> list(hr.mix({web: 1}, schedule={2: {books: 1}, 3: {web: 1}}))
    ['w1', 'w2', 'b1', 'w3']
    """
    if until not in tuple(ENDINGS):
        raise ArgumentError(f"until must be one of {tuple(ENDINGS)}, not {until!r}.")
    check_callable(by, "by", optional=True)
    first, later = _as_weights(weights), _as_schedule({} if schedule is None else schedule)
    if later and until == "first":
        raise ArgumentError(
            "With until='first', lanes may end before a schedule's amounts are reached, in every epoch. "
            "Use until='forever', or until='all'."
        )
    pipes = list(dict.fromkeys(pipe for each in (first, *later.values()) for pipe in each))
    sources, numbers = list(map(_as_source, pipes)), [first.get(pipe, 0.0) for pipe in pipes]
    mixer = Mixer(sources, numbers, until) if by is None else SizeMixer(sources, numbers, until, by)
    if later:
        mixer.schedule = [(at, [each.get(pipe, 0.0) for pipe in pipes]) for at, each in later.items()]
    return mixer


def _as_weights(weights: Any) -> dict[Any, float]:
    if not isinstance(weights, Mapping):
        raise ArgumentTypeError(f"mix takes a dict of {{pipe: weight}}, not a {type(weights).__name__}.")
    checked = {pipe: _as_weight(weight) for pipe, weight in weights.items()}
    if not any(numbers := list(checked.values())):
        raise ArgumentError(f"mix needs a source whose weight is above 0, but the weights are {numbers}.")
    return checked


def _as_schedule(schedule: Any) -> dict[int, dict[Any, float]]:
    """Return it with whole amounts, in rising order."""
    if not isinstance(schedule, Mapping):
        raise ArgumentTypeError(
            f"schedule is a dict of {{amount: weights}}, not a {type(schedule).__name__}."
        )
    for amount in schedule:
        if not hasattr(amount, "__float__") or isinstance(amount, (str, bytes)):
            raise ArgumentTypeError(f"An amount in a schedule must be a number, not {amount!r:.40}.")
        if not 1 <= amount < inf:
            raise ArgumentError(
                f"An amount in a schedule must be finite and at least 1, but one is {amount}. It counts items, "
                "or the unit of by=, and is not a fraction of the run. The first weights are mix's first argument."
            )
    return {ceil(amount): _as_weights(schedule[amount]) for amount in sorted(schedule)}


def _as_source(pipe: Any) -> IterDataPipe[Any]:
    if is_map_pipe(pipe):
        return MapToIterConverter(pipe)
    if not is_pipe(pipe):
        raise ArgumentTypeError(f"mix takes pipes, not a {type(pipe).__name__}. Wrap it in IterableWrapper.")
    return pipe  # type: ignore[no-any-return]


def _as_weight(weight: Any) -> float:
    if not hasattr(weight, "__float__") or isinstance(weight, (str, bytes)):
        raise ArgumentTypeError(f"A weight must be a number, not {weight!r:.40}.")
    if not 0 <= float(weight) < inf:
        raise ArgumentError(f"A weight must be finite and not negative, but one is {weight}.")
    return float(weight)
