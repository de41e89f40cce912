"""Finds the files that a checkpoint names in today's listing."""

from __future__ import annotations

from collections import Counter
from typing import Any

from headrace._core.errors import CheckpointError
from headrace._loader.checkpoints.summary import ends_of
from headrace._pipes.sources.file_lister import Listing


class OtherDataError(CheckpointError):
    """The data has been replaced, or at least nothing shows that any of it is as it was."""


def cannot_adopt(cause: str, way_out: str, kind: type[CheckpointError] = CheckpointError) -> CheckpointError:
    return kind(f"Cannot adopt the changes without losing or repeating samples: {cause}. {way_out}.")


def found_in(listing: Listing, names: list[str], sizes: list[int | None]) -> list[Any]:
    """Return each file's number in ``listing``, or else its name and size. ``names`` are the ends of paths."""
    numbers: dict[str, list[int]] = {}
    parts = 1 + max((name.count("/") for name in names), default=0)
    for number, end in enumerate(ends_of(listing.names, parts)):
        numbers.setdefault(end, []).append(number)
    times, seen, found = Counter(names), Counter[str](), list[Any]()
    for name, size in zip(names, sizes, strict=True):
        if name not in numbers:
            found.append([name, size])
            continue
        alike = [number for number in numbers[name] if listing.sizes[number] == size]
        if not alike:
            raise cannot_adopt(
                f"{name} has another size than at the checkpoint",
                "Restore it, or give the new content a new name",
            )
        if len(alike) != times[name]:
            raise cannot_adopt(
                f"{len(alike)} files now have the size and the name of {name}, and the checkpoint has no folders "
                "by which to tell them apart",
                "Give the new files other names, or if the pipe has a mix, add them as its last source",
            )
        found.append(alike[seen[name]])
        seen[name] += 1
    return found
