"""Limits how deeply archives and compression are nested, and how far they expand."""

from __future__ import annotations

from headrace._core.errors import ReadError
from headrace._core.settings import Limits
from headrace._io.streams.source import Source


class Layer:
    """The opening of one compressed file or archive.

    Two things are bounded: what this layer gives for each byte of the outermost file that it stands
    for, and what all the layers in that file give together, since a bomb may be many small files.
    """

    def __init__(self, source: Source, limits: Limits) -> None:
        self.name, self.limits = source.name, limits
        self._outer = _layer_of(source)
        self._depth: int = self._outer._depth + 1 if self._outer else 1
        if self._depth > limits.max_nesting:
            raise limits.exceeded("max_nesting", f"{self.name}: archives and compression are nested deeper")
        self._ratio = 1.0
        self._consumed = (source.size() or 0) if source.random_access else 0
        # Kept by the outermost layer, by name, so that reading a file again does not count it again.
        self._swollen: dict[str, int] = {}
        self._swollen_total = 0

    def reached(self, offset: int) -> None:
        self._consumed = max(self._consumed, offset)

    def expanded(self, consumed: int, produced: int) -> None:
        """Take this layer's totals so far. Raises if they are past the limit."""
        self.reached(consumed)
        self._ratio = max(1.0, produced / max(consumed, 1))
        self.check(self.name, consumed, produced)

    def check(self, name: str, consumed: int, produced: int) -> None:
        """Raise if the part ``name`` of this layer expands too far."""
        ratio, top = produced / max(consumed, 1), self
        while top._outer is not None:
            top = top._outer
            ratio *= top._ratio
        most, grace = self.limits.max_expansion, self.limits.expansion_grace_bytes
        if ratio <= most:
            return
        if name == self.name:  # a part is counted with its layer
            before = top._swollen.get(name, 0)
            top._swollen[name] = max(before, produced)
            top._swollen_total += max(0, produced - before)
        if produced > grace or top._swollen_total > max(grace, most * top._consumed):
            raise self.limits.exceeded(
                "max_expansion",
                f"{name} may be a decompression bomb: its expansion, {ratio:,.0f} times, is greater",
            )


def _layer_of(source: Source | None) -> Layer | None:
    while source is not None:
        if (layer := getattr(source, "layer", None)) is not None:
            return layer  # type: ignore[no-any-return]
        source = source.parent
    return None


def damaged(kind: str, message: str) -> ReadError:
    """Return an error of the type that the standard library has for ``kind``, a format or a fault."""
    from headrace._io.errors import BY_FORMAT, DamagedError

    return BY_FORMAT.get(kind, DamagedError)(message)
