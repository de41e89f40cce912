"""Globs and folders in a store, found with few requests. They mean what they mean on a local disk."""

from __future__ import annotations

import os
import re
from bisect import bisect_left
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import partial
from glob import escape
from itertools import islice
from typing import TypeAlias

from headrace._core.concurrency.thread_pool import ThreadPool
from headrace._core.errors import NotFoundError
from headrace._io.patterns import Pattern
from headrace._io.remote.errors import DeniedError, FolderError
from headrace._io.remote.network import is_http
from headrace._io.remote.objects import Version
from headrace._io.remote.stores.store import Store

Entry: TypeAlias = tuple[str, Version | None]
Found: TypeAlias = list[tuple[str, Version]]
_FEW_NAMES, _PAGE, _THREADS = 4, 1000, 16


def find(store: Store, patterns: list[Pattern]) -> list[Found]:
    """Return the files of each pattern, sorted, each by what follows the pattern's ``literal`` in its name."""
    groups: dict[str, list[Pattern]] = {}
    for pattern in dict.fromkeys(patterns):
        groups.setdefault(pattern.url(pattern.folder), []).append(pattern)
    pool = ThreadPool(_THREADS if len(patterns) > 1 else 0)
    try:
        listed = [pool.submit(partial(_in_folder, store, *group)) for group in groups.items()]
        found = {pattern: files for job in listed for pattern, files in job.result().items()}
        rest = (pattern for group in groups.values() for pattern in group if pattern not in found)
        asked = {pattern: pool.submit(partial(_by_name, store, pattern)) for pattern in rest}
        for pattern in patterns:
            if not (
                found.get(pattern)
                or (pattern in asked and found.setdefault(pattern, asked[pattern].result()))
            ):
                shown = pattern.url(pattern.literal + pattern.wild)
                raise NotFoundError(f"No file matches {shown}. Check the bucket and the pattern.")
    finally:
        pool.shutdown()
    return [found[pattern] for pattern in patterns]


def _in_folder(store: Store, folder: str, patterns: list[Pattern]) -> dict[Pattern, Found]:
    """Answer from one listing. Return nothing if it is better to ask for each name."""
    plain = all(pattern.start and not pattern.wild for pattern in patterns)
    is_unlisted = is_http(patterns[0].literal) or patterns[0].tail.startswith("?versionId=")
    if is_unlisted or (plain and len(patterns) < _FEW_NAMES):
        return {}
    start = os.path.commonprefix([pattern.start for pattern in patterns])  # noqa: RUF071
    deep = any("/" in each.wild or "**" in each.wild or not (each.start or each.wild) for each in patterns)
    most = _PAGE * len(patterns) // _FEW_NAMES if plain else None
    try:
        entries = sorted(islice(store.entries(folder, start, deep), most), key=_name)
    except DeniedError:  # many buckets may be read, but not listed
        if plain:
            return {}
        raise
    if len(entries) == most:
        return {}
    found = {pattern: list(_matching(pattern, entries)) for pattern in patterns}
    if any(version is None for files in found.values() for _, version in files):
        entries = sorted(store.entries(folder, start, True), key=_name)
        found = {pattern: list(_matching(pattern, entries)) for pattern in patterns}
    return {key: [(name, version) for name, version in files if version] for key, files in found.items()}


def _by_name(store: Store, pattern: Pattern) -> Found:
    if is_http(pattern.literal):  # behind a cache, as in simplecache::https://...
        return [(pattern.wild, Version(None))]
    try:
        return [("", store.version(pattern.url(pattern.literal)))]
    except (NotFoundError, FolderError):
        inside = pattern._replace(literal=pattern.literal + "/")
    files = _in_folder(store, inside.url(inside.folder), [inside]).get(inside, [])
    return [(f"/{name}", version) for name, version in files]


def _name(entry: tuple[str, object]) -> str:
    return entry[0]


def _matching(pattern: Pattern, entries: list[Entry]) -> Iterator[Entry]:
    start, whole = pattern.start, pattern.start + pattern.wild
    # A real name wins, whatever characters it has.
    exact = [version for name, version in _beginning(entries, whole, 2) if name == whole]
    if any(exact):
        yield pattern.wild, next(filter(None, exact))
    elif exact or not pattern.wild or any(_beginning(entries, whole + "/", 1)):
        inside = whole and whole + "/"
        if exact:  # a folder, which a deeper listing must open
            yield pattern.wild, None
        for name, version in _beginning(entries, inside):
            if _matches([], name[len(inside) :].split("/")):
                yield name[len(start) :], version
    else:
        steps = re.sub("/$", "/*", whole).split("/")
        for real in reversed(range(1, len(steps))):
            if any(_beginning(entries, "/".join(steps[:real]) + "/", 1)):  # as does a real folder
                steps[:real] = map(escape, steps[:real])
                break
        for name, version in _beginning(entries, start):
            if _matches(steps, name.split("/")):
                yield name[len(start) :], version


def _beginning(entries: list[Entry], start: str, most: int | None = None) -> Iterator[Entry]:
    for place in range(bisect_left(entries, start, key=_name), len(entries))[:most]:
        if not entries[place][0].startswith(start):
            return
        yield entries[place]


def _matches(steps: list[str], parts: list[str]) -> bool:
    """Say whether a path, or a folder that it is in, matches. No wildcard finds a hidden name."""
    if not steps or not parts:
        return not steps and not any(part.startswith(".") for part in parts)
    hidden = parts[0].startswith(".")
    if steps[0] == "**":
        return _matches(steps[1:], parts) or (not hidden and _matches(steps, parts[1:]))
    allowed = not hidden or steps[0].startswith(".")
    return allowed and fnmatchcase(parts[0], steps[0]) and _matches(steps[1:], parts[1:])
