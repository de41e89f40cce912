"""Seeds and random numbers. The order that a seed gives is a promise, so all rests on fixed hashes."""

from __future__ import annotations

import sys
from collections.abc import Sequence


def derive(*parts: object) -> int:
    """Hash numbers, strings and tuples of them to 64 bits, alike in every process."""
    from hashlib import blake2b

    return int.from_bytes(blake2b(ascii(parts).encode(), digest_size=8).digest(), "big")


def random_words(count: int, *key: object) -> Sequence[int]:
    """Return ``count`` uniform 32-bit numbers that depend on ``key`` alone."""
    from array import array
    from hashlib import shake_128

    words = array("I", shake_128(ascii(key).encode()).digest(4 * count))
    if sys.byteorder == "big":
        words.byteswap()
    return words


def draw_seed() -> int:
    """Draw from torch's global generator if torch is loaded, else from Python's.

    It has 53 bits, which every JSON reader keeps.
    """
    if (torch := sys.modules.get("torch")) is not None:
        return int(torch.randint(1 << 53, (), device="cpu").item())
    import random

    return random.getrandbits(53)
