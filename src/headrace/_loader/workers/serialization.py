"""Items as bytes, for another process. Large buffers are kept apart, so that they need not be copied.

Each item is pickled as soon as it is made: its pipe may go on to change it, and an item that cannot
be pickled then fails in its own place in the order.
"""

from __future__ import annotations

import copyreg
import ctypes
import io
import pickle
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from headrace._core.errors import ArgumentTypeError
from headrace._loader.workers.host import Serializer
from headrace._pipes.batching.batch import DataChunk

LARGE = 384 << 10  # such a buffer ends its chunk. Smaller ones cost less to copy than to send one by one.
_CHUNK_BYTES = 1 << 20
_END_BYTES = 40  # an int in a list


class Serialized(NamedTuple):
    """The items of one chunk, pickled.

    Attributes:
        ends: Where each item's pickle ends; negative for a ``DataChunk``, which goes faster as a list.
        buffers: The pickles, and then the large buffers of the last item.
    """

    ends: list[int]
    buffers: Sequence[Any]


class PickleSerializer(Serializer):
    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._file = io.BytesIO()
        self._ends: list[int] = []
        self._large: list[memoryview] = []
        self._pickler: pickle.Pickler | None = None

    def _new_pickler(self, kind: type[pickle.Pickler]) -> pickle.Pickler:
        large = self._large

        def in_band(buffer: pickle.PickleBuffer) -> bool:
            if (raw := buffer.raw()).nbytes >= LARGE:
                large.append(raw)
            return raw.nbytes < LARGE

        pickler = kind(self._file, 5, buffer_callback=in_band)
        table = {**getattr(pickler, "dispatch_table", copyreg.dispatch_table), **_reducers()}
        # Not by assignment: cloudpickle's class attribute hides the one that takes effect.
        vars(pickle.Pickler)["dispatch_table"].__set__(pickler, table)
        return pickler

    def add(self, item: Any) -> bool:
        pickler = self._pickler = self._pickler or self._new_pickler(pickle.Pickler)
        is_chunk = type(item) is DataChunk
        try:
            pickler.dump(item[:] if is_chunk else item)
        except Exception:
            self._add_by_value(item[:] if is_chunk else item)
        pickler.clear_memo()
        end = self._file.tell()
        self._ends.append(-end if is_chunk else end)
        return end >= _CHUNK_BYTES or bool(self._large)

    def _add_by_value(self, item: Any) -> None:
        """Add an item with cloudpickle, for lambdas and classes that pickle cannot find by name."""
        import cloudpickle

        self._undo()
        try:
            self._new_pickler(cloudpickle.Pickler).dump(item)
        except Exception as error:
            self._undo()
            raise ArgumentTypeError(
                f"An item of type {type(item).__name__} cannot be pickled, so it cannot leave the worker: "
                f"{error}. Yield plain data, or use start_method='thread'."
            ) from error

    def _undo(self) -> None:
        self._file.truncate(self._file.seek(abs(self._ends[-1]) if self._ends else 0))
        self._large.clear()
        self._pickler = None

    def take(self) -> Serialized:
        serialized = Serialized(self._ends, self._placed([self._file.getbuffer(), *self._large]))
        self._reset()
        return serialized

    def _placed(self, buffers: list[memoryview]) -> list[Any]:
        return list(map(bytearray, buffers))


def deserialize(serialized: Serialized) -> Iterator[Any]:
    pickles, *large = serialized.buffers
    view, start = memoryview(pickles), 0
    for end in serialized.ends:
        item = pickle.loads(view[start:], buffers=large)  # it stops at the end of one pickle
        if end < 0:
            batch = list.__new__(DataChunk)  # its __init__ would double the cost
            batch += item
            item = batch
        start = abs(end)
        yield item


def size_of(serialized: Serialized) -> int:
    """Return the bytes that a chunk keeps in use: all of a block of shared memory, even if it fills only part."""
    owners = [memoryview(buffer).obj for buffer in serialized.buffers]
    sizes = {id(owner): memoryview(owner).nbytes for owner in owners}
    return sum(sizes.values()) + _END_BYTES * len(serialized.ends)


def _reducers() -> dict[Any, Any]:
    """Return reducers for NumPy's and torch's arrays, if those are loaded: no item can hold one otherwise."""
    array = getattr(sys.modules.get("numpy"), "ndarray", None)
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    return {array: _reduce_array, tensor: _reduce_tensor}


def _reduce_array(array: Any) -> Any:
    """Pickle an array so that it arrives writable. torch warns of read-only ones, as Pillow gives."""
    return (array if array.flags.writeable else array.copy("K")).__reduce_ex__(5)


def _reduce_tensor(tensor: Any) -> Any:
    """Pickle a tensor as one buffer. torch would pickle the whole storage of a view, and copy it twice."""
    torch = sys.modules["torch"]
    special = tensor.requires_grad or tensor.is_quantized or tensor.is_nested or vars(tensor)
    if special or tensor.device.type != "cpu" or tensor.layout != torch.strided or not tensor.numel():
        return tensor.__reduce_ex__(5)
    if not tensor.is_contiguous() and tensor.is_contiguous(memory_format=torch.channels_last):
        return torch.permute, (tensor.permute(0, 2, 3, 1), (0, 3, 1, 2))
    tensor = tensor.resolve_conj().resolve_neg().contiguous()
    memory = (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())
    vars(memory)["owner"] = tensor
    return _tensor, (pickle.PickleBuffer(memory), tensor.dtype, tuple(tensor.shape))


def _tensor(buffer: Any, dtype: Any, shape: tuple[int, ...]) -> Any:
    # Unpickling the dtype has imported torch.
    return sys.modules["torch"].frombuffer(buffer, dtype=dtype).reshape(shape)
