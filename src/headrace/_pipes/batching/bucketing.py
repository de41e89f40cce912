"""Batches of items that are alike in length."""

from __future__ import annotations

from collections import UserDict
from collections.abc import Callable, Iterator
from functools import partial
from heapq import heappop, heappush
from typing import Any, TypeVar

from headrace._core.cursor import Cursor
from headrace._core.errors import ArgumentError, ArgumentTypeError
from headrace._core.pipe import IterDataPipe
from headrace._core.traits import REPLAYS_EPOCH, Buffer, Traits
from headrace._pipes.arguments import check_callable, check_sizes, settings
from headrace._pipes.batching.batch import Batcher, DataChunk, DepthError, UnBatcher
from headrace._pipes.buffer_replay import from_last_empty
from headrace._pipes.columns import check_arity
from headrace._pipes.shuffling.local_shuffles import InBatchShuffler
from headrace._pipes.shuffling.shuffle import Shuffler
from headrace._pipes.transforms.mapping import Mapper

T = TypeVar("T")
_WHOLE_BUCKETS = (
    "bucketbatch's sort_key takes a list of items and returns it reordered, "
    "as in sort_key=lambda items: sorted(items, key=len)."
)
_KEYS_FOR_LENGTH = (
    "max_token_bucketize would take the number of a dict's keys for its length. Say what to count, as in "
    'len_fn=lambda sample: len(sample["tokens"]), or len_fn=lambda sample: len(sample) for the keys.'
)


class BucketBatcher(IterDataPipe[Any]):
    """Shuffles pools of ``bucket_num`` buckets of ``batch_num`` batches, sorts each bucket, and batches.

    ``sort_key`` takes a whole bucket and returns it reordered. ``batch_size`` and ``drop_last`` are those of
    ``batch``. With ``use_in_batch_shuffle=False``, the pools are shuffle buffers. Calling this returns a chain
    of pipes. For batches within a budget of tokens or seconds, use ``batch_by_length``.

    >>> list(IterableWrapper([3, 0, 2, 1]).bucketbatch(2, sort_key=sorted))
    [[0, 1], [2, 3]]
    """

    def __new__(
        cls,
        datapipe: IterDataPipe[Any],
        batch_size: int,
        drop_last: bool = False,
        batch_num: int = 100,
        bucket_num: int = 1,
        sort_key: Callable[[list[Any]], Any] | None = None,
        use_in_batch_shuffle: bool = True,
    ) -> Any:
        check_sizes(batch_size=batch_size, batch_num=batch_num, bucket_num=bucket_num)

        def shuffled(pipe: IterDataPipe[Any], group: int, buffer_size: int) -> IterDataPipe[Any]:
            if use_in_batch_shuffle:
                return UnBatcher(InBatchShuffler(Batcher(pipe, group)))
            return Shuffler(pipe, buffer_size=buffer_size)

        bucket = batch_size * batch_num
        if sort_key is None or bucket_num > 1:
            datapipe = shuffled(datapipe, bucket * bucket_num, bucket * bucket_num)
        if sort_key is None:
            return Batcher(UnBatcher(datapipe, 0), batch_size, drop_last)  # has no length, like the others
        check_arity(sort_key, None, "sort_key")
        buckets = Mapper(Batcher(datapipe, bucket), _BucketSorter(sort_key))
        return shuffled(Batcher(UnBatcher(buckets), batch_size, drop_last), bucket_num, bucket)


class _BucketSorter(partial[Any]):
    """Calls ``sort_key``, and explains the error if that is a key for one item. It keeps the key's name."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            bucket = super().__call__(*args, **kwargs)
        except Exception as error:
            error.add_note(_WHOLE_BUCKETS)
            raise
        if isinstance(bucket, (int, float, str, type(None))):
            raise DepthError(f"sort_key returned {bucket!r:.40}, and not a list. {_WHOLE_BUCKETS}")
        return bucket


class _LengthOfItem(float):
    """An item's length with the item attached, so that the heap compares lengths alone."""

    __slots__ = ("item",)
    item: Any


