import gzip
import io
import json
import pickle
import sys
from random import Random

import numpy as np
import pytest
from support import ROOT
from support.samples.archives import CODECS, tar_of
from support.samples.clips import SOUNDS, VIDEOS, decoded, picture_of, sound, video

import headrace as hr
from headrace._core.errors import LimitError
from headrace._io.media import audio
from headrace.datapipes.iter import IterableWrapper
from headrace.testing import check_resume

PIXELS = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)
PLANES = PIXELS.transpose(2, 0, 1)
PNG = picture_of(PIXELS)


def one(sample, *fields, **options):
    [found] = IterableWrapper([sample]).decode(*fields, **options)
    return found


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize("as_bytes", [False, True])
def test_a_shard_goes_to_batches(as_bytes, tmp_path):
    fields = {
        "JPG": picture_of(PIXELS, "JPEG"),
        "seg.png": PNG,
        "flac": sound("flac"),
        "mp4": video(),
        "json.gz": gzip.compress(b'{"n": 1}'),
        "cls": b"7\n",
        "txt": "\ufeffcafé".encode(),
        "npy": npy(np.arange(3, dtype=">i4")),
    }
    (tmp_path / "a.tar").write_bytes(tar_of({f"{n}.{k}": v for n in range(2) for k, v in fields.items()}))
    members = hr.files(tmp_path / "a.tar").load_from_archive()
    samples = (members.read_from_stream() if as_bytes else members).webdataset().shuffle()
    [batch] = samples.decode(sample_rate=16000, frames=4).batch(2).collate()
    shapes = {
        ".JPG": (3, 6, 8),
        ".seg.png": (3, 6, 8),
        ".flac": (8000,),
        ".mp4": (4, 3, 32, 48),
        ".npy": (3,),
    }
    assert {key: tuple(batch[key].shape[1:]) for key in shapes} == shapes
    assert np.array_equal(batch[".seg.png"][1], PLANES) and batch[".npy"][0].tolist() == [0, 1, 2]
    assert (batch[".cls"].tolist(), batch[".json.gz"]["n"].tolist()) == ([7, 7], [1, 1])
    assert list(batch[".txt"]) == ["café"] * 2


def test_a_table_of_the_hub(tmp_path):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    row = {
        "photo": {"bytes": PNG, "path": None},
        "pages": [{"bytes": PNG, "path": "misnamed.jpg"}, None, {"bytes": None, "path": None}],
        "speech": {"bytes": sound("mp3"), "path": "a.mp3"},
        "paper": {"bytes": b"%PDF-1.4", "path": "a.pdf"},
        "id": b"12",
    }
    parquet.write_table(pyarrow.Table.from_pylist([row]), tmp_path / "a.parquet")
    [found] = hr.files(tmp_path / "a.parquet").parse_parquet().decode()
    assert np.array_equal(found["photo"], PLANES) and np.array_equal(found["pages"][0], PLANES)
    assert found["photo"].flags.writeable and found["photo"].flags.c_contiguous
    assert (found["pages"][1:], found["paper"], found["id"]) == ([None, None], row["paper"], b"12")
    assert found["speech"]["sampling_rate"] == 48000


def test_a_cell_without_bytes_does_not_open_its_path(tmp_path):
    (path := tmp_path / "a.png").write_bytes(PNG)
    with pytest.raises(hr.HeadraceError, match="the field 'photo': it has no bytes"):
        one({"photo": {"bytes": None, "path": str(path)}})


def test_bytes_are_known_by_their_content():
    formats = "JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF"
    assert {one({"x": picture_of(PIXELS, format)})["x"].shape for format in formats} == {(3, 6, 8)}
    assert {len(one({"x": sound(suffix)}, sample_rate=8000)["x"]) for suffix in SOUNDS} == {4000}
    assert {len(one({"x": video(kind)}, frames=2)["x"]) for kind in VIDEOS} == {2}
    assert one({"x": [npy(np.arange(2))]})["x"][0].tolist() == [0, 1]
    with pytest.raises(hr.HeadraceError, match="the field 'x' as a picture"):
        one({"x": PNG[:60]})


