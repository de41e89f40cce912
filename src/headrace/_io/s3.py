"""S3, and stores that speak its protocol, through s3fs."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from headrace._core.errors import ArgumentError
from headrace._core.extras import require
from headrace._io.network import Network
from headrace._io.objects import LARGEST_RANGE, ObjectSource, StoredObject, Version, split_url
from headrace._io.source import BLOCK, Source
from headrace._io.store_errors import attempt, check_online


class S3:
    """The way to a store. It holds no connection and no credentials, so it pickles and survives a fork."""

    def __init__(self, timeout_ms: float = -1, region: str = "", largest_range: int | None = None) -> None:
        _library("s3fs")
        network = Network.from_environment()
        self.network = network._replace(timeout=timeout_ms / 1000) if timeout_ms > 0 else network
        self.endpoint, self.region = _endpoint(), region or os.environ.get("AWS_REGION")
        self.largest_range = largest_range or LARGEST_RANGE

    def filesystem(self) -> Any:
        timeout = self.network.timeout
        filesystem = _library("s3fs").S3FileSystem(  # fsspec keeps one for each process and set of options
            endpoint_url=self.endpoint,
            client_kwargs={"region_name": self.region} if self.region else {},
            config_kwargs={
                "connect_timeout": timeout,
                "read_timeout": timeout,
                "retries": {"total_max_attempts": 1},
            },
        )
        filesystem.retries = 1  # its tries and botocore's would multiply with ours
        return filesystem

    def _call(self, url: str, operation: str, **arguments: Any) -> Any:
        check_online(url, self.network)
        return attempt(url, self.network, lambda: self.filesystem().call_s3(operation, **arguments))

    def sizes(self, url: str) -> Iterator[tuple[str, int]]:
        """Yield the URL and size of each object whose URL begins with ``url``."""
        bucket, prefix = _bucket_and_key(url)
        after: dict[str, str] = {}
        while True:
            page = self._call(url, "list_objects_v2", Bucket=bucket, Prefix=prefix, **after)
            yield from ((f"s3://{bucket}/{each['Key']}", each["Size"]) for each in page.get("Contents", ()))
            if not page.get("IsTruncated"):
                return
            after = {"ContinuationToken": page["NextContinuationToken"]}

    def open(self, url: str) -> Source:
        bucket, key = _bucket_and_key(url)
        head = self._call(url, "head_object", Bucket=bucket, Key=key)
        return ObjectSource(_S3Object(url, self, Version(head["ContentLength"], head.get("ETag", ""))))


class _S3Object(StoredObject):
    def __init__(self, url: str, store: S3, version: Version) -> None:
        super().__init__(url, store.network, version)
        self.store, self.largest_range = store, store.largest_range

    def _read(self, start: int, stop: int) -> list[bytes]:
        filesystem, (bucket, key) = self.store.filesystem(), _bucket_and_key(self.url)
        condition = {"IfMatch": self.version.tag} if self.version.tag else {}
        answer = filesystem.call_s3(
            "get_object", Bucket=bucket, Key=key, Range=f"bytes={start}-{stop - 1}", **condition
        )
        return [_library("fsspec.asyn").sync(filesystem.loop, self._body, answer, start, stop)]

    async def _body(self, answer: Any, start: int, stop: int) -> bytes:
        pieces: list[bytes] = []
        with closing(answer["Body"]) as body:
            self._check_range(answer["ResponseMetadata"]["HTTPHeaders"], start, stop)
            with self._keeping(pieces, start):
                while piece := await body.read(BLOCK):
                    pieces.append(piece)
        return b"".join(pieces)


def _library(module: str) -> Any:
    return require(module, extra="s3", purpose="Reading from S3")


def _bucket_and_key(url: str) -> tuple[str, str]:
    scheme, bucket, key = split_url(url, "s3")
    if scheme != "s3":
        raise ArgumentError(f"Expected a URL such as s3://bucket/key, but got {url}.")
    return bucket, key


def _endpoint() -> str | None:
    names = ("S3_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
    endpoint = next(filter(None, map(os.environ.get, names)), None)
    if endpoint is None or "://" in endpoint:
        return endpoint
    return f"{'http' if os.environ.get('S3_USE_HTTPS') == '0' else 'https'}://{endpoint}"
