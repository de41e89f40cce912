"""The IDX format of MNIST: a type, the dimensions, then big-endian numbers in row-major order."""

from __future__ import annotations

from typing import Any

_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def parse_idx(data: bytes) -> Any:
    """Return a read-only array over ``data``."""
    import numpy as np

    if len(data) < 4 or data[:2] != b"\0\0" or data[2] not in _TYPES:
        raise ValueError(f"an IDX file does not begin with {data[:4]!r}")
    shape = np.frombuffer(data, ">u4", data[3], 4).tolist()
    return np.frombuffer(data, _TYPES[data[2]], offset=4 + 4 * len(shape)).reshape(shape)