class MaxTokenBucketizer(IterDataPipe[DataChunk[T]]):
    """Fills batches up to ``max_token_count``, always with the shortest of ``buffer_size`` waiting items.

    Items whose ``len_fn(item)`` is outside ``min_len`` to ``max_len`` are dropped. Without ``max_len``, an item
    over ``max_token_count`` is an error. With ``include_padding``, a batch costs its size times its longest
    item. A resume reads the epoch so far again, which that of ``batch_by_length`` does not.

    >>> list(IterableWrapper(["aaa", "b", "cc", "d"]).max_token_bucketize(4))
    [['b', 'd', 'cc'], ['aaa']]
    """

    _traits = Traits(buffer=Buffer(), replay=REPLAYS_EPOCH)
    _settings = settings("max_token_count", "len_fn", "min_len", "max_len", "buffer_size", "include_padding")
    _warns_of_long = False  # a long item is an error; stored states have this name

    def __init__(
        self,
        datapipe: IterDataPipe[T],
        max_token_count: int,
        len_fn: Callable[[Any], int] = len,
        min_len: int = 0,
        max_len: int | None = None,
        buffer_size: int = 1000,
        include_padding: bool = False,
    ) -> None:
        check_callable(len_fn, "len_fn")
        self._warns_of_long = max_len is None
        max_len = max_token_count if max_len is None else max_len
        if not 0 <= min_len <= max_len:
            raise ArgumentError(f"min_len must be from 0 to max_len ({max_len}), not {min_len}.")
        if max_len > max_token_count:
            raise ArgumentError(f"max_token_count ({max_token_count}) must be at least max_len ({max_len}).")
        check_sizes(buffer_size=buffer_size)
        self.datapipe = datapipe
        self.max_token_count = max_token_count
        self.len_fn = len_fn
        self.min_len = min_len
        self.max_len = max_len
        self.buffer_size = buffer_size
        self.include_padding = include_padding

    def _run(self, cursor: Cursor) -> Iterator[DataChunk[T]]:
        return from_last_empty(
            cursor,
            [self.datapipe],
            lambda inputs, empty: self._batches(self._shortest_first(cursor, inputs[0])),
        )

    def _shortest_first(self, cursor: Cursor, items: Iterator[T]) -> Iterator[_LengthOfItem]:
        heap: list[_LengthOfItem] = []
        counts_keys = self.len_fn is len
        for item in items:
            if counts_keys and getattr(type(item), "__len__", None) in (dict.__len__, UserDict.__len__):
                cursor.annotate(wrong := ArgumentTypeError(_KEYS_FOR_LENGTH))
                raise wrong
            counts_keys = False
            try:
                length = _LengthOfItem(self.len_fn(item))
            except Exception as error:
                cursor.failed(error)
                continue
            if self.min_len <= length <= self.max_len:
                length.item = item
                heappush(heap, length)
                if len(heap) == self.buffer_size:
                    yield heappop(heap)
            elif self._warns_of_long and length > self.max_len:
                cursor.failed(
                    ArgumentError(
                        f"An item has length {length:,.0f}, so no batch of max_token_count={self.max_len} can "
                        f"hold it. Cut it first, raise that, or pass max_len={self.max_len} to drop such items."
                    )
                )
        while heap:
            yield heappop(heap)

    def _batches(self, items: Iterator[_LengthOfItem]) -> Iterator[DataChunk[T]]:
        batch: list[T] = []
        total = longest = 0.0
        for length in items:
            total, longest = total + length, max(longest, length)
            if ((len(batch) + 1) * longest if self.include_padding else total) > self.max_token_count:
                yield DataChunk(batch)
                batch, total, longest = [], length, length
            batch.append(length.item)
        if batch:
            yield DataChunk(batch)
