import struct
from random import Random

import numpy as np
import pytest
from support.samples.clips import SOUNDS, decoded, sound, sound_of, tone

import headrace as hr
from headrace._core.errors import LimitError

soundfile = pytest.importorskip("soundfile")


def samples(suffix, data, **options):
    return decoded(suffix, data, **options)["array"]


def with_flac_length(length):
    data = sound("flac")
    return data[:21] + (int.from_bytes(data[21:26]) >> 36 << 36 | length).to_bytes(5) + data[26:]


@pytest.mark.parametrize("suffix", SOUNDS)
def test_the_samples_and_their_rate_whatever_the_file_is_called(suffix):
    for name in suffix, "wav":
        audio = decoded(name, sound(suffix))
        assert (audio["array"].dtype, audio["array"].shape) == (np.float32, (24000,))
        assert audio["sampling_rate"] == 48000
        assert abs(audio["array"] - tone()).mean() < (1e-4 if suffix in ("wav", "flac") else 0.01)


@pytest.mark.parametrize(
    ("suffix", "subtype", "options"),
    [
        *(("wav", subtype, {}) for subtype in ("PCM_U8", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW")),
        ("wav", None, {"endian": "BIG"}),
        ("wav", None, {"format": "RF64"}),
        ("wav", None, {"format": "WAVEX"}),
        ("flac", "PCM_S8", {}),
        ("flac", "PCM_24", {}),
    ],
)
def test_every_depth_has_the_same_scale(suffix, subtype, options):
    data = sound_of(tone(length=999), suffix, subtype=subtype, **options)
    assert abs(samples(suffix, data) - tone(length=999)).max() < 0.02


@pytest.mark.parametrize(("suffix", "count"), [("flac", 2), ("mp3", 2), ("wav", 5)])
def test_channels_are_averaged_or_come_after_time(suffix, count):
    channels = np.stack([tone(200 * (n + 1)) for n in range(count)], axis=1)
    data = sound_of(channels, suffix)
    assert abs(samples(suffix, data) - channels.mean(axis=1)).mean() < 0.01
    assert abs(decoded(suffix, data, sample_rate=16000, mono=False) - channels[::3]).mean() < 0.01


@pytest.mark.parametrize(("rate", "hertz"), [(44100, 440), (44100, 7000), (48000, 3000), (8000, 3000)])
def test_a_resampled_tone_is_that_tone_at_the_new_rate(rate, hertz):
    found = decoded("flac", sound_of(tone(hertz, rate, rate), "flac", rate, "PCM_24"), sample_rate=16000)
    assert (found.dtype, found.shape) == (np.float32, (16000,))
    assert abs(found - tone(hertz, 16000, 16000))[500:-500].max() < 1e-3


@pytest.mark.parametrize("hertz", [8200, 12000, 21000])
def test_what_the_new_rate_cannot_hold_does_not_alias(hertz):
    found = decoded("wav", sound_of(tone(hertz, 44100), "wav", 44100, "FLOAT"), sample_rate=16000)
    assert abs(found[500:-500]).max() < 1e-5


@pytest.mark.parametrize("suffix", SOUNDS)
def test_a_cut_or_a_hole_is_an_error_and_nothing_is_printed(suffix, capfd):
    data, random = sound(suffix), Random(0)
    pages = [at for at in range(len(data)) if data.startswith((b"OggS", b"\xff\xf8", b"\xff\xfb"), at)]
    cuts = [data[:at] for at in (*range(60), *random.sample(range(len(data)), 40), *pages[:20], -1)]
    holes = [data[:at] + data[at + 77 :] for at in random.sample(range(len(data) // 3, len(data) - 77), 10)]
    for damaged in cuts + holes:
        with pytest.raises(hr.HeadraceError, match=rf"Cannot decode a\.{suffix} as audio"):
            decoded(suffix, damaged)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("suffix", ["flac", "ogg", "opus"])
def test_a_flipped_bit_is_an_error_where_there_are_checksums(suffix):
    for at in Random(1).sample(range(200, len(sound(suffix))), 30):
        data = bytearray(sound(suffix))
        data[at] ^= 8
        with pytest.raises(hr.HeadraceError, match="corrupt"):
            decoded(suffix, data)


def test_a_length_that_is_too_small_is_an_error():
    wav = sound("wav")[:40] + struct.pack("<I", 1000) + sound("wav")[44:]
    for suffix, data in ("wav", wav), ("flac", with_flac_length(1000)):
        with pytest.raises(hr.HeadraceError, match="claims 1,000 .*but more follow"):
            decoded(suffix, data)


@pytest.mark.parametrize("suffix", ["flac", "mp3", "opus"])
def test_a_second_file_joined_on_is_not_dropped(suffix):
    try:
        found = samples(suffix, sound(suffix) * 2)
    except hr.HeadraceError:
        return
    assert len(found) >= 48000


def test_huge_claims_are_refused(monkeypatch):
    with pytest.raises(LimitError, match=r"a\.flac.*HEADRACE_MAX_RECORD_BYTES"):
        decoded("flac", with_flac_length(2**36 - 1))
    with pytest.raises(hr.HeadraceError, match="a rate of 1 Hz"):
        decoded("wav", sound_of(tone(), rate=1), sample_rate=16000)
    monkeypatch.setenv("HEADRACE_MAX_RECORD_BYTES", "90000")
    for suffix, data in *((suffix, sound(suffix)) for suffix in SOUNDS), ("flac", with_flac_length(0)):
        with pytest.raises(LimitError):
            decoded(suffix, data)
    with pytest.raises(LimitError):
        decoded("wav", sound_of(tone(length=5000), rate=8000), sample_rate=48000)


@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0xFFFFFFFF])
def test_a_wav_that_was_written_to_a_pipe(size):
    data, size = sound("wav"), struct.pack("<I", size)
    assert np.array_equal(
        samples("wav", data[:4] + size + data[8:40] + size + data[44:]), samples("wav", data)
    )


def test_a_flac_that_was_written_to_a_pipe():
    assert np.array_equal(samples("flac", with_flac_length(0)), samples("flac", sound("flac")))
    with pytest.raises(hr.HeadraceError, match="corrupt"):
        decoded("flac", with_flac_length(0)[:-300])


def test_a_flac_of_no_length_that_is_cut_in_the_header_of_a_frame():
    data = with_flac_length(0)
    first = data.index(b"\xff\xf8")
    third = data.index(data[first : first + 4] + b"\2")
    for kept in range(1, 9):
        with pytest.raises(hr.HeadraceError, match="truncated|corrupt"):
            decoded("flac", data[: third + kept])


def test_a_whole_flac_of_no_length_may_end_as_a_frame_begins():
    clips = ((n, sound_of(tone(length=n), "flac")) for n in range(100, 5000))
    length, data = next(clip for clip in clips if clip[1].endswith(b"\xff"))
    assert len(samples("flac", data[:21] + bytes([data[21] & 0xF0, 0, 0, 0, 0]) + data[26:])) == length


@pytest.mark.parametrize("suffix", ["mp3", "flac", "wav"])
def test_tags_round_the_sound(suffix):
    data = b"ID3\3\0\0\0\0\1\2" + b"\xff" * 130 + sound(suffix) + b"TAG" + b"x" * 125
    assert np.array_equal(samples(suffix, data), samples(suffix, sound(suffix)))


def test_an_mp3_without_its_first_frames_keeps_all_the_others():
    data = sound("mp3")
    starts = [at for at in range(len(data)) if data.startswith(b"\xff\xfb", at)]
    assert [len(samples("mp3", data[at:])) // 1152 for at in starts[1:4]] == [22, 21, 20]


def test_no_samples():
    assert decoded("wav", sound_of(tone(length=0)), sample_rate=16000).shape == (0,)
