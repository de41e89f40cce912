"""Errors and warnings. Each error is a ``HeadraceError`` and also the type that TorchData raised."""

from __future__ import annotations

import os
import re
import sys
import warnings
from types import FrameType

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def redact(text: str) -> str:
    """Mask the passwords and query values of every URL in ``text``."""
    if ":/" not in text:
        return text
    text = re.sub(r"(?<=\w:/)(/?)[^/\s?#]*@", r"\1***@", text)
    # A URL may have been typed with a space in its path, so any later query counts.
    start, mark, rest = text.partition(":/")
    rest = re.sub(r"(?<=\S)\?(\S*[^\s'\".,:;)])", lambda query: "?" + _mask_query(query[1]), rest)
    return start + mark + rest


def _mask_query(query: str) -> str:
    pairs = (pair.partition("=") for pair in query.split("&"))
    # On Google Drive the id is all that tells one file from another.
    return "&".join(f"{k}={v if k == 'id' else '***'}" if equals else "***" for k, equals, v in pairs)


class HeadraceError(Exception):
    """The base of every error that headrace raises. Secrets in URLs never reach its message."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(*(redact(arg) if isinstance(arg, str) else arg for arg in args), **kwargs)


class ArgumentError(HeadraceError, ValueError):
    """An argument, or what a user's function returned, has a value that cannot be used."""


class ArgumentTypeError(HeadraceError, TypeError):
    """An argument or an item is of the wrong kind."""


class SizeError(ArgumentError, AssertionError):
    """A size is out of range."""


class NoLengthError(HeadraceError, TypeError):
    """The pipe cannot know its length without being read."""


class UsageError(HeadraceError, RuntimeError):
    """A pipe, iterator or loader was used in a way that its state does not allow."""


class CheckpointError(HeadraceError, ValueError):
    """Going on from this checkpoint would lose or repeat items."""


class LimitError(HeadraceError, ValueError):
    """The input is past one of the adjustable limits."""


class NotFoundError(HeadraceError, FileNotFoundError):
    """Nothing has that name or matches that pattern."""


class ReadError(HeadraceError, OSError):
    """A file is truncated, corrupt, or changed while it was being read."""


class ChecksumError(HeadraceError, RuntimeError):
    """A file's digest is missing or is not the expected one."""


class MissingExtraError(HeadraceError, ModuleNotFoundError):
    """An optional package is needed and not installed."""


def invalidated(owner: object) -> UsageError:
    return UsageError(
        f"This iterator has been invalidated: another pass over the same {type(owner).__name__} has begun, "
        "and it allows one at a time. To read it twice at once, use .fork(2)."
    )


def other_version(what: str, found: object, known: int) -> CheckpointError:
    return CheckpointError(
        f"The {what} has format version {found!r}, but this headrace reads version {known}. Upgrade headrace."
    )


def user_frame() -> tuple[FrameType, int]:
    """Return the nearest frame outside headrace, and how far it is above the caller."""
    frame, depth = sys._getframe(1), 0
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def warn(message: str) -> None:
    """Issue a ``UserWarning`` that points at the user's code."""
    warnings.warn(redact(message), UserWarning, stacklevel=user_frame()[1] + 1)
