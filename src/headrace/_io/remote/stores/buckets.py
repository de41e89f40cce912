"""Lists and opens URLs that are not http(s), each through the store of its scheme."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias

from headrace._core.errors import ArgumentError, ArgumentTypeError, MissingExtraError, NotFoundError
from headrace._core.imports import require, resolve
from headrace._io.patterns import Pattern, expand_braces, protocols_in
from headrace._io.remote.errors import FolderError, changed_error
from headrace._io.remote.network import Network
from headrace._io.remote.objects import RemoteObject, Version
from headrace._io.remote.parts import DOWNLOADED, LISTED
from headrace._io.remote.source import RemoteSource
from headrace._io.remote.stores.filesystems import FileSystems
from headrace._io.remote.stores.globbing import find
from headrace._io.remote.stores.places import former_places, places
from headrace._io.remote.stores.store import Claim, Store, StoredObject
from headrace._io.remote.stores.table import SCHEMES, require_package, scheme_named, scheme_of
from headrace._io.streams.local import open_local
from headrace._io.streams.source import Source

# Takes a key, the way to fetch a listing (hastily or not) and a former key, and may answer with one that it has kept.
Keeper: TypeAlias = Callable[[str, Callable[[bool], list[Any]], str], list[Any]]
_TRUSTED_SECONDS = 60


class Buckets:
    """The stores of one pipe. The pipe's copies share it, so each pattern is listed once."""

    _places: Mapping[tuple[str, ...], str] = {}

    def __init__(self, urls: Iterable[str], options: Mapping[str, Any] | None, network: Network) -> None:
        if not isinstance(options, Mapping | None):
            raise ArgumentTypeError(f"storage_options must be a dict, not a {type(options).__name__}.")
        self._network = network
        self._stores = {kind: _store(kind, options or {}) for kind in dict.fromkeys(map(protocols_in, urls))}
        self._places = {kind: places(kind, store.options) for kind, store in self._stores.items()}
        self._found: dict[tuple[str, ...], list[list[tuple[str, Version]]]] = {}
        self._listed_at = 0.0

    def store(self, url: str) -> Store:
        kind = protocols_in(url)
        return self._stores.get(kind) or self._stores[kind[:1]]  # a listed key may have :: in it

    def agree(self, claim: Claim) -> None:
        for store in self._stores.values():
            store.agree(claim)

    def address(self, url: str) -> str:
        """Return ``url``, with what tells its store from another that has the same names."""
        kind = protocols_in(url)
        if (found := self._places.get(kind, self._places.get(kind[:1]))) is None:
            return self.former_address(url)
        return f"{url} at {found}" if found else url

    def former_address(self, url: str) -> str:
        """Return the address that earlier releases gave ``url``, which several stores may share."""
        return f"{url} at {found}" if (found := former_places(self.store(url).options)) else url

    def files(self, patterns: list[str], keep: Keeper | None = None) -> list[list[tuple[str, Version]]]:
        """Return the URL and version of the files of each pattern. It is an error if one has none."""
        if (key := tuple(patterns)) not in self._found:
            parts = [[Pattern.of(each) for each in expand_braces(pattern)] for pattern in patterns]
            fetch = partial(self._listing, [part for each in parts for part in each])
            name, former = (" ".join(map(each, patterns)) for each in (self.address, self.former_address))
            kept = keep and keep(name, fetch, former)
            rows = iter(kept if kept and _is_listing(kept, sum(map(len, parts))) else fetch(False))
            found = [
                [(part.url(part.literal + end), Version(*rest)) for part in each for end, *rest in next(rows)]
                for each in parts
            ]
            self._found.setdefault(key, found)
        return self._found[key]

    def _listing(self, patterns: list[Pattern], is_hasty: bool) -> list[Any]:
        """List the patterns. This may be kept on disk, so it has only the ends of names, and no password."""
        kinds = [protocols_in(pattern.url(pattern.literal)) for pattern in patterns]
        found = {}
        for kind, store in self._stores.items():
            own = [pattern for pattern, each in zip(patterns, kinds, strict=True) if each == kind]
            found[kind] = iter(find(store.on(store.network.impatient(1)) if is_hasty else store, own))
        self._listed_at = time.time()
        return [[[end, *version[:3]] for end, version in next(found[kind])] for kind in kinds]

    def opener(self, url: str, version: Version) -> Callable[[], Source]:
        """Return a function that pickles and gives a listed file, making no request until that is read."""
        return partial(_source, url, self.store(url), version, self._network, self._listed_at)

    def file(self, url: str, network: Network, noted: Version | None) -> RemoteObject:
        """Return a file for a download to fetch. If a version was ``noted``, it is that one or an error."""
        store = self.store(url).on(network)
        if web_file := scheme_of(url).web_file:
            return resolve(web_file)(url, store, store.network, noted)  # type: ignore[no-any-return]
        try:
            file = store.file(url, store.version(url))
        except (NotFoundError, FolderError) as error:
            error.add_note("To download all the files in a folder, end its URL with /.")
            raise
        if noted is not None and (noted.size, noted.label) != (file.pin().size, file.pin().label):
            raise changed_error(url)
        if isinstance(file, StoredObject):
            file.parts = DOWNLOADED
        return file


