"""What every handle does, whether it is of a plain file, a compressed one, or a member of an archive."""

import io
import pickle
import random
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support.samples.archives import ARCHIVES, CODECS, piped, zip_of
from support.servers.server import Server

import headrace as hr
from headrace.datapipes.iter import IterableWrapper
from headrace.datapipes.utils import StreamWrapper


def saved(save):
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


FILES = {
    "array.npy": saved(lambda file: np.save(file, np.arange(1000))),
    "empty": b"",
    "image.png": saved(lambda file: Image.new("RGB", (5, 3), "red").save(file, "PNG")),
    "inner.zip": zip_of({"a": b"first", "b": b"second"}),
    "large": random.Random(0).randbytes(20_000) * 60,
    "text.txt": "one\ntwo\r\n\nMüller".encode(),
}
KINDS = ["plain", *CODECS, *ARCHIVES, "one-way tar", "one-way zip", "http tar.gz", "http zip", "memory tar"]


@pytest.fixture(scope="module", params=KINDS)
def handles(request, tmp_path_factory):
    """A function that makes a whole pass, and only then hands over its streams, by name."""
    how, _, kind = request.param.rpartition(" ")
    folder = tmp_path_factory.mktemp("handles")
    with Server() as server:
        if kind not in ARCHIVES:
            for name, data in FILES.items():
                (folder / name).write_bytes(CODECS.get(kind, bytes)(data))
            pipe = hr.files(folder) if kind == "plain" else hr.files(folder).decompress()
        else:
            (folder / "a").write_bytes(data := ARCHIVES[kind](FILES))
            places = {"": folder / "a", "http": server.add("a", data).url}
            pipe = hr.files(places[how]) if how in places else piped("a", data, how == "one-way")
            pipe = pipe.load_from_archive()
        yield lambda: dict(zip(FILES, [stream for _, stream in pipe], strict=True))


def test_late_reads_in_any_order(handles):
    assert {name: stream.read() for name, stream in reversed(handles().items())} == FILES


def test_reads_from_several_threads(handles):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda stream: stream.read(), handles().values())) == list(FILES.values())


def test_readinto(handles):
    stream, buffer = handles()["large"], bytearray(700_000)
    assert stream.readinto(buffer) == 700_000
    assert buffer == FILES["large"][:700_000]
    assert stream.readinto(buffer) == 500_000
    assert stream.readinto(buffer) == 0


def test_lines(handles):
    streams = handles()
    assert streams["text.txt"].readline(2) == b"on"
    assert list(streams["text.txt"]) == [b"e\n", b"two\r\n", b"\n", "Müller".encode()]
    assert streams["large"].readlines() == io.BytesIO(FILES["large"]).readlines()
    assert list(streams["empty"]) == []


def test_any_reads_and_seeks_agree_with_a_file(handles):
    sizes = st.sampled_from([0, 1, 5000, 70_000, 600_000, 1_200_000])
    calls = st.one_of(
        st.tuples(st.sampled_from(["read", "readline", "seek"]), sizes),
        st.tuples(st.just("seek"), st.integers(-9, 9), st.sampled_from([1, 2])),
        st.just(("read",)),
    )
    stream, file = handles()["large"], io.BytesIO(FILES["large"])

    @settings(max_examples=settings().max_examples // 2)
    @given(calls)
    def check(call):
        assert getattr(stream, call[0])(*call[1:]) == getattr(file, call[0])(*call[1:])
        assert stream.tell() == file.tell()

    assert stream.seekable()
    check()


def test_closing_one_leaves_the_others(handles):
    streams = handles()
    with streams["text.txt"] as stream:
        assert isinstance(stream, StreamWrapper)
        assert stream.read(3) == b"one"
    stream.close()
    assert stream.closed
    with pytest.raises(ValueError, match="closed file"):
        stream.read()
    assert streams["large"].read() == FILES["large"]


def test_a_pickled_copy_goes_on_from_the_same_place(handles):
    for name, stream in handles().items():
        stream.read(3)
        assert pickle.loads(pickle.dumps(stream)).read() == stream.read() == FILES[name][3:]


def test_libraries_on_top(handles):
    streams = handles()
    assert Image.open(streams["image.png"]).getpixel((4, 2)) == (255, 0, 0)
    assert np.load(streams["array.npy"]).tolist() == list(range(1000))
    assert io.TextIOWrapper(streams["text.txt"], "utf-8").read() == "one\ntwo\n\nMüller"
    assert zipfile.ZipFile(streams["inner.zip"]).read("b") == b"second"


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_a_member_pickles_without_the_rest_of_its_archive(kind, tmp_path):
    (tmp_path / "a").write_bytes(data := ARCHIVES[kind](FILES))
    [(_, described)] = hr.files(tmp_path / "a").load_from_archive("large")
    [(_, in_memory)] = piped("a", data).load_from_archive("text.txt")
    assert len(pickle.dumps(described)) < 2000 > len(pickle.dumps(in_memory))


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
@pytest.mark.parametrize("kind", ["tar", "tar.gz", "zip", "rar"])
def test_thousands_of_shuffled_handles_need_few_descriptors(kind, tmp_path):
    for shard in range(500):
        members = {str(n): b"%d" % n for n in range(10 * shard, 10 * shard + 10)}
        (tmp_path / f"{shard}.{kind}").write_bytes(ARCHIVES[kind](members))
    program = """
import os, resource, sys
import headrace as hr
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
os.environ["HEADRACE_SPOOL_MEMORY_BYTES"] = "1000"
held = list(hr.files(sys.argv[1]).load_from_archive().shuffle())
print(sum(stream.read(9).decode() == os.path.basename(path) for path, stream in held))
"""
    result = subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True, text=True)
    assert result.stdout.strip() == "5000", result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only a fork hands an open file to workers")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("wrap", [lambda file: file, StreamWrapper], ids=["bare", "wrapped"])
def test_forked_workers_read_all_of_a_file_that_the_user_has_opened(tmp_path, wrap):
    lines = [b"%099d" % number for number in range(20_000)]
    (tmp_path / "a").write_bytes(b"\n".join(lines))
    with open(tmp_path / "a", "rb") as file:
        pipe = IterableWrapper([("a", wrap(file))], deepcopy=False).readlines(return_path=False)
        with hr.Loader(pipe.sharding_filter().batch(500), workers=2, start_method="fork", seed=0) as loader:
            assert sorted(line for batch in loader for line in batch) == lines
        assert file.tell() == 0
