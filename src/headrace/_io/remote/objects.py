"""A file on a web server or in a store. It gives every byte once, and never parts of two versions."""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterable
from contextlib import AbstractContextManager, closing
from typing import NamedTuple, TypeAlias
from zlib import crc32

from headrace._core.concurrency.thread_pool import check_cancelled
from headrace._io.remote.errors import changed_error, translated, truncated_error
from headrace._io.remote.network import Network
from headrace._io.remote.retries import Tries
from headrace._io.streams.source import past_the_end

Blocks: TypeAlias = Generator[tuple[int, bytes], None, None]
Reply: TypeAlias = tuple[int, Iterable[bytes]]  # an offset, and the bytes from there on
HEAD_BYTES = 4096


class Version(NamedTuple):
    """What tells one state of a remote file from another. Kept listings hold the first three fields.

    Attributes:
        size: None if only reading it can tell.
        tag: An ETag or checksum, or else a web server's Last-Modified, or "".
        revision: A time or a number, which a copy of the file does not keep, or "".
        strong: Equal tags mean equal bytes, at the offsets that the server counts.
        coding: The Content-Encoding that it came with.
    """

    size: int | None
    tag: str = ""
    revision: str = ""
    strong: bool = True
    coding: str = ""

    @property
    def label(self) -> str:
        """The tag and the revision, as the note of an unfinished download holds them."""
        return f"{self.tag} {self.revision}".strip()

    @property
    def is_telling(self) -> bool:
        """Whether a later check can go by ``label``. A weak ETag will do, but not a date that was too recent."""
        return bool(self.label) and (self.strong or self.tag.startswith(('"', "W/")))

    def stamp(self, start: bytes = b"") -> str:
        """Return what stands for it in checkpoints. Without a strong tag, give the file's first bytes."""
        return f"{self.size}:{crc32(start, crc32(self.tag.encode())):08x}"


class RemoteObject:
    """The file at ``url``. A subclass makes single requests, and this class repeats and joins them.

    Attributes:
        pinned: Something has been handed on, so another version will not do.
        tells_versions: Its version is the host's word, and no sample of its bytes.
        has_ranges: ``span`` is known to work.
        digest_follows: Set by a caller that checks a digest of the whole, so that any range is safe to use.
        joined: Parts of the file have come from responses that may be of different versions.
        stamp: What stands for it in checkpoints, if that does not follow from its version.
    """

    pinned = tells_versions = True
    has_ranges = digest_follows = joined = False
    stamp: str | None = None

    def __init__(self, url: str, network: Network, version: Version | None) -> None:
        self.url, self.network, self.version = url, network, version

    def _request(self, start: int, stop: int | None) -> AbstractContextManager[Reply]:
        """Make one try for this version, from ``start`` or before it, towards ``stop`` or to the very end."""
        raise NotImplementedError

    def pin(self) -> Version:
        """Return the version, asking for it if need be. From now on, to meet another is an error."""
        raise NotImplementedError

    def is_current(self) -> bool:
        """Say whether the version that it was given is still the host's. This is one try, which may raise."""
        return False

    def former_stamp(self) -> str | None:
        """See ``Source.former_stamp``."""
        return None

    @property
    def seeks(self) -> bool:
        """Whether it can begin in the middle, as far as is known."""
        return self.has_ranges

    def release(self) -> None:
        """Close what is open."""

    def blocks(self, offset: int = 0) -> Blocks:
        """Yield consecutive ``(offset, block)``. The last block is empty, and at the end of the file."""
        return self._transfer(offset, None, self.network)

    def span(self, start: int, stop: int, network: Network | None = None) -> Generator[bytes, None, None]:
        """Yield exactly these bytes, by one request if all goes well. Once pinned, threads may share this."""
        if (
            self.version is not None
            and self.version.size is not None
            and stop > max(start, self.version.size)
        ):
            raise past_the_end(self.url, stop)
        with closing(self._transfer(start, stop, network or self.network)) as blocks:
            for _, block in blocks:
                yield block

    def _transfer(self, start: int, stop: int | None, network: Network) -> Blocks:
        tries, limit = Tries(self.url, network), sys.maxsize if stop is None else stop
        while start < limit:
            before = start
            try:
                with self._request(start, stop) as (at, pieces):
                    size = None if self.version is None else self.version.size
                    for piece in pieces:
                        check_cancelled()
                        wanted, at = piece[max(0, start - at) : limit - at], at + len(piece)
                        if size is not None and at > size:
                            raise changed_error(self.url)
                        if wanted:
                            if start == before:
                                tries.answered()
                            start, self.pinned = start + len(wanted), True
                            yield start - len(wanted), wanted
                        if at > limit:
                            break
                if stop is None and size in (None, at):
                    self.pinned = True
                    yield at, b""
                    return
                if start == before:
                    raise truncated_error(self.url, at, size)
                continue
            except Exception as error:
                failure = translated(self.url, error, network.secrets)
            if start == before or not getattr(failure, "transient", False):
                tries.failed(failure)
