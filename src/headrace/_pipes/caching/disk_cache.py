"""``on_disk_cache`` and ``end_caching``: the steps between them run only for what is not on disk yet."""

from __future__ import annotations

import os
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any

from headrace._core.cursor import Cursor
from headrace._core.errors import ArgumentError, NoLengthError, UsageError
from headrace._core.graph import Graph, Node
from headrace._core.marks import Mark
from headrace._core.pipe import IterDataPipe
from headrace._core.settings import cache_home
from headrace._core.traits import Traits, is_users
from headrace._io.streams.source import BLOCK
from headrace._io.url_names import public_name
from headrace._pipes.peeking import Known, KnownFile, Level
from headrace._pipes.readers.check_hash import check_hash_type
from headrace._pipes.readers.reading import Reading, read_each
from headrace._pipes.sinks.destinations import Destinations
from headrace._pipes.sinks.saving import IncomingFiles, destination, path_for, write_mode
from headrace._pipes.sources.file_lister import listing
from headrace._pipes.splitting.sharding import ShardingFilter

if TYPE_CHECKING:
    from headrace._cache.derived.user_entry import Rules, UserEntry

_LOCKS_HELD = 32  # each takes a descriptor; processes with the same inputs all wait at the first


class OnDiskCacheHolder(IterDataPipe[Any]):
    """Begins a cached section, which ``end_caching`` ends. An item's key is the path ``filepath_fn(item)``.

    The steps of the section run only for items that are not cached, and must give ``(name, data)`` pairs. An
    item is cached if the files that it gave before are whole, or else if its key is a file that has the digest
    ``hash_dict[key]``, by ``hash_type`` "sha256" or "md5", and passes ``extra_check_fn(key)``. With neither,
    files that other steps or other code made are made again. A folder is never a hit, and two inputs with one
    key are an error.

    A step that looks across inputs, such as ``batch`` or a pipe of your own, makes the section run once over
    all the missing inputs, before the first path comes. Put a ``sharding_filter`` above or below the section.

    >>> section = IterableWrapper(["a"]).on_disk_cache("{}.txt".format).map(lambda name: (name, "text"))
    >>> list(section.end_caching(same_filepath_fn=True))
    ['a.txt']
    """

    _traits = Traits(same_files=True)
    _closed = False

    def __init__(
        self,
        source_datapipe: IterDataPipe[Any],
        filepath_fn: Callable[[Any], Any] | None = None,
        hash_dict: Mapping[Any, str] | None = None,
        hash_type: str = "sha256",
        extra_check_fn: Callable[[str], object] | None = None,
    ) -> None:
        check_hash_type(hash_type)
        self.source_datapipe = source_datapipe
        self.filepath_fn = filepath_fn
        self.hash_dict = hash_dict
        self.hash_type = hash_type
        self.extra_check_fn = extra_check_fn
        self._home = cache_home()

    def _run(self, cursor: Cursor) -> Iterator[Any]:
        if self not in cursor.run.shared:
            raise UsageError(
                "Please call `end_caching()` before iteration, and iterate the pipe that it returns: "
                "the steps after on_disk_cache() run only for it."
            )
        return cursor.replaying(cursor.run.shared[self]())

    def _rules(self, timeout: float | None, section: str | None) -> Rules:
        from headrace._cache.derived.user_entry import Rules

        given = self.hash_dict
        digests = None if given is None else {os.path.abspath(path): given[path] for path in given}
        return Rules(self._home, digests, self.hash_type, self.extra_check_fn, timeout, section)