def test_other_fields_stay_as_they_are():
    starts = b"\xff\xd8\xff", b"\xff\xd8\xff\xe0", PNG[:8], b"BM", b"GIF89a", b"II*\0", b"P6", b"ID3", b"fLaC"
    tails = b" is how such a file begins, they say", Random(0).randbytes(64), b""
    sample = {f"x{n}": data for n, data in enumerate(start + tail for start in starts for tail in tails)}
    sample |= {".bin": PNG, ".bin.gz": gzip.compress(PNG), ".pth": io.BytesIO(PNG), ".pkl": pickle.dumps([1])}
    sample |= {
        ".jpg": PLANES,
        ".json": "[1]",
        ".cls": 7,
        ".wav": None,
        "tokens": [1, 2],
        3: b"7",
        "txt": b"a",
    }
    [found] = IterableWrapper([sample], deepcopy=False).decode()
    assert found is not sample and [key for key in sample if found[key] is not sample[key]] == []
    assert sample[".pth"].read() == PNG


def test_decoding_twice_is_decoding_once():
    sample = {
        ".png": PNG,
        ".wav": sound("wav"),
        ".json": b'"[1]"',
        ".txt": b"a",
        "x": {"bytes": PNG, "path": ""},
    }
    np.testing.assert_equal(one(one(sample)), one(sample))


def test_only_the_named_fields_are_decoded_and_they_must_be():
    found = one({".png": PNG, ".bin": PNG, ".cls": b"1"}, "bin", ".cls", "jpg")
    assert found[".png"] == PNG and np.array_equal(found[".bin"], PLANES) and found[".cls"] == 1
    with pytest.raises(hr.HeadraceError, match=r"none of the fields \['pil'\] among \['.png'\]"):
        one({".png": PNG}, "pil")
    with pytest.raises(hr.HeadraceError, match="neither its suffix nor its content"):
        one({"x": b"abc"}, "x")


def test_a_path_in_a_named_field_is_not_passed_off_as_decoded(tmp_path):
    (path := tmp_path / "a.png").write_bytes(PNG)
    for field, value in ("path", "a.png"), ("image", path), ("wav", "https://example.org/a.WAV?x=1"):
        with pytest.raises(hr.HeadraceError, match=f"'{field}' has only its path.*read_bytes"):
            one({field: value}, field)
    rows = IterableWrapper([{"path": "a.png"}]).map(lambda path: (tmp_path / path).read_bytes(), "path")
    assert np.array_equal(rows.decode("path").take(1)[0]["path"], PLANES)
    assert one({"x": PNG, "caption": "a.png"}, "x", "caption")["caption"] == "a.png"
    assert one({".txt": "a.png"}, "txt") == {".txt": "a.png"}


def test_files(tmp_path):
    (tmp_path / "a.png").write_bytes(PNG)
    [(name, pixels)] = hr.files(tmp_path).decode()
    assert name.endswith("a.png") and np.array_equal(pixels, PLANES)


@pytest.mark.parametrize("codec", CODECS)
def test_compressed_fields(codec):
    data = CODECS[codec](b"[1, 2]")
    assert decoded(f"json.{codec}", data) == [1, 2]
    with pytest.raises(hr.HeadraceError, match=rf"a\.json\.{codec}"):
        decoded(f"json.{codec}", data[:-3])


