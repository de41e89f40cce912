"""``hr.download``: URLs to verified local files."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

from headrace._core.cursor import Cursor
from headrace._core.errors import ArgumentError, ArgumentTypeError
from headrace._core.pipe import IterDataPipe
from headrace._core.seeds import derive
from headrace._core.settings import cache_home
from headrace._core.traits import Traits
from headrace._io.patterns import Pattern, expand_braces, in_store, is_url
from headrace._io.remote.headers import with_headers
from headrace._io.remote.network import Network, is_http
from headrace._io.url_names import drive_id, is_drive, safe_name
from headrace._pipes.caching.cached_step import CachedStep, Promise
from headrace._pipes.peeking import Known, KnownFile, Level, refuse, short_names
from headrace._pipes.readers.reading import PathLike
from headrace._pipes.sources.file_lister import Listing, in_fixed_order, stamp_of, stored_listing
from headrace._pipes.sources.files import buckets_for, leftovers_of

if TYPE_CHECKING:
    from headrace._cache.downloads.checked import Checked
    from headrace._cache.downloads.download import Download
    from headrace._io.remote.objects import Version
    from headrace._io.remote.stores.buckets import Buckets

Digests: TypeAlias = str | Mapping[str, str] | None
_HEX_LENGTH = {"sha256": 64, "md5": 32}


def download(
    urls: str | Iterable[str],
    *,
    sha256: Digests = None,
    md5: Digests = None,
    mirrors: str | Iterable[str] = (),
    root: PathLike | None = None,
    storage_options: Mapping[str, Any] | None = None,
    headers: Mapping[str, str] | None = None,
) -> IterDataPipe[str]:
    """Return a pipe of the local paths of one URL or several: verified, resumable and cached.

    Each file is fetched when its turn comes, by one process, and gets its name only once it is whole and verified.
    After a failure, the next run fetches only the rest. Two URLs with one name in one ``root`` are an error.

    Args:
        urls: http(s) URLs, links to Google Drive, or fsspec URLs such as ``s3://``. The last may be brace
            ranges, globs, or folders that end with ``/``.
        sha256: A digest in hex, or ``{url: digest}``. If any is given, every URL needs one.
        md5: The same.
        mirrors: Base URLs that have the same file names, for a host that is dead or has the wrong file.
        root: A folder to keep the files in, as ``root/<name>``. By default they go to the cache.
        storage_options: Keywords for the file system of an fsspec URL, such as ``{"anon": True}``.
        headers: For each request to ``urls`` over http(s), but not to the mirrors.

    A new pipe asks the host once whether a file with no digest has changed, and then fetches it again.
    A file that is in place and has the right digest is not fetched:

    >>> _ = Path("abc.txt").write_text("abc")
    >>> [path] = download("https://example.org/abc.txt", md5="900150983cd24fb0d6963f7d28e17f72", root=".")
    >>> Path(path).read_text()
    'abc'
    """
    if isinstance(urls, Mapping) and sha256 is None and md5 is None and any(map(_is_digest, urls.values())):
        raise ArgumentError(
            "The digests in this dict would not be checked. Write hr.download(list(digests), sha256=digests), or "
            "md5=, with each in bare hex."
        )
    return Downloader(_url_list(urls), sha256, md5, _url_list(mirrors), root, storage_options, headers)


def _is_digest(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"(\w+:)?[\da-fA-F]{32,}", value))


class Downloader(CachedStep):
    """What ``download`` returns."""

    _traits = Traits(does="stores", name="download")
    _unlisted: _Wanted | None = None  # if some of the URLs are globs or folders
    _buckets: Buckets | None = None

    def __init__(
        self,
        urls: list[str],
        sha256: Digests,
        md5: Digests,
        mirrors: list[str],
        root: PathLike | None,
        storage_options: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        from headrace._cache.freshness import Freshness

        if not urls:
            raise ArgumentError("download() needs at least one URL, but got none.")
        self.urls, self.sha256, self.md5, self.mirrors, self.root = urls, sha256, md5, mirrors, root
        wanted = _Wanted(self, storage_options, headers)
        self._freshness = Freshness.of_new_pipe(wanted._network)
        self._buckets = wanted._buckets
        if any(map(_needs_listing, wanted.urls)):
            self._unlisted = wanted
        else:
            self._files = wanted.files

    @cached_property
    def _files(self) -> list[Download]:
        assert self._unlisted is not None
        return self._unlisted.files

    def _promises(self, cursor: Cursor) -> Iterator[Promise]:
        if self._unlisted is None:
            files = cursor.replaying(self._files)
        else:
            files = stored_listing(
                cursor, self.urls[0], self._files, stamp_of(map(_fingerprint, self._files))
            )
        for file in files:
            cursor.where = lambda name=file.name: name  # type: ignore[misc]
            yield Promise(
                file.name, *((file.identity, file.make) if file.digests else self._checked(file).promise())
            )

    def _checked(self, file: Download) -> Checked:
        from headrace._cache.downloads.checked import Checked
        from headrace._cache.freshness import Freshness

        # A stored pipe that has no time goes on with the files that it first had.
        return Checked(file, self._freshness or Freshness(0))

    def _listing(self, root: str) -> Listing:
        return Listing([file.name for file in self._files], [None] * len(self._files), "")

    def _among_ranks(self, claim: Callable[[str, str], str]) -> None:
        if self._buckets is not None:
            self._buckets.agree(claim)

    def _before_workers(self) -> None:
        if self._buckets is not None and self.sha256 is None and self.md5 is None:
            with suppress(OSError):  # files that are in place need no network
                for url in filter(in_store, self.urls):
                    store = self._buckets.store(url)
                    store.on(store.network.hasty(0)).pin(url)

    def _inputs(self) -> list[Any]:
        return []

    def _peek(self, known: Known) -> list[KnownFile]:
        found = [
            (file.identity, file.path) if file.digests else self._checked(file).known()
            for file in self._files
        ]
        known.caches[id(self)] = Level.of([os.path.isfile(path) for _, path in found])
        return [
            KnownFile(path, Promise(os.path.basename(path), identity, refuse)) for identity, path in found
        ]

    def _arguments(self) -> list[str]:
        return short_names(self.urls)

    def _settings(self) -> dict[str, Any]:
        if self._unlisted is not None:  # its marks hold the files' fingerprints
            return {}
        return {"length": len(self._files), "digest": f"{derive(*map(_fingerprint, self._files)):016x}"}

    def __len__(self) -> int:
        return len(self._files)


class _Wanted:
    """Works out a download's files on first use, by the environment as it was when the pipe was built."""

    def __init__(
        self, pipe: Downloader, options: Mapping[str, Any] | None, headers: Mapping[str, str] | None
    ) -> None:
        self.urls = [each for url in pipe.urls for each in (expand_braces(url) if in_store(url) else [url])]
        self._sha256, self._md5, self._mirrors = pipe.sha256, pipe.md5, pipe.mirrors
        self._root = None if pipe.root is None else os.path.abspath(os.path.expanduser(pipe.root))
        network = Network.from_environment()
        self._home, self._network = cache_home(), with_headers(network, headers, pipe.urls)
        self._buckets = buckets_for([*pipe.urls, *pipe.mirrors], options, network)

    @cached_property
    def files(self) -> list[Download]:
        from headrace._cache.downloads.download import Download, default_name

        found = list(self._found())
        has_one_digest = isinstance(self._sha256, str) or isinstance(self._md5, str)
        if has_one_digest and len({url for url, *_ in found}) > 1:
            raise ArgumentError("One digest cannot stand for several URLs. Pass {url: digest}.")
        files = []
        owners: dict[str, Download] = {}
        for url, folders, version in found:
            sources = [url, *(_on_mirror(base, url, folders) for base in self._mirrors)]
            folder = self._root and os.path.join(self._root, *(safe_name(each) or "_" for each in folders))
            digests, name = digests_of(url, self._sha256, self._md5), default_name(url)
            file = Download(sources, digests, name, self._home, folder, self._network, buckets=self._buckets)
            file.listed = version
            if (owner := owners.setdefault(file.path, file)).key != file.key:
                raise ArgumentError(
                    f"The names of {owner.urls[0]} and {url} clash: both would be {file.path}. "
                    "Download them into different roots, or leave root out."
                )
            files.append(file)
        return files

    def _found(self) -> Iterator[tuple[str, list[str], Version | None]]:
        """Yield each file's URL, the folders between its pattern's and itself, and its version if it is listed."""
        listed: Iterator[Any] = iter(())
        if self._buckets is not None and (patterns := list(filter(_needs_listing, self.urls))):
            from headrace._cache.copies.copies import Copies

            listed = iter(
                self._buckets.files(patterns, Copies(self._home, None, self._network.offline).listing)
            )
        for url in self.urls:
            if not _needs_listing(url):
                yield url, [], None
                continue
            depth = Pattern.of(url).folder.count("/")
            versions = dict(next(listed))
            left_out = leftovers_of(url, list(versions))
            for name in (name for name in versions if name not in left_out):
                found = Pattern.of(name)
                yield name, (found.literal + found.wild).split("/")[depth:-1], versions[name]


