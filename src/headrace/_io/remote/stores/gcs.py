"""Google Cloud Storage, by single requests to its JSON API over the session and credentials of gcsfs."""

from __future__ import annotations

import re
from base64 import b64encode
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import msgspec
import requests

from headrace._core.imports import require
from headrace._io.remote.errors import FolderError, changed_error
from headrace._io.remote.http.file import Address, HttpFile
from headrace._io.remote.objects import RemoteObject, Version
from headrace._io.remote.retries import attempt
from headrace._io.remote.stores.filesystems import FileSystems, kept_across_forks
from headrace._io.remote.stores.store import Store, StoredObject, check_range, split_url, until_cut

T = TypeVar("T")
_AS_STORED = {"Accept-Encoding": "gzip"}  # or the service decodes a gzipped object, and ignores Range
_ZONAL = " zonal"  # ends the revision of an object that only gRPC can read


class _Object(msgspec.Struct, rename="camel"):
    """An object's metadata. The numbers come as text."""

    name: str
    size: int
    generation: int
    etag: str = ""
    storage_class: str | None = None
    content_encoding: str | None = None


class _Page(msgspec.Struct, rename="camel"):
    items: tuple[_Object, ...] = ()
    prefixes: tuple[str, ...] = ()
    next_page_token: str | None = None


class GCS(Store):
    """Lists and reads objects, with gcsfs's ``options``. A version's ``revision`` is its generation."""

    def _filesystem(self) -> Any:
        """Return gcsfs's plain class. Its default one starts gRPC, after which a process cannot fork."""
        options = {**self.options, "skip_instance_cache": False}
        return kept_across_forks(_library("gcsfs.core").GCSFileSystem(**options))

    def address(self, url: str, key: str, **query: str | None) -> Address:
        """Return where to ask about ``key``, or for a listing without one, in the bucket of ``url``."""
        self.network.check_online(url)
        filesystem, headers = self._filesystem(), dict(_AS_STORED)
        filesystem.credentials.apply(headers)  # which renews them in time
        if payer := filesystem.requester_pays:
            query["userProject"] = payer if isinstance(payer, str) else filesystem.project
        base = filesystem.base.replace("/storage/v1", "/download/storage/v1", "alt" in query)
        path = f"b/{quote(split_url(url, 'gs')[1])}/o{key and '/'}{quote(key, safe='')}"
        given = urlencode({name: value for name, value in query.items() if value}, quote_via=quote)
        return Address(f"{base}{path}?{given}", headers)

    def _get(self, url: str, address: Address, part: tuple[Version, int, int] | None = None) -> list[bytes]:
        filesystem, seconds = self._filesystem(), self.network.timeout
        given = self.options.get("requests_timeout") or filesystem.session_kwargs.get("timeout")

        async def body() -> list[bytes]:
            async with (await filesystem._set_session()).get(
                _library("yarl").URL(address.url, encoded=True),
                headers={**address.headers, **({"Range": f"bytes={part[1]}-{part[2] - 1}"} if part else {})},
                timeout=given or _library("aiohttp").ClientTimeout(sock_connect=seconds, sock_read=seconds),
                auto_decompress=not part,
            ) as answer:
                if not (part and answer.ok):
                    _library("gcsfs.retry").validate_response(answer.status, data := await answer.read(), url)
                    return [data]
                generation = answer.headers.get("X-Goog-Generation", part[0].revision)
                if generation != part[0].revision or answer.headers.get("Content-Encoding") == "gzip":
                    raise changed_error(url)
                check_range(url, part[0], answer.headers, *part[1:])
                with until_cut() as pieces:
                    while piece := await answer.content.readany():
                        pieces.append(piece)
                return [b"".join(pieces)]

        return _library("fsspec.asyn").sync(filesystem.loop, body)  # type: ignore[no-any-return]

    def _ask(self, url: str, key: str, kind: type[T], **query: str | None) -> T:
        return msgspec.json.decode(
            self._get(url, self.address(url, key, **query))[0], type=kind, strict=False
        )

    def describe(self, url: str) -> _Object:
        """Make one try for an object's metadata."""
        key, generation = _key_and_generation(url)
        if not key:
            raise FolderError(f"Cannot open {url}: it is a bucket. Add the name of an object.")
        return self._ask(url, key, _Object, generation=generation)

    def version(self, url: str) -> Version:
        return _version_in(attempt(url, self.network, lambda: self.describe(url)))

    def entries(self, folder: str, start: str, deep: bool) -> Iterator[tuple[str, Version | None]]:
        prefix = split_url(folder, "gs")[2]
        query: dict[str, Any] = {"prefix": prefix + start, "delimiter": "" if deep else "/", "pageToken": ""}
        while query["pageToken"] is not None:
            page = attempt(folder, self.network, lambda: self._ask(folder, "", _Page, **query))
            yield from ((name[len(prefix) : -1], None) for name in page.prefixes)
            for each in page.items:
                if not each.name.endswith("/"):  # a console's marker for a folder
                    yield each.name[len(prefix) :], _version_in(each)
            query["pageToken"] = page.next_page_token or None

    def read(self, url: str, version: Version, start: int, stop: int) -> list[bytes]:
        if version.revision.endswith(_ZONAL):
            plain = version._replace(revision=version.revision.removesuffix(_ZONAL))
            return FileSystems(dict(self.options)).read(url, plain, start, stop)
        address = self.address(url, _key_and_generation(url)[0], alt="media", generation=version.revision)
        try:
            return self._get(url, address, (version, start, stop))
        except FileNotFoundError:  # that generation is gone
            raise changed_error(url) from None

    def file(self, url: str, version: Version) -> RemoteObject:
        return EncodedObject(url, self) if version.size is None else PlainObject(url, self, version)


