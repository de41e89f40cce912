"""MP4, Matroska and AVI as upright RGB frames, by FFmpeg on the calling thread."""

from __future__ import annotations

import io
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from typing import Any

from headrace._core.imports import require
from headrace._core.settings import Limits
from headrace._io.media.containers import MediaError, check_avi, check_matroska, check_mp4, truncated
from headrace._io.media.errors import check_pixels

SUFFIXES = ("mp4", "m4v", "mov", "3gp", "mkv", "webm", "avi")

# FFmpeg is told the format. Left to guess, it would also follow playlists to other files and URLs.
_CONTAINERS = (
    (rb"....(ftyp|moov|mdat|wide|free|skip)", "mov", check_mp4),
    (rb"\x1aE\xdf\xa3", "matroska", check_matroska),
    (rb"RIFF....AVI ", "avi", check_avi),
)


def check_installed() -> None:
    _module("numpy"), _module("av")


def decode_video(data: bytes, limits: Limits, frames: int | None, size: int | None) -> Any:
    """Return uint8 frames x 3 x height x width: the middle frame of each of ``frames`` equal parts, or all.

    With ``size``, the middle square of each is scaled to that.
    """
    row = next((row for row in _CONTAINERS if re.match(row[0], data, re.DOTALL)), None)
    if row is None:
        raise MediaError("it is none of MP4, QuickTime, Matroska, WebM and AVI")
    _, demuxer, check = row
    check(data)
    av = _module("av")
    # No protocol is allowed, and no decoder either until the size has been checked.
    options = {"protocol_whitelist": "none", "codec_whitelist": "none", "threads": "1"}
    # A title that is not UTF-8 is no error from PyAV 19 on, which needs Python 3.12 and has no such argument.
    lenient = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}
    try:
        with av.open(io.BytesIO(data), format=demuxer, options=options, **lenient) as container:
            stream = _video_stream(container, limits)
            packets = _packets(container, stream, len(data))
            choose = _by_count if demuxer == "avi" else _by_time  # AVI does not say when a frame is shown
            return _stacked(choose(stream.codec_context, packets, frames), size, limits)
    except av.FFmpegError as error:
        raise MediaError(f"it is corrupt, or of a codec that FFmpeg lacks ({error.strerror})") from None


@cache
def _module(name: str) -> Any:
    return require(name, extra="video", purpose="Decoding a video")


def _video_stream(container: Any, limits: Limits) -> Any:
    cover = _module("av").stream.Disposition.attached_pic
    stream = next((each for each in container.streams.video if not each.disposition & cover), None)
    if stream is None:
        raise MediaError("it has no video track")
    if (codec := stream.codec_context) is None:
        raise MediaError("it is corrupt, or of a codec that FFmpeg lacks")
    check_pixels(codec.width, codec.height, limits)
    codec.thread_count = 1
    # The frames may claim another size than the container. FFmpeg counts their rows with padding.
    most = min(limits.max_image_pixels + 64 * codec.height, (1 << 31) - 1)
    codec.options = {"max_pixels": str(most), "err_detect": "crccheck"}
    return stream


def _packets(container: Any, stream: Any, size: int) -> list[Any]:
    packets: list[Any] = []
    for packet in container.demux(stream):
        size -= packet.size  # a table of frames may name the same bytes again and again
        if packet.is_corrupt or size < 0:
            raise MediaError(f"its frame {len(packets):,} is truncated or corrupt")
        if packet.size:
            packets.append(packet)
    if not packets:
        raise truncated("it has no frames")
    if len(packets) < (listed := sum(entry.size > 0 for entry in stream.index_entries)):
        raise MediaError(f"it is truncated or corrupt: it lists {listed:,} frames, and has {len(packets):,}")
    return packets


