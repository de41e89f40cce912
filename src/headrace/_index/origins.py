"""The files that are indexed: which file each is, which version of it, and whether it still is that."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import Any
from zlib import crc32

from headrace._cache.copies.copy_files import checksum
from headrace._cache.copies.copy_source import CopySource
from headrace._cache.layout import identity_of, make_key
from headrace._core.errors import ArgumentTypeError, ReadError, redact
from headrace._io.archives.split import Joined
from headrace._io.archives.stdlib_objects import OpenedArchive
from headrace._io.compression.codecs import DecodedSource
from headrace._io.formats.text_stream import TextStream
from headrace._io.remote.objects import HEAD_BYTES
from headrace._io.streams.local import FileSource
from headrace._io.streams.source import NoRangesError, Source
from headrace._io.streams.stream import Stream, rest_of

# The parts of a query that sign a URL, and so differ from run to run.
_SIGNATURE = re.compile(
    r"(?<=[?&])(x-amz-[^=&]*|x-goog-[^=&]*|signature|expires|policy|key-pair-id|awsaccesskeyid|googleaccessid"
    r"|sig|se|st)=[^&]*",
    re.IGNORECASE,
)


class NotIndexableError(ArgumentTypeError, ValueError):
    """The pipe or the file is not of a kind that can be indexed."""


def changed(name: str) -> ReadError:
    return ReadError(
        f"{name} was changed, truncated or removed while its index was in use. "
        "Build the pipe again, and the index will be made anew."
    )


class Watch:
    """Checks that a local file keeps the size and mtime that it had at first."""

    def __init__(self, name: str, path: str) -> None:
        status = os.stat(path)
        self.name, self.path, self.size, self.mtime = name, path, status.st_size, status.st_mtime_ns

    def check(self) -> None:
        try:
            status = os.stat(self.path)
        except FileNotFoundError:
            raise changed(self.name) from None
        if status.st_mtime_ns != self.mtime or status.st_size != self.size:
            raise changed(self.name)


class Origin:
    """A file to be indexed, from the ``(label, stream)`` that a reader would be given.

    Attributes:
        source: What the reader would read.
        root: The local or remote file under that, and under any compression.
        text: The encoding and error handler, if it was opened as text.
        key: Names its folder in the cache. Set by ``identify``, as are the next three.
        version: Differs once the file has changed.
        watches: What must hold while it is read. A remote file checks itself.
        size: How many bytes ``root`` has, or 0 if that is not known.
    """

    _sample: str | None = None

    def __init__(self, label: Any, data: Any) -> None:
        self.label, self.name = label, str(label)
        self.text: tuple[str, str] | None = None
        if isinstance(data, TextStream) and not data.begun:
            self.text, data = (data.encoding, data.errors or "strict"), data.stream
        if isinstance(data, OpenedArchive):
            data = Stream(data.source)
        if not isinstance(data, Stream):
            raise self._refusal()
        self.source = self.root = rest_of(data)
        while isinstance(self.root, DecodedSource):
            self.root = self.root.parent
        if data.tell() or not (isinstance(self.root, (FileSource, CopySource, Joined)) or self.root.remote):
            raise self._refusal()

    def _refusal(self) -> NotIndexableError:
        return NotIndexableError(
            f"Cannot index {self.name}: it is not a whole file on disk or at a URL, so it could not be "
            "read again later. Save it, or give its path or URL to hr.files()."
        )

    def require_binary(self) -> None:
        if self.text:
            raise NotIndexableError(f"Cannot index {self.name}: it was opened as text. Use .open_files('b').")

    def identify(self, home: str) -> None:
        """Find the file's key and version. For a remote file that takes a request."""
        root = self.root
        if isinstance(root, FileSource):
            watch = Watch(self.name, root.path)
            self.watches, self.size = [watch], watch.size
            # What is in the cache keeps its index when the cache is moved or copied.
            cached = identity_of(home, root.path)
            self.key = make_key("index", cached or os.path.realpath(root.path))
            self.version = root.stamp() if cached else f"{watch.size}:{watch.mtime}"
            self.shown = root.path
        elif isinstance(root, Joined) and (paths := _paths_of(root)):
            self.watches, self.size, self.shown = [Watch(path, path) for path in paths], root.size(), paths[0]
            self.key = make_key("index", *map(os.path.realpath, paths))
            self.version = make_key("parts", [[watch.size, watch.mtime] for watch in self.watches])
        else:
            self.key = make_key("index", _SIGNATURE.sub("", root.name))
            self.watches, self.version, self.size = [], root.stamp() or "", root.size() or 0
            self.shown = redact(root.name)
            if not self.version:
                raise self._refusal()
            self.version += root.revision()
        self.source.release()

    def sample(self) -> str | None:
        """Return a digest of all of a remote file that has no tag or date, since nothing less shows an edit."""
        if self._sample is None and not self.watches:
            try:
                is_known = _has_version(self.root)
                self._sample = "" if is_known else f"whole:{checksum(self.root.blocks()):08x}"
            finally:
                self.root.release()
        return self._sample or None

    def check(self) -> None:
        for watch in self.watches:
            watch.check()


def _has_version(source: Source) -> bool:
    """Say whether the stamp of a remote file comes from a tag or a date."""
    from headrace._io.remote.source import RemoteSource

    if isinstance(source, Joined):
        return all(map(_has_version, source.parts))
    if isinstance(source, RemoteSource):
        return source.has_version()
    # A kept copy has only its stamp to tell by. Without a version, that is of the first 4 KiB, in two forms.
    head = crc32(source.read_fully(0, HEAD_BYTES))
    return not (source.stamp() or "").endswith((f":{head:08x}", f":{crc32(b'%x' % head):08x}"))


def _paths_of(joined: Joined) -> list[str]:
    """Return the paths of the parts, or none unless all are local."""
    paths = [part.path for part in joined.parts if isinstance(part, FileSource)]
    return paths if len(paths) == len(joined.parts) else []


def codecs_over(source: Source) -> int:
    """Return how many layers of compression ``source`` takes off its file."""
    return 1 + codecs_over(source.parent) if isinstance(source, DecodedSource) else 0


class Watched(Source):
    """The first ``length`` bytes of ``file``. A read fails if one of the watched files has changed.

    Attributes:
        file: For those who read many ranges, and then ``check`` once.
    """

    def __init__(self, name: str, file: Source, length: int, watches: list[Watch]) -> None:
        self.name, self.file, self.length, self._watches = name, file, length, watches
        self.remote = file.remote

    def read_at(self, offset: int, size: int) -> bytes:
        return self.read_range(offset, max(0, min(size, self.length - offset)))

    def read_range(self, offset: int, size: int) -> bytes:
        try:
            with suppress(NoRangesError):
                return self.file.read_range(offset, size) if size else b""
            # It had ranges when it was indexed, as from a copy that has since been evicted. Slow, but right.
            return Source.read_range(self.file, offset, size)
        finally:
            self.check()

    def check(self) -> None:
        for watch in self._watches:
            watch.check()

    def size(self) -> int:
        return self.length

    def stamp(self) -> str | None:
        return self.file.stamp()
