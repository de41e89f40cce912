"""``hr.files``: paths, folders, globs and URLs as ``(name, stream)`` pairs."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeAlias

from headrace._core.cursor import Cursor, Run
from headrace._core.errors import ArgumentError, NotFoundError
from headrace._core.pipe import IterDataPipe
from headrace._core.traits import Traits
from headrace._io.archives.split import Joined, Split, join_parts, runs_of
from headrace._io.leftovers import Leftovers
from headrace._io.patterns import Pattern, expand_braces, in_store, is_url, local_files
from headrace._io.remote.headers import with_headers
from headrace._io.remote.network import Network, is_http
from headrace._io.streams.local import FileSource, open_local
from headrace._io.streams.source import Source
from headrace._io.streams.stream import Stream
from headrace._io.url_names import public_name
from headrace._pipes.peeking import Known, KnownFile, Level, Refused, short_names
from headrace._pipes.readers.reading import PathLike, Reading
from headrace._pipes.sources.file_lister import (
    REMOVED,
    Listing,
    in_fixed_order,
    listing,
    loaders_listing,
    read_listings,
    size_of,
    stamp_of,
    stored_listing,
)

if TYPE_CHECKING:
    from headrace._cache.copies.copies import Copies
    from headrace._cache.freshness import Freshness
    from headrace._io.remote.objects import Version
    from headrace._io.remote.stores.buckets import Buckets

Found: TypeAlias = "list[tuple[str, Version | Split | None]]"


def files(
    *patterns: PathLike | Iterable[PathLike],
    storage_options: Mapping[str, Any] | None = None,
    headers: Mapping[str, str] | None = None,
    cache: bool = False,
    cache_limit: int | str | None = None,
) -> IterDataPipe[tuple[str, Stream]]:
    """Return a pipe of ``(name, stream)`` for paths, folders, globs, brace ranges and URLs.

    A URL is http(s), ``s3://``, ``gs://``, ``hf://`` or any other that fsspec knows. The patterns keep
    their order, and the matches of each are sorted. A folder stands for all the files below it, hidden
    ones apart. What tools leave behind, such as ``_SUCCESS``, is left out unless the pattern spells it out.
    A name lacks its URL's password and signature. A stream opens on its first read. No match is an error.
    A store is listed once for the life of the pipe, and a folder once for the life of a ``Loader``.
    A set of patterns is sorted. The parts of a split archive, such as ``a.tar.gz.aa``, come as one file.

    Args:
        storage_options: Keywords for the file system of an fsspec URL, such as ``{"anon": True}``.
        headers: For each request to the http(s) URLs, such as ``{"Authorization": "Bearer ..."}``.
        cache: Keep a copy of each remote file while it is streamed, and read that in later passes, also in
            other processes. A new pipe checks once that it is still current, if the host can be reached.
        cache_limit: The most that all such copies may take, in bytes or as in ``"50GB"``. The least
            recently used go first.

    >>> _ = Path("part-0.txt").write_text("a"), Path("part-1.txt").write_text("b")
    >>> [(name, stream.read()) for name, stream in files("part-{0..1}.txt")]
    [('part-0.txt', b'a'), ('part-1.txt', b'b')]
    """
    groups = ([each] if isinstance(each, (str, os.PathLike)) else in_fixed_order(each) for each in patterns)
    return Files(
        [os.fspath(pattern) for group in groups for pattern in group],
        cache,
        cache_limit,
        storage_options,
        headers,
    )


class Files(IterDataPipe[tuple[str, Stream]]):
    """What ``files`` returns."""

    _traits = Traits(does="gives files", makes=("chunks",), indexable=True, name="files")
    _copies: Copies | None = None
    _buckets: Buckets | None = None
    _freshness: Freshness | None = None

    def __init__(
        self,
        patterns: list[str],
        cache: bool = False,
        cache_limit: int | str | None = None,
        storage_options: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        if not patterns:
            raise ArgumentError("files() needs at least one path, pattern or URL, but got none.")
        self.patterns = patterns
        network = Network.from_environment()
        self._network = with_headers(network, headers, patterns)
        self._buckets = buckets_for(patterns, storage_options, network)
        if isinstance(cache, (str, os.PathLike)):
            raise ArgumentError(
                f"cache= is True or False. For copies in {cache}, pass True, and set HEADRACE_HOME to that folder."
            )
        if cache:
            from headrace._cache.copies.copies import Copies
            from headrace._cache.freshness import Freshness

            self._copies = Copies.from_environment(cache_limit)
            self._freshness = Freshness.of_new_pipe(self._network)
        elif cache_limit is not None:
            raise ArgumentError("cache_limit limits the copies that cache=True keeps. Pass both.")

    def _run(self, cursor: Cursor) -> Iterator[tuple[str, Stream]]:
        found, title = loaders_listing(cursor), f"The list of files for {self.patterns[0]}"
        if self._buckets is not None:
            try:
                found = found or self._listing().of(cursor.run)
            except Exception as error:
                cursor.annotate(error)
                raise
            for number in stored_listing(cursor, self.patterns[0], range(len(found.names)), found.stamp):
                cursor.where = lambda name=found.names[number]: name  # type: ignore[misc]
                yield self._item(found, number)
        elif found is not None:
            locate = lambda position, numbers, index: found.names[numbers[index]]  # noqa: E731
            blocks: Any = iter([(None, list(range(len(found.names))))])
            for number in read_listings(
                cursor, [None], lambda *_: Reading(title, blocks, lambda: found.stamp, locate)
            ):
                yield self._item(found, number)
        else:  # with no loader, sizes are looked up only if a mark is asked for
            splits: dict[str, Any] = {}

            def begin(*_: object) -> Reading[str]:
                data, every = self._found()
                listed = every if cursor.run.keeps_leftovers else data
                splits.update(pair for pair in listed if pair[1])
                names = [name for name, _ in listed]
                return listing(title, names, lambda name: _fingerprint(name, splits.get(name)))

            for name in read_listings(cursor, [None], begin):
                yield public_name(name), Stream(self._source(name, splits.get(name)))

    def _listing(self, root: str = "") -> Listing:
        data, every = self._found()
        return _listing_of(data)._replace(
            with_leftovers=_listing_of(every) if len(every) > len(data) else None
        )

    def _item(self, found: Listing, number: int) -> tuple[str, Stream]:
        name, version = found.names[number], found.versions[number]
        if name.startswith(REMOVED):
            return name, Stream(FileSource(os.devnull))
        is_regular = version is None and found.sizes[number]  # pipes and devices have no size
        return public_name(name), Stream(FileSource(name) if is_regular else self._source(name, version))

    def _by_number(self, run: Run) -> tuple[int, Callable[[int], tuple[str, Stream]], Callable[[], object]]:
        """Return how many files there are, a function that makes the n-th item, and one that stamps the list."""
        found = (run.listings.get(id(self), {}).get("") or self._listing()).of(run)
        return len(found.names), partial(self._item, found), lambda: found.stamp

    def _among_ranks(self, claim: Callable[[str, str], str]) -> None:
        if self._buckets is not None:
            self._buckets.agree(claim)

    def _before_workers(self) -> None:
        if self._buckets is not None:
            self._found()

    def _found(self) -> tuple[Found, Found]:
        """Return the files that are data, and all the files."""
        keep, stored = self._copies and self._copies.listing, list(filter(in_store, self.patterns))
        listed = iter(self._buckets.files(stored, keep or None) if self._buckets else ())
        data: Found = []
        every: Found = []
        for each in self.patterns:
            found: Found = [*next(listed)] if in_store(each) else [(name, None) for name in _unlisted(each)]
            left_out = leftovers_of(each, [name for name, _ in found])
            data += (file for file in found if file[0] not in left_out) if left_out else found
            every += found
        joined = join_parts(data, self._source)
        return joined, join_parts(every, self._source) if len(every) > len(data) else joined

    def _names(self) -> list[str]:
        return [name for name, _ in self._found()[0]]

    def _all_remote(self) -> bool:
        return all(map(is_url, self.patterns))

    def _source(self, name: str, version: Version | Split | None) -> Source:
        if isinstance(version, Split):
            return Joined(name, [self._source(*part) for part in version.parts], version.missing)
        if self._buckets is not None and version is not None:
            remote = self._buckets.opener(name, version)
            from headrace._io.remote.source import RemoteSource
            from headrace._io.remote.stores.table import scheme_of

            # The listing tells a new version, which must not be served from the copy of an old one.
            key, former = (
                f"{address(name)} {version.size} {version.tag or version.revision}"
                for address in (self._buckets.address, self._buckets.former_address)
            )
            is_exact = version.tag and version.size is not None and scheme_of(name).lists_versions
            if self._copies is None:
                if isinstance(source := remote(), RemoteSource):
                    source.listed_as, source.tags_content = key, bool(is_exact)
                return source
            source = self._copies.source(
                key, remote, former if version.tag else None, version.stamp() if is_exact else None
            )
            source.name = name
            return source
        if not is_http(name):
            # Pipes and devices cannot be read by offset, and a missing file should fail here.
            return FileSource(name) if os.path.isfile(name) else open_local(name)
        remote = partial(http_source, name, self._network)
        if self._copies is None:
            return remote()
        return self._copies.checked(name, remote, self._network, self._since())

    def _since(self) -> Freshness:
        from headrace._cache.freshness import Freshness

        return self._freshness or Freshness(0)  # a stored pipe that has none goes on with its first copies

    def _peek(self, known: Known) -> list[KnownFile]:
        vars(self)["_names"] = cache(partial(_names_offline, self.patterns))  # for len() too
        if self._copies is None:
            return [
                KnownFile(name, (public_name(name), Stream(http_source(name, self._network))))
                if is_http(name)
                else KnownFile.at(name)
                for name in self._names()
            ]
        known.caches[id(self)] = Level()
        urls = list(filter(is_url, self._names()))
        if all(map(is_http, urls)):  # the copy of an object in a bucket is kept under its version
            known.caches[id(self)] = Level.of(
                [self._copies.has(url, self._network, self._since()) for url in urls]
            )
        return list(map(KnownFile.at, self._names()))

    def _arguments(self) -> list[str]:
        return short_names(self.patterns)

    def __len__(self) -> int:
        return len(self._names())


def _names_offline(patterns: list[str]) -> list[str]:
    """Return the names without using the network. Raise ``Refused`` for a bucket's folder or glob."""
    names: list[str] = []
    for pattern in patterns:
        found = _unlisted(pattern)
        if in_store(pattern) and (len(found) == 1 or {*"*?["} & {*pattern}):
            raise Refused
        left_out = leftovers_of(pattern, found)
        names += (name for name in found if name not in left_out)
    if runs_of(names):  # only their content tells whether these are parts of one file
        raise Refused
    return names


