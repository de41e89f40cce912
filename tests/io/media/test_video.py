import os
import struct
from random import Random

import numpy as np
import pytest
from support.samples.clips import FRAMES, VIDEOS, decoded, numbers_shown, sound, video, video_of

import headrace as hr
from headrace._core.errors import LimitError

pytest.importorskip("av")


def patched(data, box, offset, *numbers):
    struct.pack_into(f">{len(numbers)}I", data := bytearray(data), data.rindex(box) + offset, *numbers)
    return data


@pytest.mark.parametrize("kind", VIDEOS)
def test_evenly_spaced_frames_are_those_of_the_whole_clip(kind):
    whole = decoded(kind, video(kind))
    assert (whole.dtype, whole.shape) == (np.uint8, (FRAMES, 3, 32, 48))
    assert numbers_shown(whole) == list(range(FRAMES))
    assert numbers_shown(decoded(kind, video(kind), frames=4)) == [5, 15, 25, 35]
    for count in 1, 3, 7, 39, 100:
        middles = [int((n + 0.5) * FRAMES / count) for n in range(count)]
        assert np.array_equal(decoded(kind, video(kind), frames=count), whole[middles])


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_frames_are_upright_and_rgb(turns, mirrored):
    stored = np.zeros((32, 48, 3), np.uint8)
    stored[:16, :16, 0] = stored[16:, :32, 2] = 255
    shown = np.rot90(stored, turns)[:, :: -1 if mirrored else 1].transpose(2, 0, 1)
    [found] = decoded("mp4", video_of([stored], rotation=90 * turns, mirrored=mirrored))
    assert found.shape == shown.shape and abs(found.astype(int) - shown).mean() < 8


def test_frame_size_keeps_the_middle_square():
    wide = np.zeros((32, 96, 3), np.uint8)
    wide[:, 24:72] = 200
    found = decoded("mp4", video_of([wide]), frames=2, frame_size=16)
    assert found.shape == (2, 3, 16, 16) and abs(found.astype(int) - 200).max() < 10


@pytest.mark.parametrize("kind", VIDEOS)
def test_a_cut_is_an_error_and_nothing_is_printed(kind, capfd):
    data, missed = video(kind), 0
    for at in Random(0).sample(range(len(data) - 300), 30):
        try:
            decoded(kind, data[:at], frames=2)
            missed += 1
        except hr.HeadraceError as error:
            assert f"Cannot decode a.{kind} as a video" in str(error)
    # One that states no length may be cut between two frames.
    assert missed <= (3 if "." in kind else 0)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("kind", VIDEOS)
def test_a_stretch_of_zeros_never_gives_fewer_frames(kind):
    data, errors = video(kind), 0
    # An MP4's table of times is last. Changed, it describes another cut of the clip.
    end = data.index(b"moov") if kind == "mp4" else len(data)
    for at in Random(0).sample(range(end - 200), 25):
        try:
            assert len(decoded(kind, data[:at] + bytes(200) + data[at + 200 :])) == FRAMES
        except hr.HeadraceError:
            errors += 1
    assert errors


def test_a_playlist_opens_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.mp4").write_bytes(video())
    for playlist in (
        b"ffconcat version 1.0\nfile other.mp4\n",
        b"#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\nother.mp4\n#EXT-X-ENDLIST\n",
    ):
        for suffix in "mp4", "avi", "mp3":
            with pytest.raises(hr.HeadraceError, match="it is none of"):
                decoded(suffix, playlist)
        assert decoded("m3u8", playlist) == playlist


def test_sound_is_not_a_video():
    with pytest.raises(hr.HeadraceError, match="it is none of MP4"):
        decoded("mp4", sound("wav"))


def test_huge_claims_are_refused(monkeypatch):
    with pytest.raises(LimitError, match=r"a\.mp4.*60,000 x 60,000 pixels"):
        decoded("mp4", patched(video(), b"avc1", 28, 60000 << 16 | 60000))
    with pytest.raises(hr.HeadraceError, match="claims 30,000,000 frames"):
        decoded("mp4", patched(video(), b"stsz", 8, 1, 30_000_000))
    monkeypatch.setenv("HEADRACE_MAX_RECORD_BYTES", "100000")
    with pytest.raises(LimitError, match="Choose fewer frames="):
        decoded("mp4", video())
    monkeypatch.setenv("HEADRACE_MAX_IMAGE_PIXELS", str(48 * 32))
    assert len(decoded("mp4", video(), frames=2)) == 2
    monkeypatch.setenv("HEADRACE_MAX_IMAGE_PIXELS", "1000")
    with pytest.raises(hr.HeadraceError):  # the container understates the size
        decoded("mp4", patched(video(), b"avc1", 28, 16 << 16 | 16), frames=2)


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="It counts threads as Linux shows them")
def test_no_thread_is_started(monkeypatch):
    from headrace._io.media import video as module

    data, upright, seen = video(), module._upright, set()
    monkeypatch.setattr(
        module, "_upright", lambda *a: seen.update(os.listdir("/proc/self/task")) or upright(*a)
    )
    before = set(os.listdir("/proc/self/task"))
    decoded("mp4", data, frames=2, frame_size=24)
    assert seen and seen <= before


def test_metadata_that_is_not_utf8_is_no_error():
    data = video("mp4")
    assert b"VideoHandler" in data
    clip = decoded("mp4", data.replace(b"VideoHandler", b"Vid\xe9oHandler"))
    assert np.array_equal(clip, decoded("mp4", data))
