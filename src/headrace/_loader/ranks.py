"""Which rank this is, and talking to the others."""

from __future__ import annotations

import os
import pickle
import sys
from typing import Any

from headrace._core.errors import ArgumentError, UsageError
from headrace._pipes.distributed import initialised_distributed


class Group:
    """A gloo group of all ranks, apart from the one that carries the model's own collectives."""

    _current: Group | None = None

    def __init__(self, distributed: Any) -> None:
        self._distributed, self._world = distributed, distributed.group.WORLD
        self._handle = distributed.new_group(backend="gloo")
        self.rank: int = distributed.get_rank()
        self.size: int = distributed.get_world_size()

    @classmethod
    def of(cls, distributed: Any) -> Group:
        """Return the group that all loaders share, because each new one takes threads and sockets."""
        if cls._current is None or cls._current._world is not distributed.group.WORLD:
            cls._current = cls(distributed)
        return cls._current

    def gather(self, *numbers: int) -> list[list[int]]:
        """Return every rank's numbers."""
        torch = sys.modules["torch"]
        rows = [numbers if rank == self.rank else (0,) * len(numbers) for rank in range(self.size)]
        table = torch.tensor(rows, dtype=torch.int64, device="cpu")
        try:
            self._distributed.all_reduce(table, group=self._handle)
        except RuntimeError as error:
            raise UsageError(
                "Another rank has died, timed out, or is not reading this loader. Every rank must take the "
                "same steps through it. For a loader on one rank only, pass world_size=1."
            ) from error
        return table.tolist()  # type: ignore[no-any-return]

    def first_ranks(self, value: Any) -> Any:
        """Return rank 0's ``value``."""
        if self.rank:
            return self.receive(0)
        for rank in range(1, self.size):
            self.send(value, rank)
        return value

    def send(self, value: Any, rank: int) -> None:
        from headrace._loader.packing import PicklePacker

        packer = PicklePacker()
        packer.add(value)
        torch = sys.modules["torch"]
        data = torch.frombuffer(bytearray(pickle.dumps(packer.take(), 5)), dtype=torch.uint8)
        self._distributed.send(torch.tensor([len(data)], device="cpu"), rank, self._handle)
        self._distributed.send(data, rank, self._handle)

    def receive(self, rank: int) -> Any:
        from headrace._loader.packing import unpack

        torch = sys.modules["torch"]
        size = torch.tensor([0], device="cpu")
        self._distributed.recv(size, rank, self._handle)
        data = bytearray(size.item())
        self._distributed.recv(torch.frombuffer(data, dtype=torch.uint8), rank, self._handle)
        return next(unpack(pickle.loads(data)))


def find_rank(rank: int | None, world_size: int | None) -> tuple[int, int, Any]:
    """Return the rank, the world size, and ``torch.distributed`` if its ranks are those."""
    distributed = initialised_distributed()
    if distributed is not None:
        found = distributed.get_rank(), distributed.get_world_size()
    elif os.environ.get("RANK", "").isdecimal() and os.environ.get("WORLD_SIZE", "").isdecimal():
        found = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    else:
        found = 0, 1
    world_size = found[1] if world_size is None else world_size
    if rank is None and world_size not in (1, found[1]):
        raise ArgumentError(f"With world_size={world_size}, also pass rank.")
    if rank is None:
        rank = found[0] if world_size > 1 else 0
    if not 0 <= rank < world_size:
        raise ArgumentError(f"rank must be from 0 to world_size - 1 ({world_size - 1}), not {rank}.")
    return rank, world_size, distributed if world_size > 1 and (rank, world_size) == found else None
