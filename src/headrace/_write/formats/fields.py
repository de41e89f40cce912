"""The fields of a sample as files: encoded by their suffix, or else by their type. Nothing is pickled."""

from __future__ import annotations

import io
from collections.abc import Mapping
from numbers import Integral
from typing import Any

from headrace._core.imports import require
from headrace._io.media.decoders import INTEGER, JSON, TEXT
from headrace._io.media.pictures import SUFFIXES
from headrace._write.formats.base import UnwritableError, as_array, is_array
from headrace._write.formats.json_lines import to_json

_PICTURES = {"png": "PNG", "jpg": "JPEG", "jpeg": "JPEG", "webp": "WEBP", "tif": "TIFF", "tiff": "TIFF"}
_OPTIONS: dict[str, dict[str, Any]] = {"JPEG": {"quality": 95}, "WEBP": {"lossless": True, "exact": True}}
_MODES = {"PNG": ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"), "JPEG": ("L", "RGB"), "WEBP": ("RGB", "RGBA")}
_PICKLES = {"pickle", "pkl", "pyd", "pt", "pth"}
_ONLY_AS_BYTES = {*SUFFIXES, "npy", "npz", "wav", "flac", "mp3", "ogg", "opus", "m4a", "mp4", "webm", "mkv"}


def encoded(suffix: str, value: Any) -> tuple[str, bytes]:
    """Return a field's suffix and content. If the suffix does not say how to decode it, it gains one that does.

    >>> encoded(".cls", 7), encoded(".caption", "A cat")
    (('.cls', b'7'), ('.caption.txt', b'A cat'))
    """
    if isinstance(value, (bytes, bytearray, memoryview)):
        return suffix, bytes(value)
    if hasattr(value, "read"):
        if getattr(value, "seekable", bool)():
            value.seek(0)  # a step above may have looked at it
        return encoded(suffix, value.read())
    kind = suffix.rpartition(".")[2].lower()
    is_picture = hasattr(value, "getbands")
    if kind in JSON.suffixes:
        return suffix, to_json(value)
    if kind in INTEGER.suffixes and _is_integer(value):
        return suffix, b"%d" % int(value)
    if kind in _PICTURES and (is_picture or is_array(value)):
        return suffix, _picture(value, _PICTURES[kind])
    if kind == "npy" and is_array(value):
        return suffix, _npy(value)
    if kind in _PICKLES:
        raise UnwritableError("It would be a pickle, which can run any code. Name it .npy or .json instead.")
    if kind in _ONLY_AS_BYTES:
        raise UnwritableError(
            f"A value of type {type(value).__name__} cannot be written as .{kind}. Give the file's bytes."
        )
    if isinstance(value, str):
        if value.startswith("\ufeff"):  # readers of text take it off
            return suffix + ".json", to_json(value)
        return suffix if kind in TEXT.suffixes else suffix + ".txt", value.encode()
    if is_picture:
        return suffix + ".png", _picture(value, "PNG")
    if is_array(value) and (value.ndim or as_array(value).dtype.kind not in "biu"):
        return suffix + ".npy", _npy(value)
    if value is None or is_array(value) or isinstance(value, (int, float, list, tuple, Mapping)):
        return suffix + ".json", to_json(value)
    raise UnwritableError(
        f"A value of type {type(value).__name__} has no encoding, and nothing is pickled. Convert it to bytes, "
        "text, an array, a picture, or what JSON can hold."
    )


def _is_integer(value: Any) -> bool:
    if type(value) is int:
        return True
    if is_array(value):
        return not value.ndim and as_array(value).dtype.kind in "iu"
    return isinstance(value, Integral) and not isinstance(value, bool)


def _npy(value: Any) -> bytes:
    if (array := as_array(value)).dtype.hasobject:
        raise UnwritableError("An array of objects would be pickled. Give it a dtype, or make it a list.")
    file = io.BytesIO()
    require("numpy", extra="numpy", purpose="Writing arrays").save(file, array, allow_pickle=False)
    return file.getvalue()


def _picture(value: Any, kind: str) -> bytes:
    pillow = require("PIL.Image", extra="images", purpose="Writing pictures")
    if not hasattr(value, "getbands"):
        pixels = as_array(value)
        is_first, is_last = (pixels.ndim == 3 and pixels.shape[axis] in (1, 3, 4) for axis in (0, -1))
        if pixels.dtype != "uint8" or not pixels.size or (pixels.ndim != 2 and is_first == is_last):
            raise UnwritableError(
                f"An array of {pixels.dtype} with the shape {pixels.shape} is not clearly a picture. Give uint8 "
                "with 1, 3 or 4 channels first or last, or a Pillow image. Or name the field .npy."
            )
        pixels = pixels.transpose(1, 2, 0) if is_first else pixels
        value = pillow.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    if value.mode not in _MODES.get(kind, [value.mode]) or getattr(value, "n_frames", 1) > 1:
        raise UnwritableError(
            f"{kind} would change this picture of mode {value.mode}, or keep only one of its frames. Convert "
            "it, or give the file's bytes."
        )
    file = io.BytesIO()
    value.save(
        file, kind, exif=value.info.get("exif", b""), **_OPTIONS.get(kind, {})
    )  # it says which way is up
    return file.getvalue()
