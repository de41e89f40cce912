"""Which skipped errors ``cache_samples`` keeps in place of their samples, and what it makes of them later."""

from __future__ import annotations

import struct
import zlib

from headrace._cache.samples.encoding import Failure
from headrace._core.error_notes import ErrorContext, context_of
from headrace._core.errors import (
    ArgumentTypeError,
    ChecksumError,
    HeadraceError,
    LimitError,
    ReadError,
    redact,
)
from headrace._io.streams.source import NoRangesError
from headrace._pipes.transforms.skip_errors import causes_of

# Not TypeError or AttributeError: they also come of a wrong version of a package, and pass when that is mended.
_OF_BAD_DATA = (
    *(ValueError, LookupError, ArgumentTypeError, ArithmeticError, AssertionError, SyntaxError),
    *(EOFError, struct.error, zlib.error, ReadError, ChecksumError),
)
_OF_THE_DAY = (LimitError, NoRangesError, ConnectionError, TimeoutError)
_DECODERS = {"PIL", "gzip", "isal", "lzma", "_lzma", "soundfile", "tarfile", "zipfile", "zstandard"}
_CLIENTS = {"aiohttp", "botocore", "http", "httpx", "requests", "socket", "ssl", "urllib", "urllib3"}


def is_lasting(error: BaseException) -> bool:
    """Say whether the error, and each that led to it, is known to be of the data, and so would come again."""
    return all(map(_is_of_the_data, causes_of(error)))


def _is_of_the_data(error: BaseException) -> bool:
    from headrace._io.remote.errors import RemoteError

    package = type(error).__module__.partition(".")[0]
    if isinstance(error, (RemoteError, *_OF_THE_DAY)) or package in _CLIENTS or getattr(error, "errno", None):
        return False
    return isinstance(error, _OF_BAD_DATA) or package in _DECODERS or _raiser_of(error) in _DECODERS


def _raiser_of(error: BaseException) -> str:
    """Return the package that raised a bare ``OSError``, which is how decoders report a truncated file."""
    trace, module = error.__traceback__ if type(error) is OSError else None, ""
    while trace is not None:
        module = trace.tb_frame.f_globals.get("__name__", "")
        trace = trace.tb_next
    return module.partition(".")[0]


def failure_of(error: Exception, level: int) -> Failure:
    note, place, *_ = context_of(error)
    return Failure(level, type(error).__name__, redact(str(error)), note, place and redact(place))


def error_of(failure: Failure) -> Exception:
    """Return an error that ``skip_errors`` logs just as it did the real one."""
    error: Exception = type(failure.kind, (HeadraceError,), {})(failure.message)
    ErrorContext(failure.note, failure.place, 0).attach(error)
    return error
