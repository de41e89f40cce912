"""Compressed streams to their content."""

from __future__ import annotations

import re
from collections.abc import Iterator
from enum import Enum
from typing import Any, ClassVar

from headrace._core.cursor import Cursor
from headrace._core.errors import ArgumentError
from headrace._core.pipe import IterDataPipe, given_length
from headrace._core.settings import Limits
from headrace._core.traits import DECOMPRESSOR
from headrace._io.formats.table import ARCHIVES, CODECS, FORMATS, kind_by_suffix
from headrace._io.streams.source import Source
from headrace._io.streams.stream import Stream
from headrace._pipes.readers.archives import path_and_stream
from headrace._pipes.readers.reading import named_data

_OPENED = ("tar", "zip")  # the archives that the standard library opens
# Compressed in a way that cannot be read, and so not to be passed on as if it were plain.
_OTHER_SUFFIX = r"(?i)\.(z|7z|br|lz|lzo|lzo_deflate|snappy|sz|deflate|zz|zlib|gzip|bz|bzip2|bgz)(\?|$)"
_OTHER_MAGIC = (b"\x1f\x9d", b"7z\xbc\xaf", b"LZIP\x01", b"\x89LZO", b"\xff\x06\0\0sNaPpY", b"\x82SNAPPY")


class CompressionType(Enum):
    GZIP = "gzip"
    LZMA = "lzma"
    TAR = "tar"
    ZIP = "zip"
    BZIP2 = "bz2"
    ZSTD = "zstd"
    LZ4 = "lz4"


class Decompressor(IterDataPipe[tuple[str, Any]]):
    """Yields ``(path, decompressed stream)`` for gzip, bz2, xz, zstd and lz4 files.

    Without ``file_type`` it goes by the suffix, and by the content where that is wrong or unknown.
    A file that is not compressed, and whose name does not claim so, is passed on as it is.
    A tar or zip gives a wrapper of its ``TarFile`` or ``ZipFile``, which the archive loaders also take.

    >>> import gzip
    >>> _ = Path("a.txt.gz").write_bytes(gzip.compress(b"text"))
    >>> [(path, stream.read()) for path, stream in hr.files("a.txt.gz").decompress()]
    [('a.txt.gz', b'text')]
    """

    _traits = DECOMPRESSOR

    types = CompressionType

    def __init__(
        self, source_datapipe: IterDataPipe[Any], file_type: str | CompressionType | None = None
    ) -> None:
        self.source_datapipe = source_datapipe
        self.file_type = None if file_type is None else _compression_type(file_type)
        self._limits = Limits.from_environment()

    def _run(self, cursor: Cursor) -> Iterator[tuple[str, Any]]:
        from headrace._io.archives.stdlib_objects import source_in

        for item in cursor.through(self.source_datapipe):
            try:
                path, data = named_data(item, self)
                yield path, self._opened(path, source_in(path, data))
            except Exception as error:
                cursor.failed(error)

    def _opened(self, path: str, source: Source) -> Any:
        from headrace._io.archives.stdlib_objects import OpenedArchive
        from headrace._io.compression.codecs import DecodedSource

        kind = self.file_type.value if self.file_type else _kind_of(path, source, self._limits)
        if kind is None:
            return Stream(source)
        if kind in _OPENED:
            return OpenedArchive(source, kind, self._limits)
        return Stream(DecodedSource(path, source, kind, self._limits))

    def _settings(self) -> dict[str, Any]:
        return {"file_type": self.file_type and self.file_type.value}


class Extractor(Decompressor):
    """The older name of ``Decompressor``.

    >>> import bz2
    >>> [stream.read() for _, stream in IterableWrapper([("a", io.BytesIO(bz2.compress(b"text")))]).extract()]
    [b'text']
    """


def _compression_type(file_type: str | CompressionType) -> CompressionType:
    try:
        found = CompressionType(file_type.lower() if isinstance(file_type, str) else file_type)
    except ValueError:
        choices = ", ".join(each.value for each in CompressionType)
        raise ArgumentError(f"{file_type!r} is not a valid CompressionType. Use one of {choices}.") from None
    if FORMATS[found.value].extra:  # a missing package is an error when the pipe is built
        FORMATS[found.value].load_reader()
    return found


def _kind_of(path: str, source: Source, limits: Limits) -> str | None:
    """Return the codec or the kind of archive, or None for a plain file."""
    from headrace._io.archives.detection import NotAnArchiveError, kind_by_content, uncompressed

    claimed, known = kind_by_suffix(path), (*CODECS, *_OPENED)
    if claimed is not None and claimed in known and not source.random_access:
        return claimed  # looking would open a connection for each stream that waits in a buffer
    kind = kind_by_content(source) or claimed
    if claimed == "tar" and kind not in ARCHIVES:
        content = uncompressed(source, limits)
        if kind_by_content(content) == "tar" or not content.read_fully(0, 512).strip(b"\0"):
            return "tar"
    if kind is None and not (
        re.search(_OTHER_SUFFIX, path) or source.read_fully(0, 16).startswith(_OTHER_MAGIC)
    ):
        return None
    if kind not in known:
        raise NotAnArchiveError(
            f"Cannot decompress {path}: it is packed in another way than {', '.join(known)}. "
            "Filter it out, pass file_type=, or use .load_from_archive() for another archive."
        )
    return kind


class _OneCodecLoader(IterDataPipe[tuple[str, Stream]]):
    _traits = DECOMPRESSOR
    _codec: ClassVar[str]
    _suffix: ClassVar[str]

    def __init__(self, datapipe: IterDataPipe[Any], length: int = -1) -> None:
        self.datapipe = datapipe
        self.length = length
        self._limits = Limits.from_environment()

    def _run(self, cursor: Cursor) -> Iterator[tuple[str, Stream]]:
        from headrace._io.archives.stdlib_objects import source_in
        from headrace._io.compression.codecs import DecodedSource

        for item in cursor.through(self.datapipe):
            try:
                path, data = path_and_stream(item, self)
                name = path.removesuffix(self._suffix)
                yield name, Stream(DecodedSource(name, source_in(path, data), self._codec, self._limits))
            except Exception as error:
                cursor.failed(error)

    def __len__(self) -> int:
        return given_length(self.length, self)


class XzFileLoader(_OneCodecLoader):
    """Yields ``(path without .xz, decompressed stream)``.

    ``length`` is what ``len()`` reports.

    >>> import lzma
    >>> _ = Path("box.xz").write_bytes(lzma.compress(b"text"))
    >>> [(path, stream.read()) for path, stream in hr.files("box.xz").load_from_xz()]
    [('box', b'text')]
    """

    _codec, _suffix = "lzma", ".xz"


class Bz2FileLoader(_OneCodecLoader):
    """Yields ``(path without .bz2, decompressed stream)``.

    ``length`` is what ``len()`` reports.

    >>> import bz2
    >>> _ = Path("a.txt.bz2").write_bytes(bz2.compress(b"text"))
    >>> [(path, stream.read()) for path, stream in hr.files("a.txt.bz2").load_from_bz2()]
    [('a.txt', b'text')]
    """

    _codec, _suffix = "bz2", ".bz2"
