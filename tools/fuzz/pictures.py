"""Pictures, against Pillow, and ``.npy`` fields, against NumPy."""

import io
import zlib
from collections.abc import Iterator
from random import Random
from unittest.mock import patch

import numpy as np
from PIL import Image, ImageOps
from support.samples.pictures import saved, scene
from support.unpickling import no_unpickling

from headrace.datapipes.iter import IterableWrapper
from tools.fuzz.target import Target, expect, outcome


def _by_pillow(data: bytes) -> Iterator[np.ndarray]:
    with Image.open(io.BytesIO(data)) as image:
        if image.mode in ("1", "L", "P", "RGB") and not image.has_transparency_data:
            yield np.asarray(ImageOps.exif_transpose(image).convert("RGB")).transpose(2, 0, 1)


@patch.dict("os.environ", HEADRACE_MAX_IMAGE_PIXELS="1000000")
def check_picture(data: bytes) -> bool:
    """Both steps must give one verdict. The JPEG decoders may round differently."""
    whole = outcome(IterableWrapper([{"png": data}]).decode("png"))
    for crop in "center", "random":
        squares = outcome(IterableWrapper([data]).decode_image(None, 4, crop))
        expect([each.shape for each in squares.items], [(3, 4, 4)] * whole.whole)
    for theirs in outcome(_by_pillow(data), Exception).items if whole.whole else ():
        expect((ours := whole.items[0]["png"]).shape, theirs.shape)
        expect(np.allclose(ours, theirs, rtol=0, atol=8 * data.startswith(b"\xff\xd8")), True)
    return whole.whole


def pictures() -> Iterator[bytes]:
    image, turned = scene(17, 10), Image.Exif()
    turned[274] = 6
    for kind in "JPEG", "PNG", "WEBP", "TIFF":
        yield saved(image, kind, exif=turned)
    yield from (saved(image, kind) for kind in ("JPEG", "GIF", "BMP", "PPM", "JPEG2000"))
    yield from (saved(image.convert(mode)) for mode in ("L", "CMYK"))
    for mode in "LA", "I;16":
        yield from (saved(image.convert("L").convert(mode), kind) for kind in ("PNG", "TIFF"))
    yield saved(image, progressive=True)
    yield saved(image, restart_marker_blocks=1, subsampling=0)


def with_checksums(mutated: bytes, original: bytes, random: Random) -> bytes:
    """Put the CRCs of a PNG's chunks right."""
    data, at = bytearray(mutated), 8
    while data.startswith(b"\x89PNG") and (end := at + 8 + int.from_bytes(data[at : at + 4])) < len(data):
        data[end : end + 4], at = zlib.crc32(data[at + 4 : end]).to_bytes(4), end + 4
    return bytes(data)


@no_unpickling()
def check_array(data: bytes) -> bool:
    found = outcome(IterableWrapper([{"npy": data}]).decode("npy"))
    for ours in (sample["npy"] for sample in found.items):
        [theirs] = outcome(map(np.load, [io.BytesIO(data)])).items
        theirs = theirs.astype(theirs.dtype.newbyteorder("="))
        expect((ours.shape, ours.dtype, ours.tobytes()), (theirs.shape, theirs.dtype, theirs.tobytes()))
    return found.whole


def arrays() -> Iterator[bytes]:
    for dtype in "u1", ">i4", "<f2", "U2", "M8[s]", "i1,>u2":
        np.save(file := io.BytesIO(), np.arange(6).astype(dtype).reshape(2, 3).T)
        yield file.getvalue()


PICTURE = Target(pictures, check_picture, with_checksums)
ARRAY = Target(arrays, check_array)
