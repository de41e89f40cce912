"""Sound, video and pictures whose content is known, as bytes."""

import io
from functools import cache

import numpy as np

# Each suffix with its format and subtype in libsndfile.
SOUNDS = {
    "wav": ("WAV", "PCM_16"),
    "flac": ("FLAC", "PCM_16"),
    "mp3": ("MP3", None),
    "ogg": ("OGG", "VORBIS"),
    "opus": ("OGG", "OPUS"),
}
# Each kind of video with its container, its codec and the options of both.
_OPEN_GROUPS = {"x264-params": "open-gop=1:keyint=8:scenecut=0:b-adapt=0:bframes=3"}
VIDEOS = {
    "mp4": ("mp4", "libx264", _OPEN_GROUPS, {}),
    "fragments.mp4": ("mp4", "libx264", {"g": "8"}, {"movflags": "frag_keyframe+empty_moov"}),
    "mkv": ("matroska", "libx264", _OPEN_GROUPS, {}),
    "webm": ("webm", "libvpx", {"g": "8"}, {}),
    "live.webm": ("webm", "libvpx", {"g": "8"}, {"live": "1"}),
    "avi": ("avi", "mpeg4", {"g": "8", "bf": "2", "qmax": "2"}, {}),
}
FRAMES, _GREY_STEP = 40, 6


def tone(hertz=440, rate=48000, length=24000):
    return np.sin(2 * np.pi * hertz * np.arange(length) / rate) / 2


def sound_of(samples, suffix="wav", rate=48000, subtype=None, **options):
    import soundfile

    file, (format, usual) = io.BytesIO(), SOUNDS[suffix]
    soundfile.write(file, samples, rate, subtype or usual, **{"format": format, **options})
    return file.getvalue()


@cache
def sound(suffix):
    return sound_of(tone(), suffix)


def video_of(pictures, kind="mp4", rotation=0, mirrored=False):
    import av

    file, (format, codec, options, of_container) = io.BytesIO(), VIDEOS[kind]
    with av.open(file, "w", format=format, container_options=of_container) as container:
        stream = container.add_stream(codec, 10, options=options)
        stream.codec_context.height, stream.codec_context.width = pictures[0].shape[:2]
        stream.codec_context.thread_count = 1
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        for picture in pictures:
            frame = av.VideoFrame.from_ndarray(picture, "rgb24").reformat(format="yuv420p", threads=1)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


@cache
def video(kind="mp4"):
    """Return a clip of 48 x 32 pixels, each of whose frames shows its number as a grey."""
    return video_of([np.full((32, 48, 3), _GREY_STEP * n, np.uint8) for n in range(FRAMES)], kind)


def numbers_shown(frames):
    return [round(frame.mean() / _GREY_STEP) for frame in frames]


def picture_of(pixels, format="PNG"):
    from PIL import Image

    Image.fromarray(pixels).save(file := io.BytesIO(), format)
    return file.getvalue()


def decoded(suffix, data, **options):
    from headrace.datapipes.iter import IterableWrapper

    [sample] = IterableWrapper([{"__key__": "a", f".{suffix}": data}]).decode(**options)
    return sample[f".{suffix}"]
