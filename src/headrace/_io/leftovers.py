"""The one rule for what tools leave behind in folders, buckets and archives, and which is no data.

A ``_delta_log`` is not among them. The files beside it include deleted rows, so it must not pass unseen.
"""

from __future__ import annotations

import os
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property

# Regular expressions for a whole name. They decide how members are numbered, so checkpoints rest on them.
_FOLDERS = (
    *(r"_temporary", r"_spark_metadata", r"\.(?:hive|spark)-staging[^/]*"),
    *(r"__MACOSX", r"\.AppleDouble", r"\.Spotlight-V100", r"\.fseventsd", r"\.TemporaryItems"),
    *(r"\.Trash(?:es|-\d+)?", r"\$R(?i:ecycle\.bin)", r"System Volume Information", r"@eaDir"),
    *(r"\.ipynb_checkpoints", r"__pycache__", r"\.git", r"\.hg", r"\.svn", r"\.dvc"),
    r"\.cache/huggingface/download",
)
_FILES = (
    *(r"_SUCCESS(?:\.crc)?", r"_metadata", r"_common_metadata", r"_(?:started_|committed_(?:vacuum)?)\d+"),
    *(r"\.(?:[^/]*\.)?crc", r"\.DS_Store", r"\._[^/]*", r"Icon\r", r"\.git(?:keep|ignore|attributes)"),
    *(r"Thumbs\.db", r"thumbs\.db", r"ehthumbs\.db", r"Desktop\.ini", r"desktop\.ini"),
    *(
        r"~\$[^/]*\.(?i:do[ct]|xl|p[op]|csv|rtf|od|vs)\w*",
        r"\.~lock\.[^/]*",
        r"\.[^/]+\.sw[op]",
        r"\.nfs[\da-f]{16,}",
    ),
)
_ENDINGS = ("_$folder$", ":Zone.Identifier", "._COPYING_", ".headrace-part", ".headrace-part.json")
# Each of those names has one of these, or begins with a dot. They are far quicker to look for.
_SIGNS = (
    "/_",
    "$",
    ":",
    "@",
    "\r",
    "humbs.db",
    "esktop.ini",
    "System Volume",
    "._COPYING_",
    ".headrace-part",
)


@cache
def _expression() -> re.Pattern[str]:
    """Return an expression for joined paths, with a group for each kind of folder or file."""
    kinds = [*(f"{name}(?=/)" for name in _FOLDERS), *(f"{name}(?=/\0)" for name in _FILES)]
    initials = re.escape("".join({kind.lstrip("\\")[0] for kind in kinds}))
    return re.compile(f"/(?=[{initials}])(?:({')|('.join(kinds)}))")


@cache
def _sign_search() -> Callable[[str], object]:
    return re.compile("|".join([*map(re.escape, _SIGNS), r"/\.(?!/)"])).search


def _joined(paths: Iterable[str]) -> str:
    """Put a slash on each side of every part, and a NUL after every path."""
    joined = "/" + "/\0/".join(paths) + "/\0"
    return joined if os.sep == "/" else joined.replace(os.sep, "/")


def _has_signs(paths: Iterable[str]) -> bool:
    """Return False if it is clear at a glance that none of the paths is a leftover."""
    joined = _joined(paths)
    return any(map(joined.__contains__, _SIGNS)) or ("/." in joined and "/." in joined.replace("/./", "/"))


def _kinds(paths: Iterable[str]) -> set[object]:
    joined = _joined(paths)
    by_ending = (ending for ending in _ENDINGS if ending + "/\0" in joined)
    return {*(found.lastindex for found in _expression().finditer(joined)), *by_ending}


def any_leftover(paths: Sequence[str]) -> bool:
    """Say whether any of the paths is a leftover, or is in a folder that is. It is quick for many at once."""
    return _has_signs(paths) and bool(_kinds(paths))


class Leftovers:
    """The paths that are no data. A kind that one of the user's ``patterns`` spells out is asked for, and so is.

    >>> ["out/_SUCCESS" in Leftovers([pattern]) for pattern in ("out/*", "*/_SUCCESS")]
    [True, False]
    """

    def __init__(self, patterns: Iterable[str] = ()) -> None:
        self._patterns = [each for pattern in patterns for each in (pattern, pattern.replace("*", "/"))]

    @cached_property
    def _wanted(self) -> set[object]:
        return _kinds(self._patterns)

    def __contains__(self, path: str) -> bool:
        # For one path, a search is quicker than _has_signs.
        has_signs = os.sep != "/" or _sign_search()(f"/{path}") is not None
        return has_signs and not _kinds([path]) <= self._wanted

    def among(self, paths: Sequence[str]) -> set[str]:
        """Return the leftovers of a listing. There, DVC's pointer to what has been pulled is one too."""
        found = set(filter(self.__contains__, paths)) if any_leftover(paths) else set()
        if (pointers := [path for path in paths if path[-4:] == ".dvc"]) and not any(
            pattern.endswith(".dvc") for pattern in self._patterns
        ):
            inside = sorted(path + os.sep for path in paths)
            for pointer in pointers:
                at = bisect_left(inside, target := pointer[:-4] + os.sep)
                if at < len(inside) and inside[at].startswith(target):
                    found.add(pointer)
        return found
