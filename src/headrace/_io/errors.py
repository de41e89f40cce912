"""Errors for damaged archives and compressed files.

Each is also what the standard library raises for that format. Those modules are slow to import, so
readers import this one only when they have something to raise.
"""

from __future__ import annotations

import gzip
import tarfile
import zipfile

from headrace._core.errors import ReadError

try:
    from lzma import LZMAError
except ImportError:  # Python can be built without it
    LZMAError = OSError  # type: ignore[assignment,misc]


class DamagedError(ReadError):
    """The bytes of an archive or a compressed file are not what its format allows."""


class TruncatedError(DamagedError, EOFError):
    """Compressed data ends before its end marker."""


class GzipError(DamagedError, gzip.BadGzipFile):
    """A gzip file is corrupt, or is not one."""


class XzError(DamagedError, LZMAError):
    """An xz or lzma file is corrupt, or is not one."""


class TarError(DamagedError, tarfile.ReadError):
    """A tar archive is truncated or corrupt, or is not one."""


class ZipError(DamagedError, zipfile.BadZipFile):
    """A zip archive is truncated or corrupt, or is not one."""


class UnsupportedError(ReadError, NotImplementedError):
    """An archive is encrypted, or uses a feature that cannot be read."""


BY_FORMAT: dict[str, type[ReadError]] = {
    "gzip": GzipError,
    "lzma": XzError,
    "tar": TarError,
    "zip": ZipError,
    "truncated": TruncatedError,
    "unsupported": UnsupportedError,
}
