"""The point at which workers and ranks divide the items among them."""

from __future__ import annotations

from collections.abc import Iterator
from enum import IntEnum
from itertools import islice
from typing import Any, TypeVar

from headrace._core.cursor import Cursor
from headrace._core.errors import ArgumentError, UsageError
from headrace._core.pipe import IterDataPipe, length_of
from headrace._core.traits import Traits, traits_of

T = TypeVar("T")


class SHARDING_PRIORITIES(IntEnum):
    """Who divides the items. Groups multiply, and the highest varies fastest."""

    DEFAULT = 1
    DISTRIBUTED = 2
    MULTIPROCESSING = 3


class ShardingFilter(IterDataPipe[T]):
    """Keeps every n-th item, once ``apply_sharding`` has said which. Until then it keeps them all.

    A loader divides the items among its workers and ranks here, and all above it runs whole in each.
    ``hr.Loader`` finds such a place by itself if there is none. With ``sharding_group_filter``, only that group
    divides them.

    >>> shard = IterableWrapper(range(10)).sharding_filter()
    >>> shard.apply_sharding(3, 1)
    >>> list(shard)
    [1, 4, 7]
    """

    _traits = Traits(does="shards", per_file=True, looked_through=True, same_files=True)

    def __init__(
        self, source_datapipe: IterDataPipe[T], sharding_group_filter: SHARDING_PRIORITIES | None = None
    ) -> None:
        self.source_datapipe = source_datapipe
        self.sharding_group_filter = sharding_group_filter
        self.groups: dict[int, tuple[int, int]] = {}
        self.num_of_instances = 1
        self.instance_id = 0

    def apply_sharding(
        self, num_of_instances: int, instance_id: int, sharding_group: int = SHARDING_PRIORITIES.DEFAULT
    ) -> None:
        """Make this shard ``instance_id`` of ``num_of_instances`` in that group."""
        if not 0 <= instance_id < num_of_instances:
            raise ArgumentError(f"instance_id must be from 0 to {num_of_instances - 1}, not {instance_id}.")
        groups = {**self.groups, int(sharding_group): (num_of_instances, instance_id)}
        if SHARDING_PRIORITIES.DEFAULT in groups and len(groups) > 1:
            raise UsageError("ShardingFilter cannot mix the DEFAULT group with another.")
        self.groups, self.num_of_instances, self.instance_id = groups, 1, 0
        for group, (count, index) in sorted(groups.items()):
            if self.sharding_group_filter in (None, group):
                self.num_of_instances *= count
                self.instance_id = self.instance_id * count + index

    def _run(self, cursor: Cursor) -> Iterator[T]:
        source = self.source_datapipe
        cursor.may_idle()
        if id(self) in cursor.run.undivided:
            return cursor.through(source)
        if traits_of(source).skips_unread:
            child = cursor.child(source, cursor.saved)
            child.stride, cursor.save = (self.instance_id, self.num_of_instances), child.current_mark
            cursor.follow(child)
            return child.start()
        items, before = cursor.through_counting(source)
        return islice(items, (self.instance_id - before) % self.num_of_instances, None, self.num_of_instances)

    def _settings(self) -> dict[str, Any]:
        return {"shard": self.instance_id, "of": self.num_of_instances} if self.num_of_instances > 1 else {}

    def __len__(self) -> int:
        return len(range(self.instance_id, length_of(self.source_datapipe, self), self.num_of_instances))
