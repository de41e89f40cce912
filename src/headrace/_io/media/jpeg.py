"""Decodes JPEGs with libjpeg-turbo, and finds the damage that Pillow would paint grey."""

from __future__ import annotations

import re
from functools import cache
from typing import Any, NamedTuple

from headrace._core.imports import require
from headrace._core.settings import Limits
from headrace._io.media.errors import PictureError, check_pixels

MAGIC = b"\xff\xd8\xff"
_BASELINE, _PROGRESSIVE, _FIRST_METADATA = 0xC0, 0xC2, 0xE0
_EXIF = 0xE1  # also of XMP, which may turn a picture too
# Frames of the usual kinds, tables and metadata.
_SEGMENTS = frozenset({_BASELINE, 0xC1, _PROGRESSIVE, 0xC4, 0xDB, 0xDD, *range(0xE0, 0xF0), 0xFE})
_SCAN = b"\xff\xda"
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")  # those that a length follows
_WHOLE_BLOCKS = bytes([0, 63, 0])  # how a scan's header ends, unless it is progressive
_MOST_SCANS = 500  # each is a pass over the whole picture, and may take only ten bytes
_MOST_PADDING = 8
_READ_AHEAD = 16  # more than the unused bytes that the library may leave out of its count
_DAMAGE = re.compile("Corrupt JPEG data|Premature end|Inconsistent progression")
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0x(\w\w)")


class Header(NamedTuple):
    """What a JPEG says before its pixels. ``is_plain`` means grey or three colours, and not CMYK."""

    width: int
    height: int
    is_plain: bool
    has_metadata: bool


@cache
def _library() -> Any:
    return require("simplejpeg", extra="images", purpose="Decoding an image")


def read_header(data: bytes, limits: Limits) -> Header | None:
    """Return the header, or None if this is not a JPEG with a regular one. Pillow then has the say."""
    if not data.startswith(MAGIC):
        return None
    at, found, last = 2, {}, len(data) - 10
    while at < last and data[at] == 0xFF and data[at + 1] in _SEGMENTS:
        found[data[at + 1]] = at
        at += 2 + int.from_bytes(data[at + 2 : at + 4])
    is_regular = at < last and data.startswith(_SCAN, at)
    is_one_scan = is_regular and _BASELINE in found and data[found[_BASELINE] + 9] == data[at + 4]
    if not is_one_scan and data.count(_SCAN, at) > _MOST_SCANS:
        raise PictureError(f"it has more than {_MOST_SCANS} scans, where an encoder writes about ten")
    if not is_regular:
        return None
    try:
        height, width, colours, _ = _library().decode_jpeg_header(data)
    except (ValueError, KeyError):  # the second, for a subsampling that it has no name for
        return None
    check_pixels(width, height, limits)
    return Header(width, height, colours not in ("CMYK", "YCCK"), _EXIF in found)


def decode_jpeg(data: bytes, header: Header, buffer: Any = None) -> Any:
    """Return height x width x colours bytes, as they are stored, or None if it is for Pillow to read or refuse.

    Damage shifts the rest of the picture, and often shows only when the data and the rows do not end together.
    """
    try:
        colours = "RGB" if header.is_plain else "CMYK"
        return _library().decode_jpeg(data, colours, buffer=buffer)
    except ValueError as error:
        if _DAMAGE.search(complaint := str(error)) and not _is_padding(complaint, data):
            raise PictureError(f"it is cut short or damaged ({complaint})") from None
    return None


def check_data(data: bytes, limits: Limits) -> None:
    """Look for damage in a JPEG that Pillow is to read.

    The library reports only its first complaint, so it gets a copy without the harmless flaws that headers have.
    """
    kept: dict[tuple[int, int], int] = {}  # the marker of each segment, by its start and stop
    at = 2
    while marker := _MARKER.search(data, at):
        start, kind = marker.start(), marker[0][1]
        at = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        if marker[0] == _SCAN:
            scan = data[start:at] if _PROGRESSIVE in kept.values() else data[start : at - 3] + _WHOLE_BLOCKS
            tidy = b"".join([data[:2], *(data[slice(*part)] for part in kept), scan, data[at:]])
            if header := read_header(tidy, limits):
                decode_jpeg(tidy, header)
            return
        if kind < _FIRST_METADATA:
            kept[start, at] = kind


def _is_padding(complaint: str, data: bytes) -> bool:
    """Say whether the complaint is of bytes that a camera has left unused: a few, or a run of zeros."""
    if not (left_over := _LEFT_OVER.search(complaint)):
        return False
    if (count := int(left_over[1])) <= _MOST_PADDING:
        return True
    zeros = bytes(count) + bytes([0xFF, int(left_over[2], 16)])
    return zeros in data and bytes(_READ_AHEAD) + zeros not in data  # more of them were decoded as pixels
