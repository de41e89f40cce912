"""Downloads in the cache, or in a folder of the user's: verified, and fetched by one process only.

A file's name never comes from the server's answer, so its place is known without the network.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import TYPE_CHECKING, NoReturn

from headrace._cache import versioned_json
from headrace._cache.fs.atomic import WriteError, write_atomically
from headrace._cache.fs.locks import Lock, clear_claim
from headrace._cache.layout import identity, make_key, place
from headrace._cache.records import is_intact, remember
from headrace._core.errors import ArgumentError, HeadraceError, redact
from headrace._io.formats.partitions import partition_folders
from headrace._io.patterns import Pattern, in_store
from headrace._io.placeholders import HEAD, why_placeholder
from headrace._io.remote.network import Network
from headrace._io.url_names import drive_id, is_drive, name_in, safe_name

if TYPE_CHECKING:
    from headrace._cache.downloads.fetching import Fetch
    from headrace._io.remote.objects import Version
    from headrace._io.remote.stores.buckets import Buckets

_ORIGIN_VERSION = 1


def default_name(url: str) -> str:
    """Return the last part of the URL's path, or the id of a file on Google Drive."""
    if in_store(url):  # a key is not quoted, and has no query
        return safe_name(Pattern.of(url).name) or "download"
    return (is_drive(url) and drive_id(url)) or name_in(url) or "download"


def below(base: str, name: str) -> str:
    """Return the URL of ``name``, which is quoted already, on the mirror at ``base``."""
    folder, mark, query = base.partition("?")
    return f"{folder.rstrip('/')}/{name}{mark}{query}"


class Download:
    """One file, to be had from any of ``urls``, which are tried in order.

    Args:
        digests: Lower-case hex, by hashlib's name. It may be empty.
        name: The file's name, which must be safe.
        home: The cache, from ``settings.cache_home``.
        root: The folder to keep the file in, if not the cache.
        origin: Where the file is published, if ``urls`` only stand in for that.
        buckets: The way to those of ``urls`` that are not http(s).

    The headers in ``network`` go to the first of ``urls`` only.
    """

    buckets: Buckets | None = None
    listed: Version | None = None  # in the listing of its store, if it has been in one
    _former_key = ""

    def __init__(
        self,
        urls: Sequence[str],
        digests: Mapping[str, str],
        name: str,
        home: str,
        root: str | None,
        network: Network,
        *,
        origin: str | None = None,
        buckets: Buckets | None = None,
    ) -> None:
        self.origin = origin or (buckets.address(urls[0]) if buckets and in_store(urls[0]) else urls[0])
        self.buckets = buckets
        self.urls, self.digests, self.name = urls, digests, name
        self.home, self.root, self.network = home, root, network
        self.key = make_key("download", *(max(digests.items()) if digests else ("url", self.origin)))
        self.identity = identity("downloads", self.key, name)
        self.path = self.path_for(self.key)
        if buckets and in_store(urls[0]) and not (digests or origin):
            self._former_key = make_key("download", "url", buckets.former_address(urls[0]))

    @property
    def former_key(self) -> str:
        """The key that releases gave it which told fewer stores apart."""
        return self._former_key or self.key

    def path_for(self, key: str) -> str:
        # Such folders hold columns of a Parquet file, which would be lost without them.
        folders = partition_folders(self.urls[0]) if self.root is None and ".parquet" in self.name else []
        return os.path.join(self.root or place(self.home, "downloads", key), *folders, self.name)

    def is_sound(self, path: str) -> bool:
        if not is_intact(self.home, path, self.digests):
            return False
        if self.digests:
            return True
        with open(path, "rb", buffering=0) as file:
            return not why_placeholder(self.name, file.read(HEAD), decoded=False)

    def is_ready(self) -> bool:
        if not self.is_sound(self.path):
            return False
        if self._needs_origin() and self._came_from_elsewhere():
            raise ArgumentError(
                f"Cannot download {self.urls[0]}: the name clashes with {self.path}, which came from "
                "another URL. Choose another root, delete that file, or give the digest."
            )
        return True

    def make(self) -> str:
        """Return the path of the whole, verified file, fetching it if need be."""
        if not os.path.exists(self.path):
            self.path = self.moved_into_folders(self.key)
        if self.is_ready():
            clear_claim(self.path)
        else:
            if self.network.offline:
                self.refuse_offline()
            with Lock(self.path) as lock:
                if not self.is_ready():
                    remember(self.home, self.path, self.fetch(lock.exclusive).digests)
                    if self._needs_origin():
                        self.note_origin()
        return self.path

    def refuse_offline(self) -> NoReturn:
        from headrace._io.remote.errors import offline_error

        raise self._with_way_out([offline_error(self.urls[0])])

    def moved_into_folders(self, key: str) -> str:
        """Return the path under ``key``, taking over a file that was stored without its partition folders."""
        path, bare = self.path_for(key), os.path.join(place(self.home, "downloads", key), self.name)
        if self.root is None and not os.path.exists(path) and is_intact(self.home, bare, self.digests):
            try:
                os.renames(bare, path)
            except FileNotFoundError:  # another process has moved it
                pass
            except OSError:  # the cache is read-only
                return bare
        return path

    def network_for(self, url: str, network: Network) -> Network:
        return network if url == self.urls[0] and not in_store(url) else network._replace(options={})

    def fetch(
        self, exclusive: bool, destination: Callable[[dict[str, str]], str | None] | None = None
    ) -> Fetch:
        """Return the attempt that has succeeded. See ``Fetch`` for the arguments."""
        from headrace._cache.downloads.fetching import Fetch

        # No host is waited for at length until every other has had its turn.
        hasty = [self.network.hasty(1)] if len(self.urls) > 1 else []
        failures: dict[str, HeadraceError] = {}
        for network in (*hasty, self.network):
            for url in self.urls:
                if url in failures and not getattr(failures[url], "transient", False):
                    continue
                try:
                    own = self.network_for(url, network)
                    fetch = Fetch(
                        url, own, self.path, self.digests, resumable=exclusive, buckets=self.buckets
                    )
                    fetch.run(destination)
                    return fetch
                except WriteError:
                    raise
                except HeadraceError as error:
                    failures[url] = error
        raise self._with_way_out(list(failures.values()))

    def _with_way_out(self, failures: list[HeadraceError]) -> HeadraceError:
        """Return the first failure, so that its type can be caught, with the messages of all and what to do."""
        digests = "".join(f" Its {algorithm} is {digest}." for algorithm, digest in self.digests.items())
        way_out = f"You can also fetch {redact(self.origin)} by hand, and put it at {self.path}."
        failures[0].args = ("\n".join([*map(str, failures), way_out + digests]),)
        return failures[0]

    def _needs_origin(self) -> bool:
        """Say whether the file's URL must be noted: in a user's folder, with no digest, names can clash."""
        return self.root is not None and not self.digests

    def _origin_file(self) -> str:
        return place(self.home, "records", make_key("origin", self.path))

    def note_origin(self) -> None:
        with suppress(OSError):
            fields = {"key": self.key, "mtime_ns": os.stat(self.path).st_mtime_ns}
            note = versioned_json.encode(_ORIGIN_VERSION, fields, sort_keys=True)
            write_atomically(self._origin_file(), note, sync=False)

    def _came_from_elsewhere(self) -> bool:
        with suppress(OSError):
            if note := versioned_json.read(
                self._origin_file(), _ORIGIN_VERSION, itemgetter("key", "mtime_ns")
            ):
                key, mtime_ns = note
                return bool(
                    key not in (self.key, self.former_key) and mtime_ns == os.stat(self.path).st_mtime_ns
                )
        return False