class EndOnDiskCacheHolder(IterDataPipe[str]):
    """Ends a cached section: writes its ``(name, data)`` items, and yields their paths, in the inputs' order.

    A file goes to ``filepath_fn(name)``; with ``same_filepath_fn``, where ``on_disk_cache``'s function says; or
    else to ``name``. It is written as by ``save_to_disk``, whatever ``mode`` and ``skip_read`` say. One process
    makes a file, and the others wait for up to ``timeout`` seconds, or without limit if it is None.

    >>> section = IterableWrapper(["pair"]).on_disk_cache().flatmap(lambda _: [("a", b"1"), ("b", b"2")])
    >>> list(section.end_caching(filepath_fn="out/{}.txt".format))
    ['out/a.txt', 'out/b.txt']
    """

    _traits = Traits(does="stores")
    _section: str | None = None

    def __init__(
        self,
        datapipe: IterDataPipe[Any],
        mode: str = "wb",
        filepath_fn: Callable[[Any], Any] | None = None,
        *,
        same_filepath_fn: bool = False,
        skip_read: bool = False,
        timeout: float | None = 300,
    ) -> None:
        if filepath_fn is not None and same_filepath_fn:
            raise ArgumentError("`filepath_fn` is mutually exclusive with `same_filepath_fn`. Give only one.")
        self.datapipe = datapipe
        self.mode = write_mode(mode)
        self.filepath_fn = filepath_fn
        self.same_filepath_fn = same_filepath_fn
        self.skip_read = skip_read
        self.timeout = timeout
        holder = nearest_holder(datapipe)
        if holder._closed:
            raise _closed_already()
        holder._closed = True
        if holder.hash_dict is None and holder.extra_check_fn is None:  # else they say what a hit is
            self._section = _digest_of_section(holder, datapipe)

    def _run(self, cursor: Cursor) -> Iterator[str]:
        holder = nearest_holder(self.datapipe)
        filepath_fn = holder.filepath_fn if self.same_filepath_fn else self.filepath_fn
        section = Section(holder, self.datapipe, filepath_fn, holder._rules(self.timeout, self._section))

        names: dict[str, str] = {}  # of the inputs so far, by key

        def keyed(item: Any) -> tuple[str, Any]:
            name = public_name(item) if isinstance(item, str) else item  # as the readers of URLs give it
            key = path_for(name, holder.filepath_fn)
            if isinstance(name, (str, os.PathLike)):
                first = names.setdefault(os.path.abspath(key), os.fspath(name))
                if os.path.abspath(first) != os.path.abspath(name):
                    raise ArgumentError(
                        f"Both {first} and {name} would be cached as {key}, and the first would stand for both. "
                        "Have the filepath_fn of on_disk_cache give each a path of its own."
                    )
            return key, item

        def one_input(item: Any, position: Mark) -> Reading[str]:
            key, _ = pair = keyed(item)
            return listing(key, section.paths(cursor, [pair]), os.path.basename)

        if section.is_itemwise:
            return read_each(cursor, holder.source_datapipe, one_input)

        def all_inputs(_: None, position: Mark) -> Reading[str]:
            paths = section.paths(cursor, [keyed(item) for item in source.start()])
            return listing("The list of cached files", paths, os.path.basename)

        source = cursor.child(holder.source_datapipe)
        cursor.on_error = None  # skipping the section would lose every input, not one
        return read_each(cursor, [None], all_inputs)

    def _peek(self, known: Known) -> list[KnownFile] | None:
        from headrace._cache.derived.user_entry import Rules, UserEntry

        known.caches[id(self)] = Level()
        holder = nearest_holder(self.datapipe)
        # Checking would read the files.
        unchecked = Rules(holder._home, None, holder.hash_type, None, None, self._section, adopts=False)
        keys = [path_for(public_name(file.name), holder.filepath_fn) for file in known.given_to(holder)]
        results = [UserEntry(key, unchecked).paths for key in keys]
        known.caches[id(self)] = Level.of(results)
        return [KnownFile.at(path) for paths in results for path in paths or ()] if all(results) else None

    def __len__(self) -> int:
        raise NoLengthError(f"{type(self).__name__} doesn't have valid length: an input may give many files.")


def nearest_holder(pipe: object) -> OnDiskCacheHolder:
    waiting, seen, ended = deque([pipe] if isinstance(pipe, Node) else []), set(), False
    while waiting:
        node = waiting.popleft()
        if isinstance(node, OnDiskCacheHolder):
            return node
        if isinstance(node, EndOnDiskCacheHolder):
            ended = True
        elif id(node) not in seen:
            seen.add(id(node))
            waiting.extend(node._inputs())
    if ended:
        raise _closed_already()
    raise UsageError("Expected `OnDiskCacheHolder` upstream of `end_caching`. Call on_disk_cache() first.")


def _digest_of_section(holder: Node, last: Node) -> str:
    """Return a digest of the section's steps, their settings and functions, and of the sections above it."""
    from headrace._cache.derived.code_digests import code_digest

    graph = Graph(last)
    inside, above = graph.below([id(holder)]), set()
    parts: list[object] = []
    for step in graph.nodes():
        if id(step) in inside:
            functions = {
                name: fn for name, fn in vars(step).items() if callable(fn) and not isinstance(fn, Node)
            }
            parts.append(type(step) if is_users(step) else type(step).__name__)
            for name, value in sorted((step._settings() | functions).items()):
                if value is not None:
                    parts += name, tuple(value) if type(value) is list else value
        elif isinstance(step, EndOnDiskCacheHolder) and step._section:
            above.add(step._section)
    return code_digest(*parts, *sorted(above))


def filter_in_a_section() -> UsageError:
    return UsageError(
        "A sharding_filter between on_disk_cache() and end_caching() would divide only the inputs that are "
        "missing, so workers would repeat and lose files. Move it above on_disk_cache() or below end_caching()."
    )


def _closed_already() -> UsageError:
    return UsageError(
        "`end_caching` can only be invoked once per `OnDiskCacheHolder`, and the nearest one is already "
        "closed. Call on_disk_cache() again to begin another section."
    )


