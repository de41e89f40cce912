"""Listing and reading the buckets of S3 and AIStore."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from headrace._core.cursor import Cursor
from headrace._core.errors import SizeError
from headrace._core.pipe import IterDataPipe
from headrace._core.traits import LISTER, OPENER
from headrace._io.patterns import mask_list
from headrace._pipes.arguments import same_length_as, stated_length
from headrace._pipes.sources.file_lister import Listing, list_each, sorted_listing
from headrace._pipes.sources.file_opener import open_each


def _objects(sizes: Iterable[tuple[str, int]], masks: list[str], root: str) -> Listing:
    """Return the listing of a store's objects, without the empty ones that stand for folders."""
    return sorted_listing({url: size for url, size in sizes if size or not url.endswith("/")}, masks, root)


class S3FileLister(IterDataPipe[str]):
    """Yields, sorted, the URL of every object whose URL begins with each ``s3://bucket/prefix``.

    ``masks`` are fnmatch patterns on the whole URL. ``S3_ENDPOINT_URL`` or ``AWS_ENDPOINT_URL`` names a
    store other than Amazon's. ``request_timeout_ms`` and ``region`` go to the client, and
    ``length`` is what ``len()`` reports.

    >>> len(IterableWrapper(["s3://bucket/train/"]).list_files_by_s3(masks="*.tar", length=64))
    64
    """

    _traits = LISTER
    __len__ = stated_length

    def __init__(
        self,
        source_datapipe: IterDataPipe[str],
        length: int = -1,
        request_timeout_ms: int = -1,
        region: str = "",
        masks: str | Iterable[str] = "",
    ) -> None:
        from headrace._io.remote.stores.s3 import S3

        self.source_datapipe = source_datapipe
        self.length = length
        self.request_timeout_ms = request_timeout_ms
        self.region = region
        self.masks = mask_list(masks)
        self._store = S3(request_timeout_ms, region)

    def _run(self, cursor: Cursor) -> Iterator[str]:
        return list_each(cursor, self.source_datapipe, self._listing)

    def _listing(self, root: str) -> Listing:
        return _objects(self._store.sizes(root), self.masks, root)


class S3FileLoader(IterDataPipe[tuple[str, Any]]):
    """Yields ``(url, stream)`` for each ``s3://bucket/key``. A stream seeks, and fetches as it is read.

    ``buffer_size`` is the most bytes that one request asks for. ``multi_part_download`` changes nothing.
    ``request_timeout_ms`` and ``region`` go to the client.

    >>> len(IterableWrapper(["s3://bucket/a.tar", "s3://bucket/b.tar"]).load_files_by_s3())
    2
    """

    _traits = OPENER
    __len__ = same_length_as("source_datapipe")

    def __init__(
        self,
        source_datapipe: IterDataPipe[str],
        request_timeout_ms: int = -1,
        region: str = "",
        buffer_size: int | None = None,
        multi_part_download: bool | None = None,
    ) -> None:
        from headrace._io.remote.stores.s3 import S3

        if buffer_size is not None and buffer_size < 0:
            raise SizeError(f"buffer_size must not be negative, but it is {buffer_size}.")
        self.source_datapipe = source_datapipe
        self.request_timeout_ms = request_timeout_ms
        self.region = region
        self.buffer_size = buffer_size
        self.multi_part_download = multi_part_download
        self._store = S3(request_timeout_ms, region, buffer_size)

    def _run(self, cursor: Cursor) -> Iterator[tuple[str, Any]]:
        return open_each(cursor, self.source_datapipe, self._store.open)


class _OnAIStore(IterDataPipe[Any]):
    def __init__(self, source_datapipe: IterDataPipe[str], url: str, length: int = -1) -> None:
        from headrace._io.remote.stores.ais import AIStore

        self.source_datapipe = source_datapipe
        self.url = url
        self.length = length
        self._store = AIStore(url)


class AISFileLister(_OnAIStore):
    """Yields, sorted, every object under each ``provider://bucket/prefix`` of the cluster at ``url``.

    ``length`` is what ``len()`` reports.

    >>> len(IterableWrapper(["ais://bucket/train/"]).list_files_by_ais("http://localhost:8080", length=64))
    64
    """

    _traits = LISTER
    __len__ = stated_length

    def _run(self, cursor: Cursor) -> Iterator[str]:
        return list_each(cursor, self.source_datapipe, self._listing)

    def _listing(self, root: str) -> Listing:
        return _objects(self._store.sizes(root), [], root)


class AISFileLoader(_OnAIStore):
    """Yields ``(name, stream)`` for each ``provider://bucket/key`` of the AIStore cluster at ``url``.

    >>> len(IterableWrapper(["ais://bucket/a.tar"]).load_files_by_ais("http://localhost:8080"))
    1
    """

    _traits = OPENER
    __len__ = same_length_as("source_datapipe")

    def _run(self, cursor: Cursor) -> Iterator[tuple[str, Any]]:
        return open_each(cursor, self.source_datapipe, self._store.open)
