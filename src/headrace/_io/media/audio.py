"""WAV, FLAC, MP3 and Ogg as float32 samples, at any rate.

FLAC and MP3 go to miniaudio, which is the fastest at FLAC and prints nothing. The rest go to libsndfile.
"""

from __future__ import annotations

import io
import re
from functools import cache
from typing import Any

from headrace._core.imports import require
from headrace._core.settings import Limits
from headrace._io.media.containers import MediaError, after_id3, check_ogg, truncated, whole_wav
from headrace._io.media.mp3 import mp3_frames

SUFFIXES = ("wav", "wave", "flac", "mp3", "ogg", "oga", "opus")

_RATES = range(1000, 1_536_001)  # outside them a header is corrupt, and a resampler's filters grow huge
_BLOCK = 1 << 16
_UNKNOWN_LENGTH = (1 << 63) - 1
_FLAC_HEADER_CUT, _FLAC_HEADER_BYTES = re.compile(rb"\xff([\xf8\xf9]|\Z)"), 16


def check_installed() -> None:
    for module in ("numpy", "miniaudio", "soundfile", "soxr"):
        _module(module)


def decode_audio(data: bytes, limits: Limits, sample_rate: int | None, mono: bool) -> tuple[Any, int]:
    """Return the samples and their rate. They are time x channels, or if ``mono`` the mean of the channels."""
    samples, rate = _samples(data, limits)
    if mono:
        samples = _mean(samples)
    if sample_rate is None or sample_rate == rate:
        return samples, rate
    if rate not in _RATES:
        raise MediaError(f"its header claims a rate of {rate:,} Hz, which cannot be resampled")
    _check_size(samples.size * sample_rate // rate, limits)
    return _module("soxr").resample(samples, rate, sample_rate, "HQ"), sample_rate


@cache
def _module(name: str) -> Any:
    return require(name, extra="audio", purpose="Decoding audio")


def _samples(data: bytes, limits: Limits) -> tuple[Any, int]:
    start = after_id3(data)
    magic = data[start : start + 4]
    if magic == b"fLaC":
        return _flac(data[start:], limits)
    if magic in (b"RIFF", b"RIFX", b"RF64") and data.startswith(b"WAVE", start + 8):
        return _by_libsndfile(whole_wav(data[start:]), limits)
    if magic == b"OggS":
        check_ogg(data[start:])
        return _by_libsndfile(data[start:], limits)
    return _mp3(data, start, limits)


def _mean(samples: Any) -> Any:
    channels = samples.shape[1]
    if channels == 1:
        return samples[:, 0]
    total = samples[:, 0] + samples[:, 1]  # mean(axis=1) takes ten times as long
    for channel in range(2, channels):
        total += samples[:, channel]
    total /= channels
    return total


def _check_size(values: int, limits: Limits) -> None:
    if 4 * values > limits.max_record_bytes:
        raise limits.exceeded("max_record_bytes", f"The audio would decode to {4 * values:,} bytes, more")


def _room(length: int, channels: int, limits: Limits) -> Any:
    _check_size(length * channels, limits)
    return _module("numpy").empty((length, channels), "float32")


def _check_length(found: int, claimed: int) -> None:
    if found != claimed:
        raise MediaError(
            f"it is truncated or corrupt: it should have {claimed:,} samples, and {found:,} decode"
        )


def _flac(data: bytes, limits: Limits) -> tuple[Any, int]:
    ffi, lib = _module("miniaudio").ffi, _module("miniaudio").lib
    flac = lib.ma_dr_flac_open_memory(data, len(data), ffi.NULL)
    if not flac:
        raise MediaError("its FLAC header is truncated or corrupt")
    try:
        # A frame that fails its checksum is passed over, which shows only against a stated length.
        if not (length := flac.totalPCMFrameCount):
            return _flac_of_no_length(data, limits)
        samples = _room(length + 1, flac.channels, limits)
        found = lib.ma_dr_flac_read_pcm_frames_f32(flac, length + 1, ffi.from_buffer("float[]", samples))
        if found > length:
            raise MediaError(f"its header claims {length:,} samples, but more follow")
        _check_length(found, length)
        return samples[:length], flac.sampleRate
    finally:
        lib.ma_dr_flac_close(flac)


def _flac_of_no_length(data: bytes, limits: Limits) -> tuple[Any, int]:
    """libsndfile finds any cut within a frame, but for one in its header. That shows as bytes that add nothing."""
    samples, rate = _by_libsndfile(data, limits)
    if stub := _FLAC_HEADER_CUT.search(data, len(data) - _FLAC_HEADER_BYTES):
        try:
            before = len(_by_libsndfile(data[: stub.start()], limits)[0])
        except MediaError:  # they were the end of a whole frame
            before = None
        if before == len(samples):
            raise truncated("it ends within the header of a frame")
    return samples, rate


def _mp3(data: bytes, start: int, limits: Limits) -> tuple[Any, int]:
    frames = mp3_frames(data, start)
    ffi, lib = _module("miniaudio").ffi, _module("miniaudio").lib
    samples, mp3 = _room(frames.length, frames.channels, limits), ffi.new("ma_dr_mp3 *")
    if not lib.ma_dr_mp3_init_memory(mp3, frames.data, len(frames.data), ffi.NULL):
        raise truncated("it has no frame that decodes")
    try:
        if (mp3.sampleRate, mp3.channels) != (frames.rate, frames.channels):
            raise MediaError("its frames disagree about the rate or the channels")
        found = lib.ma_dr_mp3_read_pcm_frames_f32(mp3, frames.length, ffi.from_buffer("float[]", samples))
    finally:
        lib.ma_dr_mp3_uninit(mp3)
    if found < frames.length - frames.unusable:
        _check_length(found, frames.length)
    if missing := frames.length - found:  # silence takes their place, so that times stay right
        samples[missing:], samples[:missing] = samples[:found].copy(), 0
    return samples[frames.delay : max(frames.length - frames.padding, 0)], frames.rate


def _by_libsndfile(data: bytes, limits: Limits) -> tuple[Any, int]:
    soundfile = _module("soundfile")
    try:
        with _forward_reader()(_Bytes(data)) as sound:
            if sound.frames != _UNKNOWN_LENGTH:
                samples = sound.read(out=_room(sound.frames, sound.channels, limits))
                _check_length(len(samples), sound.frames)
                return samples, sound.samplerate
            blocks = [sound.read(_BLOCK, "float32", always_2d=True)]
            while len(blocks[-1]):
                _check_size(len(blocks) * blocks[0].size, limits)
                blocks.append(sound.read(_BLOCK, "float32", always_2d=True))
            return _module("numpy").concatenate(blocks), sound.samplerate
    except soundfile.LibsndfileError as error:
        raise MediaError(
            f"it is corrupt, or of a codec that libsndfile lacks ({error.error_string})"
        ) from None


@cache
def _forward_reader() -> Any:
    """Return a ``SoundFile`` that does not seek after each read, which fails in a FLAC of no stated length."""
    return type("ForwardReader", (_module("soundfile").SoundFile,), {"seekable": lambda _: False})


class _Bytes(io.BytesIO):
    """Stays put at an impossible seek, since an error in libsndfile's callback would only be printed."""

    def seek(self, offset: int, whence: int = 0, /) -> int:
        try:
            return super().seek(offset, whence)
        except (ValueError, OverflowError):
            return self.tell()
