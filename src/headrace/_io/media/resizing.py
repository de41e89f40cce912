"""Turns a picture's bytes into a cropped and resized square of pixels.

A JPEG is decoded whole. Stopping at the crop's last row would hide damage, and shrinking it in the decoder
aliases fine patterns, such as print, even where the crop is twelve times the result.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace._core.imports import require
from headrace._core.settings import Limits
from headrace._io.media import jpeg
from headrace._io.media.crops import Crop
from headrace._io.media.pictures import decode_rgb, is_turned

_LARGEST_KEPT = 64 << 20  # bytes of decoded pixels whose memory serves for the next picture


def require_packages() -> tuple[Any, Any]:
    """Import all that a ``Cropper`` needs. Return NumPy and the resizer."""
    *_, numpy, resizer = (
        require(name, extra="images", purpose="decode_image")
        for name in ("simplejpeg", "PIL.Image", "numpy", "cykooz_resizer")
    )
    return numpy, resizer


class Cropper:
    """Makes squares of ``size``, with Pillow's antialiased bilinear filter. It serves one thread, and starts none."""

    def __init__(self, size: int, limits: Limits) -> None:
        self._numpy, self._simd = numpy, simd = require_packages()
        self._size, self._limits = size, limits
        self._resizer = simd.Resizer()
        self._options = simd.ResizeOptions(simd.ResizeAlg.convolution(simd.FilterType.bilinear))
        self._square = simd.ImageData(size, size, simd.PixelType.U8x3)
        self._buffer = numpy.empty(0, "uint8")

    def square(self, data: bytes, choose: Callable[[int, int], Crop]) -> Any:
        """Return a read-only view of 3 x size x size bytes. ``choose`` gets the upright width and height."""
        header = jpeg.read_header(data, self._limits)
        pixels = None
        if header and header.is_plain and not is_turned(data, header):
            pixels = jpeg.decode_jpeg(data, header, self._room(header.width * header.height * 3))
        if pixels is None:
            pixels = decode_rgb(data, self._limits)
        return self._resized(pixels, choose(pixels.shape[1], pixels.shape[0]))

    def _room(self, count: int) -> Any:
        if len(self._buffer) < count <= _LARGEST_KEPT:
            self._buffer = self._numpy.empty(count, "uint8")
        return self._buffer if count <= len(self._buffer) else None

    def _resized(self, pixels: Any, crop: Crop) -> Any:
        simd, size = self._simd, self._size
        left, top, right, bottom = crop.window(pixels.shape[1], pixels.shape[0])
        width, height = right - left, bottom - top
        part = simd.ImageData(width, height, simd.PixelType.U8x3, pixels[top:bottom, left:right].tobytes())
        x, y = crop.left - left, crop.top - top
        # The resizer refuses a box that rounding has put a hair past the edge.
        self._options.crop_box = simd.CropBox(
            x, y, _within(x, crop.width, width), _within(y, crop.height, height)
        )
        self._resizer.resize(part, self._square, self._options)
        square = self._numpy.frombuffer(self._square.get_buffer(), "uint8")
        return square.reshape(size, size, 3).transpose(2, 0, 1)


def _within(start: float, length: float, end: int) -> float:
    return length if start + length <= end else end - start - 1e-9
