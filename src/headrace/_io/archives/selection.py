"""Selects the members of an archive by masks, makes their names safe, and follows their links."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias, TypeVar

from headrace._core.errors import ReadError
from headrace._core.parts import Part
from headrace._io.leftovers import Leftovers, any_leftover
from headrace._io.patterns import mask_list, matcher
from headrace._io.url_names import public_name

T = TypeVar("T")
# A position from which reading can begin again, and the (path, stream or bytes) pairs that follow it.
Blocks: TypeAlias = Iterator[tuple[int, list[tuple[str, Any]]]]

_MOST_HOPS = 40
_MOST_NAMED = 10


class LostLinksError(ReadError):
    """Some links of an archive gave no file. It comes last, and all other members were given whole."""


class Selection:
    """What to take from the archive at ``path``.

    What tools leave behind is not taken, unless a mask spells it out.

    Args:
        leftovers: Take that too, as the run of an earlier release did, but for macOS ``._`` companions.
        companions: With ``leftovers``, take those as well.

    Attributes:
        prefix: What goes before a member's name to make its path.
        as_bytes: Every member will be read whole, so ``bytes`` may stand in for its stream.
        part: Set for a zip of which only some members are wanted, because lanes share it.
        matched: The masks have accepted a name.
        unmatched: The latest name that they refused.
        left_out: A leftover has been passed over.
    """

    def __init__(
        self,
        path: str,
        masks: str | Iterable[str] = "",
        *,
        leftovers: bool = False,
        companions: bool = False,
        as_bytes: bool = False,
    ) -> None:
        self.prefix = os.path.normpath(os.path.join(public_name(path), "_"))[:-1]
        self.as_bytes = as_bytes
        self.part: Part | None = None
        masks = mask_list(masks)
        self._matches, self._companions = matcher(masks), companions
        self._leftovers = None if leftovers else Leftovers(masks)
        self.matched, self.unmatched, self.left_out = False, "", False
        self._archive = path
        self._lost_links: list[str] = []
        self._lost_count = 0

    def path(self, name: str) -> str | None:
        """Return the path of the member that the archive calls ``name``, or None if it is not wanted."""
        if self.is_leftover(name):
            self.left_out = True
            return None
        return self._path(name)

    def is_leftover(self, name: str) -> bool:
        if self._leftovers is not None:
            return name in self._leftovers
        return not self._companions and safe_name(name).rpartition("/")[2].startswith("._")

    def _path(self, name: str) -> str | None:
        name = safe_name(name)
        if self._matches is not None and not self._matches(name):
            self.unmatched = name
            return None
        self.matched = True
        return self.prefix + (name if os.sep == "/" else name.replace("/", os.sep))

    def paths(self, names: list[str]) -> list[Any]:
        """Return ``path(name)`` for each name, faster."""
        if any_leftover(names):
            return list(map(self.path, names))
        joined = f"/{'/'.join(names)}/"
        if self._matches is None and os.sep == "/" and "//" not in joined:
            prefix = self.prefix
            if "/." not in joined:
                return [prefix + name for name in names]
            if joined.count("/.") == len(names) and all(name[:2] == "./" for name in names):
                return [prefix + name[2:] for name in names]
        return list(map(self._path, names))

    def lose_link(self, name: str, target: str) -> None:
        self._lost_count += 1
        if self._lost_count <= _MOST_NAMED:
            self._lost_links.append(f"{name} -> {target}")

    def refuse_lost_links(self) -> None:
        """Raise if a link that was wanted gave no file. Call it last, so that all other members are given."""
        if self._lost_count:
            more = self._lost_count - len(self._lost_links)
            raise LostLinksError(
                f"{self._archive} has links that lead to no file in the archive, or to one that has "
                f"gone by in a stream that can be read only once: {', '.join(self._lost_links)}"
                f"{f' and {more:,} more' if more else ''}. Pack the files themselves (tar -h). "
                "To do without them, choose the other members with masks, or put "
                ".skip_errors() after a reader that streams."
            )


def safe_name(name: str) -> str:
    """Return ``name`` normalised, and made relative so that it cannot lead out of a folder."""
    if os.sep != "/":
        name = name.replace(os.sep, "/").replace(":", "_")
    padded = f"/{name}/"
    if "/." not in padded and "//" not in padded:
        return name
    parts: list[str] = []
    for part in name.split("/"):
        if part == "..":
            del parts[-1:]
        elif part not in ("", "."):
            parts.append(part)
    return "/".join(parts) or "_"


def link_target(name: str, target: str) -> str | None:
    """Return the name that the symbolic link ``name`` leads to, or None if that is outside the archive."""
    import posixpath

    joined = posixpath.normpath(posixpath.join(posixpath.dirname(safe_name(name)), target))
    return None if joined.partition("/")[0] in ("", "..") else joined


def follow_links(entry: T | None, is_link: Callable[[T], object], step: Callable[[T], T | None]) -> T | None:
    """Return the file that ``entry`` is or leads to, or None if a link dangles or goes in a circle."""
    for _ in range(_MOST_HOPS):
        if entry is None or not is_link(entry):
            return entry
        entry = step(entry)
    return None
