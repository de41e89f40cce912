"""Cached steps: download, unpack and cached_map. Each can name a file without making it.

A step hands the next one a *promise* for each file, and the file is made only if the next step's own
result is missing. So a warm last level needs no earlier level.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from time import time_ns
from typing import TYPE_CHECKING, Any, NamedTuple

from headrace._core.cursor import Cursor
from headrace._core.pipe import IterDataPipe
from headrace._core.settings import Limits
from headrace._core.traits import Traits, is_users
from headrace._io.archives.split import Joined
from headrace._io.streams.local import FileSource
from headrace._io.streams.source import Source
from headrace._io.streams.stream import Stream, rest_of
from headrace._pipes.peeking import Known, KnownFile, Level, Refused, refuse, run_alone
from headrace._pipes.readers.reading import named_stream

if TYPE_CHECKING:
    from headrace._cache.derived.streamed import Digested, Streamed
    from headrace._cache.freshness import Freshness


class Promise(NamedTuple):
    """A file that may not exist yet.

    Attributes:
        name: The file's base name. A step that follows takes its suffix, and names its result after it.
        identity: Stands for the content, in the next step's key: equal in every process and wherever the
            cache is. It is ``_cache.layout.identity(kind, key, name)``, even for a file kept elsewhere.
        make: Returns the path of the whole, verified file, making it if need be. It holds no lock once
            it has returned. It may be called late, more than once, or never.
    """

    name: str
    identity: str
    make: Callable[[], str]


class CachedStep(IterDataPipe[str]):
    """A pipe of the paths of cached files. A subclass defines ``_promises`` in place of ``_run``.

    A download's key is ``layout.make_key`` of its digest, which is worked out if none is given, and its file is
    in the folder ``layout.place(home, "downloads", key)``. Read ``home`` when the pipe is built.

    >>> class Greeting(CachedStep):
    ...     def _promises(self, cursor):
    ...         for name in cursor.replaying(["a.txt"]):
    ...             yield Promise(name, f"greetings/{name}", lambda name=name: self._write(name))
    ...     def _write(self, name):
    ...         Path(name).write_text("hello")
    ...         return name
    >>> list(Greeting())
    ['a.txt']
    """

    _traits = Traits(does="stores")
    _freshness: Freshness | None = None

    def _promises(self, cursor: Cursor) -> Iterator[Promise]:
        """Yield a promise for each file, with the same marks whether it is cached or not.

        ``make`` looks for a hit (``records.is_intact``) without writing anything. On a miss it takes a
        ``locks.Lock``, looks again, writes an ``atomic.AtomicFile`` and calls ``records.remember``.
        Whoever calls ``make`` hands its errors to ``cursor.failed``.
        """
        raise NotImplementedError

    def _run(self, cursor: Cursor) -> Iterator[str]:
        return _paths(cursor, self._promises(cursor))


def _paths(cursor: Cursor, promises: Iterator[Promise]) -> Iterator[str]:
    for promise in promises:
        try:
            yield promise.make()
        except Exception as error:
            cursor.failed(error)


class _Promises(IterDataPipe[Promise]):
    """Stands in for a cached step during a run, and gives its promises in place of its paths."""

    _traits = Traits()

    def __init__(self, step: CachedStep) -> None:
        self.step = step

    def _start(self, cursor: Cursor) -> Iterator[Promise]:
        cursor.pipe = self.step
        return self.step._promises(cursor)


def promised(source: Iterable[Any]) -> Iterable[Any]:
    """Return what a cached step should open in place of ``source``: its promises, if it has them."""
    return _Promises(source) if isinstance(source, CachedStep) and not is_users(source) else source


class Input(NamedTuple):
    """A file that a cached step may have to read.

    Attributes:
        name: Its base name, fit for a file.
        identity: Plain data that changes with its content.
    """

    name: str
    identity: object
    fetch: Callable[[], Source]


def freshness_of_now() -> Freshness:
    """Return what a step that takes streams keeps as ``_freshness``, by which it checks each URL once."""
    from headrace._cache.freshness import Freshness

    return Freshness(time_ns())


def input_of(item: Any, step: object, home: str, limits: Limits, *, may_ask: bool = True) -> Input:
    """Return the ``Input`` for a promise, a path or a ``(name, stream)`` pair."""
    from headrace._cache.layout import identity_of
    from headrace._io.remote.network import is_http
    from headrace._io.url_names import name_in, safe_name

    if isinstance(item, Promise):
        return Input(item.name, item.identity, lambda: FileSource(item.make()))
    name, stream = named_stream(item, step)
    source = rest_of(stream)
    if isinstance(source, FileSource):
        identity = identity_of(home, source.path) or _of_local_file(source)
        return Input(os.path.basename(source.path), identity, lambda: source)
    name = (name_in if is_http(name) else safe_name)(name) or "file"
    if isinstance(source, Joined):
        parts = [
            input_of((part.name, Stream(part)), step, home, limits, may_ask=may_ask) for part in source.parts
        ]
        return Input(
            name,
            ["parts", *(part.identity for part in parts)],
            lambda: Joined(source.name, [part.fetch() for part in parts], source.missing),
        )
    if (streamed := _streamed(source, getattr(step, "_freshness", None), home, limits)) is not None:
        return Input(name, streamed.identity(may_ask=may_ask), streamed.fetch)
    digest, copy = _known_or_hashed(source, limits)
    return Input(name, ["sha256", digest], lambda: copy)


def peek_into_cache(step: Any, known: Known) -> list[KnownFile] | None:
    """Tell ``explain`` which results of ``unpack`` or ``cached_map`` are in the cache."""
    known.caches[id(step)] = Level()
    results: list[list[Promise]] = []
    for _, item in known.given_to(step):
        if item is None or (isinstance(item, str) and not os.path.isfile(item)):
            raise Refused
        name, identity, _ = input_of(item, step, step._home, step._limits, may_ask=False)
        results.append([])
        with suppress(Refused):
            results[-1] = run_alone(step, [Promise(name, identity, refuse)], "_promises")  # type: ignore[arg-type]
    paths: dict[Promise, str] = {}
    for promise in (promise for made in results for promise in made):
        with suppress(Refused):
            paths[promise] = promise.make()
    known.caches[id(step)] = Level.of([made and all(map(paths.get, made)) for made in results])
    if not all(results):
        return None
    return [KnownFile(paths.get(each, each.name), each) for made in results for each in made]


def _of_local_file(source: FileSource) -> object:
    # The stamp has the size, and samples the content, since a quick rewrite may keep the mtime.
    return ["file", os.path.realpath(source.path), os.stat(source.path).st_mtime_ns, source.stamp()]


def _streamed(
    source: Source, freshness: Freshness | None, home: str, limits: Limits
) -> Streamed | Digested | None:
    """Return what keeps a step to one edition of a remote file that has no copy."""
    if source.random_access or source.parent is not None:
        return None
    from headrace._io.remote.source import RemoteSource

    if not isinstance(source, RemoteSource):
        return None
    from headrace._cache.derived.streamed import Digested, Streamed, history_of

    hashed = partial(_hashed, limits=limits)
    if source.plain_url:
        return Streamed(source, home, freshness, hashed)
    history = history_of(source, home, freshness, "digests")
    return Digested(source, history, hashed) if history else None


def _known_or_hashed(source: Source, limits: Limits) -> tuple[str, Source]:
    from headrace._cache.copies.copy_source import CopySource

    if not isinstance(source, CopySource):
        return _hashed(source, limits)
    if digest := source.known_sha256():
        return digest, source
    digest, copy = _hashed(source, limits)
    source.keep_sha256(digest)
    return digest, copy


def _hashed(source: Source, limits: Limits) -> tuple[str, Source]:
    """Read the source, and return its digest and something that is cheap to read again."""
    from headrace._io.streams.hashing import hashed, new_hash
    from headrace._io.streams.spool import spool

    digest = new_hash("sha256")
    blocks, copy = hashed(source.blocks(), digest), source
    if source.random_access:
        for _ in blocks:
            pass
    else:
        copy = spool(source.name, blocks, limits)
    return digest.hexdigest(), copy