def _needs_listing(url: str) -> bool:
    if not in_store(url) or is_http((pattern := Pattern.of(url)).literal):
        return False
    return bool(pattern.wild or not pattern.start)


def _fingerprint(file: Download) -> str:
    return f"{file.name} {file.key if file.digests else ''}"


def _url_list(urls: str | Iterable[str]) -> list[str]:
    listed = (
        in_fixed_order(urls) if isinstance(urls, Iterable) and not isinstance(urls, (str, bytes)) else [urls]
    )
    for url in listed:
        if not isinstance(url, str):
            raise ArgumentTypeError(f"download() takes URLs as str, but got {type(url).__name__}.")
        if not is_url(url):
            raise ArgumentError(
                f"Cannot download {url.partition('?')[0]}: a URL must begin with http://, https://, s3:// "
                "or another protocol. To read local files, use files()."
            )
    return listed


def digests_of(url: str, sha256: Digests, md5: Digests) -> dict[str, str]:
    found = {}
    for algorithm, given in (("sha256", sha256), ("md5", md5)):
        digest = given.get(url) if isinstance(given, Mapping) else given
        if digest is not None:
            length = _HEX_LENGTH[algorithm]
            if not isinstance(digest, str) or not re.fullmatch(f"[0-9a-fA-F]{{{length}}}", digest.strip()):
                raise ArgumentError(f"The {algorithm} of {url} must be {length} hex digits, not {digest!r}.")
            found[algorithm] = digest.strip().lower()
    if not found and (sha256 is not None or md5 is not None):
        raise ArgumentError(f"No checksum is given for {url}. Add its digest, under exactly that URL.")
    return found


def _on_mirror(base: str, url: str, folders: list[str]) -> str:
    from urllib.parse import quote, unquote

    from headrace._cache.downloads.download import below

    if in_store(url):
        name = quote("/".join([*folders, Pattern.of(url).name]))
    else:
        name = (is_drive(url) and drive_id(url)) or re.split("[?#]", url)[0].rstrip("/").rpartition("/")[2]
    return below(base, unquote(name) if in_store(base) else name)