class Section:
    """The steps from ``holder`` down to ``last``.

    Attributes:
        is_itemwise: Every step treats inputs independently, so the section may run on one at a time.
    """

    def __init__(
        self, holder: Node, last: Any, filepath_fn: Callable[[Any], Any] | None, rules: Rules
    ) -> None:
        self._holder, self._last, self._filepath_fn, self._rules = holder, last, filepath_fn, rules
        self._given: dict[str, str] = {}  # each file of this pass, and the first key that gave it
        chain, node = [], last
        while node is not holder and len(inputs := node._inputs()) == 1:
            chain.append(node)
            node = inputs[0]
        if any(isinstance(step, ShardingFilter) and step.num_of_instances > 1 for step in chain):
            raise filter_in_a_section()
        self.is_itemwise = node is holder and all(map(_is_independent, chain))
        # Most user pipes are downloaders, whose finished files are worth keeping when a later one fails.
        # After a step that counts or pairs items, a rerun on the rest would give them other content.
        self._keeps_progress = node is holder and all(_is_independent(s) or is_users(s) for s in chain)

    def paths(self, cursor: Cursor, inputs: list[tuple[str, Any]]) -> list[str]:
        """Return the files for ``(key, item)`` pairs, in their order. No lock is held afterwards."""
        from headrace._cache.derived.user_entry import UserEntry

        entries: dict[str, tuple[UserEntry, Any]] = {}
        for key, item in inputs:
            if (place := os.path.abspath(key)) not in entries:
                entries[place] = UserEntry(key, self._rules), item
        with ExitStack() as claims:
            # Sorted, so that two processes never wait for each other.
            for number, place in enumerate(sorted(p for p in entries if entries[p][0].paths is None)):
                entry = claims.enter_context(entries[place][0])
                if number >= _LOCKS_HELD:
                    entry.lock.drop_descriptor()
            self._note_files(entries)
            if missing := {place: pair for place, pair in entries.items() if pair[0].paths is None}:
                self._fill(cursor, missing)
                self._note_files(missing)
        paths = []
        owners: dict[str, UserEntry] = {}  # a step that reads ahead may credit a file to two inputs
        for key, _ in inputs:
            entry = entries[os.path.abspath(key)][0]
            paths += [path for path in entry.paths or () if owners.setdefault(path, entry) is entry]
        return paths

    def _note_files(self, entries: dict[str, tuple[UserEntry, Any]]) -> None:
        for entry, _ in entries.values():
            for path in entry.paths or ():
                self._given.setdefault(os.path.abspath(path), entry.key)

    def _fill(self, cursor: Cursor, missing: dict[str, tuple[UserEntry, Any]]) -> None:
        pulled = next(iter(missing.values()))[0]

        def feed() -> Iterator[Any]:
            nonlocal pulled
            for entry, item in missing.values():
                pulled = entry
                yield item

        section = cursor.child(self._last)
        section.on_error = None  # with a part skipped, the result would be cached as whole
        # Managed, so that a thread which a user's pipe starts finds this run too.
        section.run = copy(cursor.run)
        section.run.managed, section.run.shared = True, {**cursor.run.shared, self._holder: feed}
        files = IncomingFiles(section.start())
        previous: UserEntry | None = None
        destinations = Destinations()
        for item in files:
            path = destination(item, self._filepath_fn)
            owner = missing.get(os.path.abspath(path), (pulled,))[0]
            is_finished = previous not in (owner, pulled)
            if self._keeps_progress and previous and is_finished and previous.is_one_to_one():
                previous.commit()
            blocks = files.blocks(*item)
            first = self._given.get(os.path.abspath(path), owner.key)
            if os.path.abspath(first) != os.path.abspath(owner.key) and os.path.isfile(path):
                blocks = _unless_different(blocks, path, first, owner.key)
            destinations.write(owner.write, path, item[0], blocks)
            previous = owner
        for entry, _ in missing.values():
            entry.commit()


def _unless_different(blocks: Iterator[bytes], path: str, first: str, second: str) -> Iterator[bytes]:
    """Yield the blocks, and then raise unless the file at ``path``, which ``first`` gave, has just those."""
    old = new = 0
    for block in blocks:
        new = zlib.crc32(block, new)
        yield block
    with open(path, "rb") as file:
        for block in iter(partial(file.read, BLOCK), b""):
            old = zlib.crc32(block, old)
    if old != new:
        raise ArgumentError(
            f"Both {first} and {second} give a file that would be saved as {path}, and one would be lost. Have "
            "the filepath_fn of end_caching give each a path of its own, or filter one of them out."
        )


def _is_independent(step: Node) -> bool:
    """Say whether the step may run on one input at a time. A seeded map would draw the same for each."""
    return step._traits.itemwise and not step._traits.random
