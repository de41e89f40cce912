"""Pictures, however they were saved, as upright RGB pixels."""

from __future__ import annotations

import io
from functools import cache
from typing import Any

from headrace._core.errors import LimitError
from headrace._core.imports import is_installed, require
from headrace._core.settings import Limits
from headrace._io.media import jpeg
from headrace._io.media.errors import PictureError, check_pixels

# Pillow's formats, with their suffixes. No others are tried, since for some, such as EPS, it starts a program.
_FORMATS = {
    "JPEG": "jpg jpeg jpe jfif mpo",
    "PNG": "png apng",
    "WEBP": "webp",
    "TIFF": "tif tiff",
    "GIF": "gif",
    "BMP": "bmp",
    "PPM": "ppm pgm pbm pnm",
    "JPEG2000": "jp2 j2k jpx",
    "AVIF": "avif",
    "HEIF": "heic heif",  # if the program has registered a plug-in
}
SUFFIXES = tuple(" ".join(_FORMATS.values()).split())

_BITS, _PHOTOMETRIC, _ORIENTATION = 258, 262, 274  # tags of TIFF and EXIF
_WHITE_IS_ZERO = 0
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}


def decode_picture(data: bytes, limits: Limits | None = None) -> Any:
    """Return a NumPy array of 3 x height x width floats, from 0 for black to 1 for white.

    The picture is turned as its EXIF data says, and laid on white where it is transparent. Of an
    animation, it is the first frame. The format is found from the content.
    """
    limits = limits or Limits.from_environment()
    # Pillow paints the damaged part of a JPEG grey. It serves only where it is all that is installed.
    is_checked = data.startswith(jpeg.MAGIC) and _has_checking_decoder()
    pixels = decode_rgb(data, limits) if is_checked else _upright(data, limits)
    if pixels.ndim == 2:
        return _numpy().stack([pixels] * 3)
    pixels = pixels.transpose(2, 0, 1).astype("float32", order="C")
    pixels /= 255
    return pixels


@cache
def _has_checking_decoder() -> bool:
    return is_installed("simplejpeg")


def decode_rgb(data: bytes, limits: Limits) -> Any:
    """Return what ``decode_picture`` does, as a uint8 array of height x width x 3, which may be read-only.

    Unlike Pillow alone, it refuses a JPEG or a PNG whose data is damaged.
    """
    header = jpeg.read_header(data, limits)
    if header and header.is_plain and (pixels := jpeg.decode_jpeg(data, header)) is not None:
        if not is_turned(data, header):
            return pixels
        return _numpy().asarray(_pillow().fromarray(pixels).transpose(_turn_of_jpeg(data)))
    if data.startswith(jpeg.MAGIC):
        jpeg.check_data(data, limits)
    elif data.startswith(b"\x89PNG"):
        with _opened(data) as saved:
            saved.verify()  # its checksums, which loading leaves unread
    pixels = _upright(data, limits)
    if pixels.ndim == 2:
        return _numpy().stack([(pixels * 255).round().astype("uint8")] * 3, axis=2)
    return pixels


def is_turned(data: bytes, header: jpeg.Header) -> bool:
    """Say whether a JPEG is stored otherwise than upright."""
    return header.has_metadata and _turn_of_jpeg(data) is not None


def _turn_of_jpeg(data: bytes) -> Any:
    with _opened(data) as saved:
        return _turn(saved)


def _turn(saved: Any) -> Any:
    name = _TURNS.get(saved.getexif().get(_ORIENTATION))
    return name and _pillow().Transpose[name]


def _upright(data: bytes, limits: Limits) -> Any:
    """Return height x width x 3 bytes, or height x width floats for grey of more than 8 bits."""
    with _opened(data) as saved:
        check_pixels(saved.width, saved.height, limits)
        _check_one_page(saved)
        saved.load()  # first, since this turns a TIFF and takes its tag off
        image = saved if (turn := _turn(saved)) is None else saved.transpose(turn)
        if image.mode[0] in "IF":  # Pillow would clip these to 8 bits
            return _deep_grey(_numpy().asarray(image), saved)
        return _numpy().asarray(_as_rgb(image))


def _numpy() -> Any:
    return require("numpy", extra="images", purpose="Decoding an image")


def _pillow() -> Any:
    return require("PIL.Image", extra="images", purpose="Decoding an image")


def _opened(data: bytes) -> Any:
    pillow = _pillow()
    pillow.init()
    formats = [name for name in _FORMATS if name in pillow.OPEN]
    try:
        return pillow.open(io.BytesIO(data), formats=formats)
    except pillow.UnidentifiedImageError:
        advice = ". For HEIC, install pillow-heif and call its register_heif_opener()"
        raise PictureError(
            f"Pillow reads it as none of {', '.join(formats)}{advice if data[4:8] == b'ftyp' else ''}"
        ) from None
    except pillow.DecompressionBombError as error:
        raise LimitError(
            f"{error} If the picture is sound, raise PIL.Image.MAX_IMAGE_PIXELS and HEADRACE_MAX_IMAGE_PIXELS."
        ) from None


def _check_one_page(image: Any) -> None:
    """Refuse a TIFF of several pages. A second image of half the size or less is only a preview."""
    if image.format == "TIFF" and image.is_animated:
        side = max(image.size)
        image.seek(1)
        if max(image.size) > (side + 1) // 2:
            raise PictureError(f"it has {image.n_frames} pages, and all but the first would be lost")
        image.seek(0)


def _as_rgb(image: Any) -> Any:
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    white, coloured = _pillow().new("RGB", image.size, "white"), image.convert("RGBA")
    white.paste(coloured, mask=coloured)
    return white


def _deep_grey(values: Any, saved: Any) -> Any:
    """Scale a grey picture of more than 8 bits. ``saved`` is the image as it was opened, with its tags."""
    tags = getattr(saved, "tag_v2", {})
    if saved.mode == "I" and saved.format not in ("PNG", "PPM"):
        raise PictureError(
            "its pixels are signed or 32-bit integers, which do not say what is black and white"
        )
    grey = values.astype("float32")
    if saved.mode != "F":
        grey /= (1 << tags.get(_BITS, (16,))[0]) - 1
    elif not 0 <= grey.min() <= grey.max() <= 1:
        raise PictureError(
            f"its pixels are floats from {grey.min():g} to {grey.max():g}, and not from 0 to 1"
        )
    if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO:
        grey = 1 - grey
    if "transparency" in saved.info:
        grey[values == saved.info["transparency"]] = 1
    return grey
