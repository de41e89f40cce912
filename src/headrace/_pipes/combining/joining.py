"""Pairing the items of two pipes by key."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

from headrace._core.cursor import Cursor
from headrace._core.draws.steps import may_draw
from headrace._core.errors import ArgumentError, ArgumentTypeError, HeadraceError, warn
from headrace._core.map_pipe import MapDataPipe, is_map_pipe
from headrace._core.pipe import IterDataPipe, is_pipe
from headrace._core.traits import Buffer, Traits
from headrace._io.streams.stream_wrapper import janitor
from headrace._pipes.arguments import check_callable, check_sizes, same_length_as, settings
from headrace._pipes.buffer_replay import REPLAYS_SINCE_EMPTY, from_last_empty
from headrace._pipes.map_style.converting import drawing_part
from headrace._pipes.transforms.mapping import map_each


class NoMatchError(HeadraceError, BufferError):
    """The reference pipe has ended without the key."""


class MissingKeyError(HeadraceError, KeyError):
    """The map pipe lacks the key."""


class _Join(IterDataPipe[Any]):
    _settings = settings("key_fn", "merge_fn")

    def __init__(
        self, key_fn: Callable[[Any], Any], merge_fn: Callable[[Any, Any], Any] | None, keep_key: bool
    ) -> None:
        check_callable(key_fn, "key_fn")
        check_callable(merge_fn, "merge_fn", optional=True)
        self.key_fn = key_fn
        self.merge_fn = merge_fn
        self.keep_key = keep_key

    def _merged(self, key: object, item: object, match: object) -> Any:
        result = (item, match) if self.merge_fn is None else self.merge_fn(item, match)
        return (key, result) if self.keep_key else result


class IterKeyZipper(_Join):
    """Pairs each item with the item of ``ref_datapipe`` that has its key, buffering those passed over.

    Args:
        key_fn: Gives an item's key.
        ref_key_fn: Gives that of an item of ``ref_datapipe``, if ``key_fn`` does not. A key with no match is an
            error.
        keep_key: Yield ``(key, pair)``.
        buffer_size: Past so many waiting items the oldest is dropped, with a warning. None has no limit.
        merge_fn: Takes the two items, and returns what to yield in place of their pair.

    >>> list(IterableWrapper(["a1", "b1"]).zip_with_iter(IterableWrapper(["b2", "a2"]), lambda s: s[0]))
    [('a1', 'a2'), ('b1', 'b2')]
    """

    _traits = Traits(buffer=Buffer(), replay=REPLAYS_SINCE_EMPTY)
    _settings = settings("key_fn", "ref_key_fn", "merge_fn")
    __len__ = same_length_as("source_datapipe")

    def __init__(
        self,
        source_datapipe: IterDataPipe[Any],
        ref_datapipe: IterDataPipe[Any],
        key_fn: Callable[[Any], Any],
        ref_key_fn: Callable[[Any], Any] | None = None,
        keep_key: bool = False,
        buffer_size: int | None = 10000,
        merge_fn: Callable[[Any, Any], Any] | None = None,
    ) -> None:
        if not is_pipe(ref_datapipe):
            raise ArgumentTypeError(
                f"ref_datapipe must be an IterDataPipe, not a {type(ref_datapipe).__name__}."
            )
        check_sizes(buffer_size=buffer_size)
        self.source_datapipe = source_datapipe
        self.ref_datapipe = ref_datapipe
        super().__init__(key_fn, merge_fn, keep_key)
        self.ref_key_fn = key_fn if ref_key_fn is None else ref_key_fn
        check_callable(self.ref_key_fn, "ref_key_fn")
        self.buffer_size = buffer_size

    def _run(self, cursor: Cursor) -> Iterator[Any]:
        def pairs(inputs: list[Iterator[Any]], empty: Callable[[], None]) -> Iterator[Any]:
            items, references = inputs
            waiting: OrderedDict[Any, Any] = OrderedDict()
            evicted = False
            try:
                for item in items:
                    try:
                        key = self.key_fn(item)
                        while key not in waiting:
                            evicted |= self._read_reference(references, waiting, key, quiet=evicted)
                    except Exception as error:  # never skipped: the reference pipe may be used up
                        cursor.annotate(error)
                        raise
                    try:
                        yield self._merged(key, item, waiting.pop(key))
                    except Exception as error:
                        cursor.failed(error)
                    if not waiting:
                        empty()
            finally:
                janitor(list(waiting.values()))

        return from_last_empty(cursor, [self.source_datapipe, self.ref_datapipe], pairs)

    def _read_reference(
        self, references: Iterator[Any], waiting: OrderedDict[Any, Any], wanted: object, quiet: bool
    ) -> bool:
        """Put one more reference item in ``waiting``. Return whether another had to go."""
        for reference in references:
            key = self.ref_key_fn(reference)
            if key in waiting:
                raise ArgumentError(f"Duplicate key {key!r} is found in the reference pipe.")
            full = self.buffer_size is not None and len(waiting) > self.buffer_size
            if full:
                if not quiet:
                    warn("zip_with_iter's buffer is at its upper limit and drops items. Raise buffer_size.")
                janitor(waiting.popitem(last=False)[1])
            waiting[key] = reference
            return full
        raise NoMatchError(
            f"No matching key can be found in the reference pipe for {wanted!r}. "
            "It is missing there, was used already, or was dropped because buffer_size is too small."
        )


class MapKeyZipper(_Join):
    """Pairs each item with what ``map_datapipe`` holds for ``key_fn(item)``.

    ``merge_fn(item, match)`` replaces the pair, and ``keep_key`` yields ``(key, pair)``. A missing key is an
    error.

    >>> labels = hr.datapipes.map.SequenceWrapper({"a": 1})
    >>> list(IterableWrapper(["ab"]).zip_with_map(labels, lambda word: word[0]))
    [('ab', 1)]
    """

    _traits = Traits(combines="looks up")
    __len__ = same_length_as("source_iterdatapipe")

    def __init__(
        self,
        source_iterdatapipe: IterDataPipe[Any],
        map_datapipe: MapDataPipe[Any],
        key_fn: Callable[[Any], Any],
        merge_fn: Callable[[Any, Any], Any] | None = None,
        keep_key: bool = False,
    ) -> None:
        if not is_map_pipe(map_datapipe):
            raise ArgumentTypeError(
                f"map_datapipe must be a MapDataPipe, not a {type(map_datapipe).__name__}."
            )
        self.source_iterdatapipe = source_iterdatapipe
        self.map_datapipe = map_datapipe
        super().__init__(key_fn, merge_fn, keep_key)

    def _run(self, cursor: Cursor) -> Iterator[Any]:
        drawing = next((fn for fn in (self.merge_fn, self.key_fn) if may_draw(cursor, fn)), None)
        own = drawing or drawing_part(cursor, self.map_datapipe)
        return map_each(cursor, self.source_iterdatapipe, self._look_up, own)

    def _look_up(self, item: object) -> Any:
        key = self.key_fn(item)
        try:
            match = self.map_datapipe[key]
        except (KeyError, IndexError) as error:
            raise MissingKeyError(
                f"key_fn gave {key!r}, which is not a valid key of the map pipe."
            ) from error
        return self._merged(key, item, match)
