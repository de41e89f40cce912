"""What holds for every kind of archive."""

import gzip
import io
import os
import pickle
import random
import tarfile
import zipfile
from itertools import islice

import pytest
from support.samples.archives import ARCHIVES, Link, contents, piped, rar_of, tar_of, zip_of
from support.servers.server import Cut, Server

import headrace as hr
from headrace._core.errors import CheckpointError, LimitError, ReadError
from headrace._core.settings import Limits
from headrace._io.archives.detection import members as members_of
from headrace._io.streams.source import BytesSource
from headrace._io.streams.stream import source_of
from headrace.datapipes.iter import IterableWrapper
from headrace.datapipes.utils import StreamWrapper
from headrace.testing import check_resume

MEMBERS = {"a.txt": b"1\n2\n", "d/b.jpg": b"3" * 5000, "d/e/c.txt": b"4\n5\n6\n", "z": b"7" * 40_000}
each_kind = pytest.mark.parametrize("kind", ["tar", "tar.gz", "zip", "rar"])


class Counting(io.BytesIO):
    given = 0

    def read(self, size=-1):
        data = super().read(size)
        self.given += len(data)
        return data


@pytest.fixture
def shards(kind, tmp_path):
    for name in "01":
        (tmp_path / f"{name}.{kind}").write_bytes(ARCHIVES[kind](MEMBERS))
    return tmp_path


@pytest.mark.parametrize("kind", ARCHIVES)
@pytest.mark.parametrize("name", ["a", "a.zip", "a.tar", "a.txt"])
def test_the_content_decides_the_kind(kind, name):
    assert contents(piped(name, ARCHIVES[kind](MEMBERS)).load_from_archive()) == list(MEMBERS.items())


@each_kind
def test_an_empty_archive_has_no_members(kind):
    assert list(piped("a", ARCHIVES[kind]({})).load_from_archive()) == []


def test_what_is_no_archive_is_an_error():
    with pytest.raises(ReadError, match=r"a\.gz is not a tar, zip or rar archive.*decompress"):
        list(piped("a.gz", gzip.compress(b"text")).load_from_archive())


@each_kind
def test_a_path_is_the_archives_and_the_members(kind, shards, monkeypatch):
    monkeypatch.chdir(shards)
    paths = [path for path, _ in IterableWrapper([f"./0.{kind}"]).load_from_archive()]
    assert paths == [os.path.normpath(f"0.{kind}/{name}") for name in MEMBERS]


@each_kind
def test_no_name_leads_outside(kind):
    names = {"/etc/a": "etc/a", "../../b": "b", "./d/../../c": "c", "d//e/./f": "d/e/f", "..g": "..g"}
    for name, safe in names.items():
        assert contents(piped("a", ARCHIVES[kind]({name: b"x"})).load_from_archive()) == [(safe, b"x")]
    data = ARCHIVES[kind](dict.fromkeys(names, b"x"))
    assert [name for name, _ in members_of(BytesSource("a", data), Limits())] == list(names.values())


@each_kind
def test_links_inside_are_files_and_the_others_are_named(kind, tmp_path):
    (tmp_path / "secret").write_text("secret")
    inside = {"early": Link("d/file"), "d/file": b"data", "d/late": Link("../early")}
    outside = {
        "out": Link(tmp_path / "secret"),
        "up": Link("../d/file"),
        "loop": Link("loop"),
        "dir": Link("d"),
    }
    archive, expected = piped("a", ARCHIVES[kind](inside | outside)), [(name, b"data") for name in inside]
    with pytest.raises(OSError, match="out -> .*, up -> .*, loop -> loop, dir -> d.*masks"):
        contents(archive.load_from_archive())
    assert contents(archive.load_from_archive(["early", "d/*"])) == expected
    assert contents(archive.load_from_archive().skip_errors(1)) == expected
    assert contents(piped("a", ARCHIVES[kind](inside)).load_from_archive("early")) == [("early", b"data")]


@each_kind
def test_masks_match_the_whole_name(kind):
    archive = piped("a", ARCHIVES[kind]({f"./{name}": data for name, data in MEMBERS.items()}))
    assert list(dict(contents(archive.load_from_archive("*.txt")))) == ["a.txt", "d/e/c.txt"]
    assert list(dict(contents(archive.load_from_archive(["z", "d/*.jpg", "c.txt"])))) == ["d/b.jpg", "z"]


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_no_loader_keeps_macos_companions(kind):
    members = {"._a": b"1", "a": b"2", "d/._b": b"3", "d/c._d": b"4"}
    archive = piped("a", ARCHIVES[kind](members))
    for form in ("load_from_archive", f"load_from_{kind}", f"read_from_{kind}"):
        assert contents(getattr(archive, form)()) == [("a", b"2"), ("d/c._d", b"4")]


