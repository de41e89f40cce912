"""The framing of gzip, against zlib, which checks all that RFC 1952 asks, and of the other codecs."""

import bz2
import gzip
import lzma
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from random import Random

import lz4.frame
import zstandard
from support.samples.archives import OneWay

from headrace._core.settings import Limits
from headrace._io.compression.codecs import DecodedSource, codec_of
from headrace._io.streams.file_objects import foreign_source
from headrace._io.streams.source import BytesSource
from tools.fuzz.target import Target, expect, outcome

_TEXT = b"".join(b"line %d\n" % (n * n) for n in range(40))
_DECODERS = {
    "gzip": lambda: zlib.decompressobj(31),
    "bz2": bz2.BZ2Decompressor,
    "lzma": lzma.LZMADecompressor,
    "zstd": lambda: zstandard.ZstdDecompressor(max_window_size=1 << 31).decompressobj(),
    "lz4": lz4.frame.LZ4FrameDecompressor,
}


def _reference(data: bytes, codec: str = "gzip") -> Iterator[bytes]:
    while True:
        inflater = _DECODERS[codec]()
        yield inflater.decompress(data)
        if not inflater.eof:
            raise EOFError
        if not (data := (inflater.unused_data or b"").lstrip(b"\0")):
            return


def check(data: bytes) -> bool:
    if codec_of(BytesSource("a", data)) not in (None, "gzip"):
        return False
    source = DecodedSource("a", foreign_source("a", OneWay(data, 1 + len(data) % 50)), "gzip", Limits())
    ours, theirs = outcome(source.blocks()), outcome(_reference(data), (zlib.error, EOFError))
    if theirs.whole or ours.whole:
        expect(ours.whole, theirs.whole)
        expect(b"".join(ours.items), gzip.decompress(data))
    return ours.whole


def reshape(mutated: bytes, original: bytes, random: Random) -> bytes:
    """Give a member with a bare header the trailer that its data needs."""
    at, inflater = mutated.rfind(b"\x1f\x8b\x08\0"), zlib.decompressobj(-15)
    with suppress(zlib.error):
        content = inflater.decompress(mutated[at + 10 :])
        if at >= 0 and inflater.eof:
            trailer = struct.pack("<II", zlib.crc32(content), len(content))
            return mutated[: len(mutated) - len(inflater.unused_data)] + trailer + inflater.unused_data[8:]
    return mutated


def seeds() -> Iterator[bytes]:
    plain = [
        gzip.compress(content, level, mtime=0) for content in (b"", b"ab" * 9, _TEXT) for level in (0, 9)
    ]
    yield from plain
    yield plain[3] + plain[0] + bytes(5) + plain[2] + bytes(3)
    fields = b"\x1f\x8b\x08\x1d" + bytes(6) + b"\6\0BC\2\0xy" + b"name\0comment\0"
    yield plain[3] + fields + plain[3][10:]
    checked = fields[:3] + b"\x1f" + fields[4:]
    yield checked + struct.pack("<H", zlib.crc32(checked) & 0xFFFF) + plain[3][10:]


def check_codec(data: bytes) -> bool:
    if (codec := codec_of(BytesSource("a", data))) is None:
        return False
    limits = Limits(expansion_grace_bytes=1 << 20)
    source = DecodedSource("a", foreign_source("a", OneWay(data, 1 + len(data) % 50)), codec, limits)
    ours = outcome(source.blocks())
    if ours.whole or sum(map(len, ours.items)) < 1 << 19:  # the reference has no limit
        theirs = outcome(_reference(data, codec), Exception)
        expect(ours.whole and b"".join(ours.items), theirs.whole and b"".join(theirs.items))
    return ours.whole


def frames() -> Iterator[bytes]:
    checked = zstandard.ZstdCompressor(write_checksum=True, write_content_size=False).compress
    for compress in (
        bz2.compress,
        partial(lzma.compress, preset=0),
        zstandard.compress,
        checked,
        lz4.frame.compress,
    ):
        yield compress(_TEXT)
        yield compress(b"a" * 99) + compress(b"") + bytes(4) + compress(b"b")
    yield lzma.compress(_TEXT, lzma.FORMAT_ALONE, preset=0)
    yield b"\x50\x2a\x4d\x18\2\0\0\0ab" + checked(_TEXT)


GZIP = Target(seeds, check, reshape)
CODECS = Target(frames, check_codec)
