"""Stable, disjoint random splits of one source."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from typing import Any, Self, TypeVar

from headrace._core.cursor import Cursor
from headrace._core.errors import ArgumentError, NoLengthError, invalidated
from headrace._core.graph import Graph
from headrace._core.pipe import IterDataPipe, source_length
from headrace._core.seeds import draw_seed
from headrace._core.selectors import Selector, divided_above
from headrace._core.traits import Traits
from headrace._pipes.arguments import settings
from headrace._pipes.combining.joining import MissingKeyError
from headrace._pipes.splitting.sharding import ShardingFilter

T = TypeVar("T")


class Splitter(IterDataPipe[Any], Selector):
    """The source, quotas and seed that the splits share. Each reads the source anew, one at a time."""

    _traits = Traits(name="random_split")
    _settings = settings("quotas", "seed")

    def __init__(
        self, source_datapipe: IterDataPipe[Any], weights: Mapping[Any, float], seed: Any, total_length: int
    ) -> None:
        if any(weight < 0 for weight in weights.values()) or not sum(weights.values()) > 0:
            raise ArgumentError(f"weights must not be negative or all zero, but they are {dict(weights)}.")
        self.source_datapipe = source_datapipe
        self.keys = list(weights)
        self.quotas = _scaled(list(weights.values()), total_length)
        self.set_split_seed(seed)
        self.total_length = total_length
        self._note_input()

    def set_split_seed(self, seed: Any) -> None:
        self.seed = draw_seed() if seed is None else seed  # Random(None) would make the splits overlap

    def _split_seed(self, graph: Graph) -> Any:
        return repr(self.seed)

    def _share(self, cursor: Cursor) -> tuple[int, int]:
        """Take over the work of the sharding filters above, and return the first item to give and the step.

        A ready dataset has such a filter, and the split must not depend on the number of workers.
        """
        points = self._divided_since() if cursor.run.order >= 2 else []
        if not points:
            return 0, 1
        below = [cursor.graph.root]  # all that is read by other ways than through a split
        for step in below:
            if not isinstance(step, Splitter):
                below += [each for each in step._inputs() if id(each) not in map(id, below)]
        outermost = [step for step in below if isinstance(step, Splitter)]
        if id(self) not in map(id, outermost):
            return 0, 1
        if (
            self._shards > 1
            or any(type(point) is not ShardingFilter or id(point) in map(id, below) for point in points)
            or any(step is not self and id(self) in Graph(step).scan() for step in outermost)
        ):
            raise divided_above(self)
        cursor.run.undivided.update(map(id, points))
        point = max(points, key=lambda each: each.num_of_instances)
        return point.instance_id, point.num_of_instances


def _scaled(weights: list[float], total: int) -> list[float]:
    whole = sum(weights)
    return [float(weight) * total / whole for weight in weights] if whole else weights


class Split(IterDataPipe[T]):
    """One of the pipes that ``random_split`` returns."""

    _traits = Traits()

    def __init__(self, main_datapipe: Splitter, target: Hashable) -> None:
        self.main_datapipe = main_datapipe
        self.target = target

    def override_seed(self, seed: Any) -> Self:
        """Change the seed of this split and its siblings, from the next pass."""
        self.main_datapipe.set_split_seed(seed)
        return self

    def _run(self, cursor: Cursor) -> Iterator[T]:
        from random import Random

        splitter = self.main_datapipe
        this_pass = splitter._passes_begun = splitter._passes_begun + 1
        mark, drawn, quotas, *turn = cursor.saved_or((None, 0, splitter.quotas))
        first, step = splitter._share(cursor)
        wait = turn[0] if turn else first  # how many of this split's items are for other workers
        items, upstream = cursor.open(splitter.source_datapipe, mark)
        quotas, numbers, mine = list(quotas), range(len(quotas)), splitter.keys.index(self.target)
        cursor.save = lambda: (upstream.save(), drawn, list(quotas), *([wait] if step > 1 else []))
        cursor.follow(upstream)
        random = Random(splitter.seed)
        for done in range(0, drawn, 1 << 20):
            random.getrandbits(64 * min(drawn - done, 1 << 20))  # each draw takes 64 bits
        for item in items:
            if not sum(quotas) > 0:
                raise ArgumentError(f"random_split's source has more than total_length ({drawn}) items.")
            (chosen,) = random.choices(numbers, quotas)
            drawn += 1
            quotas[chosen] -= 1
            if quotas[chosen] < 0:
                quotas[chosen] = 0
                quotas = _scaled(quotas, splitter.total_length - drawn)
            if chosen == mine and (wait := (wait - 1) % step) == step - 1:
                yield item
                if splitter._passes_begun != this_pass:
                    raise invalidated(splitter)

    def _settings(self) -> dict[str, Any]:
        return {"number": self.main_datapipe.keys.index(self.target)}

    def __len__(self) -> int:
        splitter = self.main_datapipe
        if not all(quota.is_integer() for quota in splitter.quotas):
            raise NoLengthError(
                "The lengths of these splits cannot be known in advance. "
                "Give weights that are whole numbers and sum to total_length."
            )
        length = int(splitter.quotas[splitter.keys.index(self.target)])
        points = [point for point in splitter._divided_since() if isinstance(point, ShardingFilter)]
        return len(range(points[0].instance_id, length, points[0].num_of_instances)) if points else length


class RandomSplitter(IterDataPipe[Any]):
    """Returns a pipe for each key of ``weights``, or only ``target``'s. Together they have every item once.

    With one ``seed``, every pass and loader makes the same split, since a shuffle above it keeps one order. For
    a new order in each epoch, shuffle the split. ``total_length`` is needed if the source has no length. Each
    split reads all of the source, in every worker, so for large data split the indices of ``.indexed()``.

    >>> train, valid = IterableWrapper(range(10)).random_split({"train": 0.7, "valid": 0.3}, seed=0)
    >>> list(valid)
    [0, 6, 9]
    """

    def __new__(
        cls,
        source_datapipe: IterDataPipe[Any],
        weights: Mapping[Any, float],
        seed: Any,
        total_length: int | None = None,
        target: Hashable = None,
    ) -> Any:
        if total_length is None:
            try:
                total_length = source_length(source_datapipe)
            except TypeError as error:
                raise NoLengthError(
                    "random_split needs `total_length`: its source has no length. Count the items once, with "
                    "sum(1 for _ in pipe), or put .indexed().to_iter_datapipe() after the reader."
                ) from error
        splitter = Splitter(source_datapipe, weights, seed, total_length)
        if target is None:
            return [Split(splitter, key) for key in weights]
        if target not in weights:
            raise MissingKeyError(f"target={target!r} does not match any key of weights: {list(weights)}.")
        return Split(splitter, target)