@each_kind
@pytest.mark.parametrize("outer", ["tar", "tar.gz", "zip"])
@pytest.mark.parametrize("one_way", [False, True])
def test_an_archive_inside_an_archive(kind, outer, one_way):
    data = ARCHIVES[outer](dict.fromkeys("xy", ARCHIVES[kind](MEMBERS)))
    found = contents(list(piped("a", data, one_way).load_from_archive().load_from_archive()))
    assert found == [(f"{inner}/{name}", data) for inner in "xy" for name, data in MEMBERS.items()]


@each_kind
@pytest.mark.parametrize("ranges", [False, True])
def test_straight_from_http_through_a_cut_connection(kind, ranges):
    data = ARCHIVES[kind](MEMBERS)
    with Server() as server:
        url = server.add("a", data, ranges=ranges, faults=[Cut(len(data) // 2)]).url
        assert [stream.read() for _, stream in hr.files(url).load_from_archive()] == list(MEMBERS.values())
        assert len(server.requests) == 2


def test_nesting_past_the_limit(monkeypatch):
    data = tar_of(MEMBERS)
    for _ in range(20):
        data = gzip.compress(data)
    with pytest.raises(LimitError, match="HEADRACE_MAX_NESTING"):
        list(piped("a", data).load_from_archive())
    monkeypatch.setenv("HEADRACE_MAX_NESTING", "2")
    pipe = piped("a", zip_of({"b": tar_of({"c": zip_of(MEMBERS)})})).load_from_archive().load_from_archive()
    assert len(list(pipe)) == 1
    with pytest.raises(LimitError, match="a/b/c"):
        list(pipe.load_from_archive())


@pytest.fixture
def low_limit(monkeypatch):
    monkeypatch.setenv("HEADRACE_MAX_EXPANSION", "20")
    monkeypatch.setenv("HEADRACE_EXPANSION_GRACE_BYTES", "2000000")


@pytest.mark.parametrize("sizes", [[3_000_000], [30_000] * 100])
@pytest.mark.parametrize("kind", ["tar.gz", "zip"])
def test_expansion_past_the_limit(kind, sizes, low_limit):
    data = ARCHIVES[kind]({str(n): bytes(size) for n, size in enumerate(sizes)})
    with pytest.raises(LimitError, match="bomb"):
        list(piped("a", data).load_from_archive())


def test_nested_layers_expand_together_though_each_alone_is_within_the_limit(low_limit):
    inner = zip_of({"zeros": bytes(500_000)})
    pipe = piped("a", zip_of(dict.fromkeys("abcdef", inner))).load_from_archive().load_from_archive()
    with pytest.raises(LimitError, match="bomb"):
        list(pipe)


def test_a_few_very_compressible_members_are_no_bomb_however_often_they_are_read(low_limit):
    members = {"noise": random.Random(0).randbytes(200_000)} | dict.fromkeys(
        "abc", gzip.compress(bytes(1 << 20))
    )
    held = IterableWrapper(list(piped("a", tar_of(members)).load_from_archive("?")), deepcopy=False)
    for _ in range(5):
        assert [len(stream.read()) for _, stream in held.decompress()] == [1 << 20] * 3


@each_kind
def test_resume(kind, shards):
    pipe = hr.files(shards).load_from_archive()
    assert [data for _, data in check_resume(pipe)] == [*MEMBERS.values()] * 2
    assert len(check_resume(pipe.read_from_stream())) == 8
    assert len(check_resume(pipe.shuffle(buffer_size=3))) == 8
    assert len(check_resume(hr.files(shards).load_from_archive("*.txt").readlines())) == 10


@each_kind
def test_marks_are_the_same_for_streams_and_for_bytes(kind, shards):
    def marks(pipe):
        loader = hr.Loader(pipe, seed=0)
        return [loader.state_dict()["lanes"] for _ in loader]

    pipe = hr.files(shards).load_from_archive()
    assert marks(pipe) == marks(pipe.read_from_stream())


@pytest.mark.parametrize("kind", ["tar", "stored.zip"])
def test_a_resume_seeks(kind):
    data = ARCHIVES[kind]({str(n): bytes(10_000) for n in range(1000)})

    def loader(file):
        return hr.Loader(
            IterableWrapper([0]).map(lambda _: ("a", file)).load_from_archive().read_from_stream()
        )

    first, second = loader(Counting(data)), loader(file := Counting(data))
    list(islice(first, 990))
    second.load_state_dict(first.state_dict())
    assert [path for path, _ in second] == [f"a/{n}" for n in range(990, 1000)]
    assert file.given < len(data) // 10


def test_shuffled_handles_of_a_compressed_tar_are_inflated_once(monkeypatch):
    monkeypatch.setenv("HEADRACE_SPOOL_MEMORY_BYTES", "1000000")
    members = {str(n): random.Random(n).randbytes(50_000) for n in range(100)}
    file = Counting(data := gzip.compress(tar_of(members), 0))
    pipe = IterableWrapper([("a", file)], deepcopy=False).load_from_tar().shuffle()
    assert dict(contents(pipe)) == members
    assert len(data) <= file.given < 1.1 * len(data)


@each_kind
@pytest.mark.parametrize("within_the_first_member", [False, True])
def test_a_checkpoint_refuses_a_changed_archive(kind, shards, within_the_first_member):
    pipe = IterableWrapper([shards / f"0.{kind}"]).load_from_archive()
    first, second = (hr.Loader(pipe.readlines() if within_the_first_member else pipe) for _ in "12")
    next(iter(first))
    second.load_state_dict(first.state_dict())
    (shards / f"0.{kind}").write_bytes(ARCHIVES[kind](MEMBERS | {"z": b"8" * 40_000}))
    with pytest.raises(CheckpointError, match="has changed"):
        list(second)


@each_kind
def test_a_pipe_pickles_during_a_pass(kind, shards):
    pipe = hr.files(shards).load_from_archive()
    items = iter(pipe)
    next(items)
    assert len(list(pickle.loads(pickle.dumps(pipe)))) == 1 + len(list(items)) == 8


@pytest.mark.parametrize(("kind", "old_type"), [("tar", tarfile.ReadError), ("zip", zipfile.BadZipFile)])
def test_the_old_loaders_warn_and_then_raise(kind, old_type):
    with (
        pytest.warns(UserWarning, match="Unable to extract") as caught,
        pytest.raises(old_type, match="a.bad"),
    ):
        list(getattr(piped("a.bad", b"junk" * 200), f"load_from_{kind}")())
    assert len(caught) == 1


def test_a_tar_that_has_only_changed_is_not_called_corrupted(tmp_path):
    (path := tmp_path / "a.tar").write_bytes(tar_of({"a": b"a"}))
    [(name, stream)] = hr.files(path)
    stream.read(1)
    stream.seek(0)
    source_of(stream).release()
    path.write_bytes(tar_of({"a": bytes(20_000)}))
    with pytest.raises(hr.HeadraceError, match="was changed"):  # a warning would be an error
        list(IterableWrapper([(name, stream)], deepcopy=False).load_from_tar())


@pytest.mark.parametrize("item", ["a.tar", ("a.tar", b"bytes"), ("a.tar", io.StringIO()), (1, io.BytesIO())])
def test_the_old_loaders_take_only_binary_streams(item):
    with pytest.raises(TypeError):
        list(IterableWrapper([item]).load_from_tar())


def test_length_is_the_one_given():
    assert len(piped("a", b"").load_from_tar(length=3)) == 3
    with pytest.raises(TypeError, match=r"ZipArchiveLoader instance doesn't have valid length$"):
        len(piped("a", b"").load_from_zip())


def test_a_wrapper_closes_with_its_last_member():
    wrapper = StreamWrapper(io.BytesIO(tar_of(MEMBERS)))
    streams = [stream for _, stream in IterableWrapper([("a", wrapper)], deepcopy=False).load_from_tar()]
    for stream in streams:
        assert not wrapper.closed
        stream.close()
    assert wrapper.closed


@pytest.mark.parametrize(
    ("step", "pack"),
    [
        ("load_from_zip", zip_of),
        ("load_from_rar", rar_of),
        ("read_from_tar", tar_of),
        ("read_from_zip", zip_of),
    ],
)
def test_each_older_loader_resumes(step, pack, tmp_path):
    (tmp_path / "archive").write_bytes(pack(MEMBERS))
    pipe = getattr(hr.files(tmp_path), step)()
    assert [data for _, data in check_resume(pipe)] == [*MEMBERS.values()]
    assert len(check_resume(pipe.shuffle(buffer_size=3))) == 4


def test_extract_resumes():
    pipe = IterableWrapper([(name, gzip.compress(data)) for name, data in MEMBERS.items()]).extract()
    assert check_resume(pipe) == [*MEMBERS.items()]