@pytest.mark.parametrize(
    ("suffix", "data", "cause"),
    [
        ("jpg", picture_of(PIXELS, "JPEG")[:-20], "as a picture"),
        ("jpg", b"<html>Not found</html>", "is a web page"),
        ("png", b"", "as a picture"),
        ("json", b'{"a": ', "as JSON"),
        ("json", b"[" * 100_000, "as JSON"),
        ("txt", b"\xff", "as text"),
        ("cls", b"cat", "as an integer"),
        ("npy", npy(np.arange(9))[:-1], "claims 72 bytes"),
        ("npy", npy(np.arange(9)).replace(b"(9,), }" + b" " * 12, b"(9000000000000,), }"), "claims 72,000,"),
        ("npy", npy(np.array([{}])), "pickled objects"),
        ("npy", pickle.dumps([1]), "as an array"),
        ("flac", sound("flac")[:-9], "as audio"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_field_is_named_and_costs_only_its_sample(suffix, data, cause):
    with pytest.raises(hr.HeadraceError, match=rf"a\.{suffix} .*{cause}"):
        decoded(suffix, data)
    pipe = IterableWrapper([{".id": b"1"}, {f".{suffix}": data}, {".id": b"2"}]).decode().skip_errors(1)
    assert list(pipe) == [{".id": 1}, {".id": 2}]


def test_limits(monkeypatch):
    monkeypatch.setenv("HEADRACE_MAX_IMAGE_PIXELS", "47")
    monkeypatch.setenv("HEADRACE_EXPANSION_GRACE_BYTES", "1000")
    with pytest.raises(LimitError, match=r"a\.png.*8 x 6 pixels"):
        decoded("png", PNG)
    with pytest.raises(LimitError, match="bomb"):
        decoded("txt.gz", gzip.compress(bytes(1 << 20)))


def test_wrong_arguments_and_items(monkeypatch):
    pipe = IterableWrapper([{".cls": b"1"}])
    for wrong in {"frames": 0}, {"sample_rate": 16e3}, {"frame_size": (2, 2)}:
        with pytest.raises(hr.HeadraceError, match=next(iter(wrong))):
            pipe.decode(**wrong)
    with pytest.raises(TypeError, match="names of fields"):
        pipe.decode(int)
    with pytest.raises(TypeError, match=r"above \.batch"):
        list(pipe.batch(2).decode())
    audio._module.cache_clear()
    monkeypatch.setitem(sys.modules, "soxr", None)
    with pytest.raises(ModuleNotFoundError, match=r"\[audio\]"):
        pipe.decode(sample_rate=16000)


def spoken(number):
    return {".cls": b"%d" % number, ".wav": sound("wav")[: 99 if number == 4 else None]}


def numbered():
    samples = IterableWrapper(range(12)).map(spoken).shuffle(buffer_size=4)
    return samples.decode(sample_rate=8000).skip_errors(1).map(label)


def label(sample):
    return sample[".cls"]


def test_resume():
    assert sorted(check_resume(numbered)) == [n for n in range(12) if n != 4]


def test_a_stored_checkpoint_resumes():
    sample = json.loads((ROOT / "tests/golden/decode-checkpoint-v3.json").read_text())
    loader = hr.Loader(numbered())
    loader.load_state_dict(sample["state"])
    assert list(loader) == sample["rest"]


def test_workers_decode_after_this_process_has():
    samples = [{".cls": b"%d" % n, ".mp4": video(), ".flac": sound("flac")} for n in range(4)]
    pipe = IterableWrapper(samples).decode(sample_rate=16000, frames=2)
    here = list(pipe)
    with hr.Loader(pipe, workers=2) as loader:
        np.testing.assert_equal(sorted(loader, key=label), here)


def test_an_index_above_is_dealt_by_position(tmp_path):
    (tmp_path / "a.tar").write_bytes(tar_of({f"{n}.cls": b"%d" % n for n in range(20)}))
    pipe = (
        hr.files(tmp_path / "a.tar").load_from_archive().webdataset().indexed().shuffle().decode().map(label)
    )
    order = list(hr.Loader(pipe, seed=1))
    assert order == list(hr.Loader(pipe, seed=1, lanes=3)) != sorted(order) == list(range(20))
    assert hr.explain(pipe, workers=3).to_dict()["warnings"] == []


@pytest.mark.parametrize("step", [lambda pipe: pipe.decode(), lambda pipe: pipe.decode_image("png", 4)])
def test_explain_flags_decoding_above_a_shuffle(step):
    def kinds(pipe):
        return [each["kind"] for each in hr.explain(pipe).to_dict()["warnings"]]

    samples = IterableWrapper([{".png": PNG}])
    assert kinds(step(samples).shuffle()) == ["decoding-above-shuffle"]
    assert kinds(step(samples).skip_errors(1).map(dict).shuffle(buffer_size=50)) == ["decoding-above-shuffle"]
    assert kinds(step(samples.shuffle())) == []