class PlainObject(StoredObject):
    store: GCS

    def former_stamp(self) -> str | None:
        about = attempt(self.url, self.network, lambda: self.store.describe(self.url))
        is_same = _version_in(about) == self.version
        return self.version._replace(tag=about.etag).stamp() if is_same else None


class EncodedObject(HttpFile):
    """An object with ``Content-Encoding: gzip``, which reads as such a file does from any web server."""

    def __init__(self, url: str, store: GCS) -> None:
        super().__init__(url, store.network)
        self._store, self._generation = store, ""

    def _resolve(self) -> Address:
        if not self._generation:
            found = _version_in(self._store.describe(self.url))
            self._generation, self.stamp = found.revision, found.stamp()
        key = _key_and_generation(self.url)[0]
        return self._store.address(self.url, key, alt="media", generation=self._generation)

    def _get(self, headers: Mapping[str, str]) -> requests.Response:
        if (response := super()._get(headers)).status_code == 404:
            response.close()
            raise changed_error(self.url)
        return response


def _key_and_generation(url: str) -> tuple[str, str]:
    """Split ``gs://bucket/key#1700000000000000``. A short number after ``#`` belongs to the key."""
    key, generation, *_ = *re.split(r"#(\d{13,})$", split_url(url, "gs")[2]), ""
    return key, generation


def _version_in(about: _Object) -> Version:
    """The tag is the ETag that the object had when it was written, since each edit of metadata gives another."""
    size, number, generation = about.size, about.generation, str(about.generation)
    if about.storage_class == "RAPID":
        return Version(size, about.etag, generation + _ZONAL)
    # An ETag is the generation and the metageneration, as a protocol buffer in base64.
    *low, high = (number >> shift & 127 for shift in range(0, number.bit_length() or 1, 7))
    tag = b64encode(bytes([8, *(128 | each for each in low), high, 16, 1])).decode()
    return Version(None if about.content_encoding == "gzip" else size, tag, generation)


def _library(module: str) -> Any:
    return require(module, extra="gcs", purpose="Reading gs:// URLs")