def _is_listing(rows: list[Any], patterns: int) -> bool:
    """Say whether a kept listing has files for each pattern, in the form that ``Buckets._listing`` gives."""
    import msgspec

    try:
        found = msgspec.convert(rows, list[list[tuple[str, int | None, str, str]]])
    except (msgspec.ValidationError, UnicodeError):
        return False
    return len(found) == patterns and all(found)


def _source(url: str, store: Any, version: Version, network: Network, listed_at: float) -> Source:
    scheme = scheme_of(url)
    if scheme.on_disk:
        return open_local(store.locate(url)[1])
    if scheme.web_file:
        web_file = resolve(scheme.web_file)(url, store, store.on(network).network)
        web_file.commit = version.revision
        return RemoteSource(web_file)
    file = store.file(url, version)
    if isinstance(file, StoredObject):  # to try the listed version saves a request
        file.pinned, file.parts = False, LISTED
        file.trusted = scheme.lists_versions and time.time() - listed_at < _TRUSTED_SECONDS
    return RemoteSource(file)


def _store(protocols: tuple[str, ...], given: Mapping[str, Any]) -> Store:
    """Make the store for a protocol or a chain, with the options that are not meant for another."""
    first, is_chain = protocols[0], len(protocols) > 1
    known, configured = set(SCHEMES), {}
    for protocol in protocols:
        require_package(protocol)
        if is_chain or scheme_named(protocol).uses_fsspec:
            fsspec = _fsspec(protocol)
            known.update(fsspec.available_protocols())
            configured = fsspec.config.conf.get(protocol, {})  # as by FSSPEC_S3_ENDPOINT_URL
    options = {name: value for name, value in given.items() if name not in known or name in protocols}
    if is_chain:
        return FileSystems(options)
    own = options.pop(first, {})
    return resolve(scheme_named(first).store)(options=configured | options | own)  # type: ignore[no-any-return]


def _fsspec(protocol: str) -> Any:
    """Return fsspec, once it is known to have a file system for ``protocol``."""
    fsspec = require("fsspec", extra="fsspec", purpose=f"Reading {protocol}:// URLs")
    try:
        fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        package = (getattr(error.__cause__, "name", None) or "").partition(".")[0]
        command = f" Run: pip install {package}" if package else ""
        raise MissingExtraError(
            f"Reading {protocol}:// URLs needs a package that is not installed ({error}).{command}",
            name=package,
        ) from error
    except ValueError:
        raise ArgumentError(
            f"Cannot read {protocol}:// URLs: fsspec knows no such protocol. Check its spelling, "
            "or install the package that provides it."
        ) from None
    return fsspec