def _unlisted(pattern: str) -> list[str]:
    return expand_braces(pattern) if is_url(pattern) else local_files(pattern)


def leftovers_of(pattern: str, names: list[str]) -> set[str]:
    """Return those of a pattern's matches that are no data. It is an error if all are."""
    if is_http(pattern) or names == [pattern]:
        return set()
    left_out = Leftovers([pattern]).among(names)
    if left_out and "{" in pattern:
        left_out = Leftovers([pattern, *expand_braces(pattern)]).among(names)
    if left_out.issuperset(names):
        raise NotFoundError(
            f"No file matches {pattern} but what tools leave behind, such as {names[0]}. "
            "Check that the data was written. To read such a file, name it."
        )
    return left_out


def _listing_of(found: Found) -> Listing:
    fingerprints = [_fingerprint(name, at) for name, at in found]
    sizes = [each[1] if isinstance(each, tuple) else None for each in fingerprints]
    return Listing([name for name, _ in found], sizes, stamp_of(fingerprints), [at for _, at in found])


def buckets_for(urls: Iterable[str], options: Mapping[str, Any] | None, network: Network) -> Buckets | None:
    """Return the clients for those of ``urls`` that are in stores, or None. A missing extra raises here."""
    if stored := list(filter(in_store, urls)):
        from headrace._io.remote.stores.buckets import Buckets

        return Buckets(stored, options, network)
    if options:
        raise ArgumentError(
            "storage_options are for URLs such as s3://, but none is given. For http(s), pass headers=, "
            "or put the login in ~/.netrc."
        )
    return None


def http_source(url: str, network: Network) -> Source:
    from headrace._io.remote.http.hub import web_file
    from headrace._io.remote.source import RemoteSource

    return RemoteSource(web_file(url, network))


def _fingerprint(name: str, version: Version | Split | None) -> object:
    if version:
        return Pattern.of(name).name if is_url(name) else os.path.basename(name), version.size
    if is_url(name):
        return name.partition("?")[0].rpartition("/")[2]
    return os.path.basename(name), size_of(name)