def _places(count: int, frames: int | None) -> dict[int, list[int]]:
    """Map the number of each frame that is wanted to its places in the result. A short clip's frames repeat."""
    if not count:
        raise truncated("it has no frame that decodes")
    places, parts = defaultdict(list), frames or count
    for part in range(parts):
        places[(2 * part + 1) * count // (2 * parts)].append(part)
    return places


def _decoded(codec: Any, packets: Iterable[Any]) -> Iterator[Any]:
    codec.flush_buffers()
    for packet in chain(packets, [None]):
        for frame in codec.decode(packet):
            if frame.is_corrupt:
                raise MediaError("one of its frames is corrupt")
            yield frame


def _by_count(codec: Any, packets: list[Any], frames: int | None) -> Iterator[tuple[Any, list[int], int]]:
    """Yield each wanted frame with its places and their total, having decoded all of them once to count them."""
    count = sum(1 for _ in _decoded(codec, packets))
    places = _places(count, frames)
    for number, frame in enumerate(_decoded(codec, packets)):
        if number in places:
            yield frame, places.pop(number), frames or count
    if places:
        raise MediaError("one of its frames is corrupt")


def _by_time(codec: Any, packets: list[Any], frames: int | None) -> Iterator[tuple[Any, list[int], int]]:
    """Like ``_by_count``, but decode only from the key frame before each wanted frame."""
    times = [packet.pts for packet in packets]
    keys = [number for number, packet in enumerate(packets) if packet.is_keyframe]
    starts = [times[key] for key in keys]
    if None in times or len(set(times)) < len(times) or keys[:1] != [0] or starts != sorted(starts):
        yield from _by_count(codec, packets, frames)
        return
    shown = sorted(each.pts for each in packets if each.pts >= starts[0] and _is_shown(each, codec))
    runs: list[tuple[int, dict[int, list[int]]]] = []  # each a packet to begin at, and the times wanted of it
    last = 0
    for number, places in _places(len(shown), frames).items():
        key = bisect_right(starts, shown[number]) - 1
        if (frames and key > last) or not runs:
            runs.append((keys[key], {}))
        runs[-1][1][shown[number]], last = places, key
    for start, wanted in runs:
        for frame in _decoded(codec, map(packets.__getitem__, range(start, len(packets)))):
            if frame.pts in wanted:
                yield frame, wanted.pop(frame.pts), frames or len(shown)
                if not wanted:
                    break
        else:
            raise MediaError("one of its frames is corrupt")


def _is_shown(packet: Any, codec: Any) -> bool:
    """Say whether it is a frame of the clip: not cut by an edit list, nor one that VP8 only refers to."""
    return not packet.is_discard and (codec.name != "vp8" or bool(memoryview(packet)[0] & 16))


def _stacked(chosen: Iterator[tuple[Any, list[int], int]], size: int | None, limits: Limits) -> Any:
    clip, converter = None, _module("av").video.reformatter.VideoReformatter()
    for frame, places, total in chosen:
        check_pixels(frame.width, frame.height, limits)
        if clip is None:  # later frames of another size are scaled to this one's
            matrix, width, height = _display_matrix(frame), frame.width, frame.height
            if size:
                width, height = (round(side * size / min(width, height)) for side in (width, height))
                check_pixels(width, height, limits)
        flags = _module("av").video.reformatter.Interpolation
        rgb = converter.reformat(
            frame, width, height, "rgb24", interpolation=flags.BILINEAR, threads=1
        ).to_ndarray()
        if size:
            top, left = (height - size) // 2, (width - size) // 2
            rgb = rgb[top : top + size, left : left + size]
        pixels = _upright(rgb.transpose(2, 0, 1), *matrix)
        if clip is None:
            if total * pixels.size > limits.max_record_bytes:
                what = f"Choose fewer frames= or a frame_size=, since {total:,} frames take more bytes"
                raise limits.exceeded("max_record_bytes", what)
            clip = _module("numpy").empty((total, *pixels.shape), "uint8")
        for place in places:
            clip[place] = pixels
    return clip


def _display_matrix(frame: Any) -> tuple[int, int, int, int]:
    """Return a, b, c and d, by which the stored point (x, y) is shown at (ax + cy, bx + dy)."""
    if (found := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1, 0, 0, 1
    a, b, _, c, d, *_ = memoryview(bytes(found)).cast("i")
    return a, b, c, d


def _upright(pixels: Any, a: int, b: int, c: int, d: int) -> Any:
    if abs(b) > abs(a):
        pixels, a, d = pixels.transpose(0, 2, 1), c, b
    return pixels[:, :: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
