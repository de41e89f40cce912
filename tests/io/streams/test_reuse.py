"""However a step gives an item twice, each use reads the bytes of its streams."""

import gzip
import io
import pickle
import random
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pytest
from support.samples.archives import ARCHIVES, OneWay

import headrace as hr
from headrace._io.archives import members as tar_members
from headrace.datapipes.iter import IterableWrapper
from headrace.datapipes.map import SequenceWrapper
from headrace.datapipes.utils import StreamWrapper
from headrace.testing import check_resume

CONTENTS = [b"first\n", b"second\n" * 900]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, content in enumerate(CONTENTS):
        Path(f"{number}.txt").write_bytes(content)
        Path(f"{number}.gz").write_bytes(gzip.compress(content))


def as_sample(pair):
    return {".txt": pair[1]}


def shard(kind):
    Path("shard").write_bytes(ARCHIVES[kind]({f"{n}.txt": content for n, content in enumerate(CONTENTS)}))
    return hr.files("shard").load_from_archive().webdataset()


def opened(open_file):
    return IterableWrapper(["0.txt", "1.txt"]).map(lambda path: {".txt": open_file(Path(path))})


SOURCES = {
    "tar": lambda: shard("tar"),
    "tar.gz": lambda: shard("tar.gz"),
    "zip": lambda: shard("zip"),
    "index": lambda: shard("tar").indexed().to_iter_datapipe(),
    "files": lambda: hr.files("*.txt").map(as_sample),
    "gzip": lambda: hr.files("*.gz").decompress().map(as_sample),
    "text": lambda: IterableWrapper(["0.txt", "1.txt"]).open_files().map(as_sample),
    "BytesIO": lambda: opened(lambda path: io.BytesIO(path.read_bytes())),
    "user's file": lambda: opened(lambda path: StreamWrapper(path.open("rb"))),
    "user's text": lambda: opened(lambda path: StreamWrapper(path.open())),
    "one-way": lambda: opened(lambda path: StreamWrapper(OneWay(path.read_bytes()))),
    "one-way gzip": lambda: (
        IterableWrapper(CONTENTS).map(lambda data: ("a.gz", OneWay(gzip.compress(data), 99))).decompress()
    ).map(as_sample),
}
TWICE = {
    "repeat": lambda pipe: pipe.repeat(2),
    "fork": lambda pipe: hr.IterDataPipe.concat(*pipe.fork(2)),
    "shallow fork": lambda pipe: hr.IterDataPipe.mux(*pipe.fork(2, copy="shallow")),
    "deep fork": lambda pipe: hr.IterDataPipe.mux(*pipe.fork(2, copy="deep")),
    "cycle": lambda pipe: pipe.cycle(2),
    "cache": lambda pipe: pipe.in_memory_cache().cycle(2),
    "batches": lambda pipe: pipe.batch(2).repeat(2).unbatch(),
    "map": lambda pipe: pipe.enumerate().to_map_datapipe().to_iter_datapipe([0, 1, 0, 1]),
}


def content(sample):
    with sample[".txt"] as file:
        data = file.read(1 << 20)
    return data.encode() if isinstance(data, str) else data


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("step", TWICE)
def test_each_use_reads_the_bytes(source, step):
    assert sorted(TWICE[step](SOURCES[source]()).map(content)) == sorted(CONTENTS * 2)


@pytest.mark.parametrize("step", ["repeat", "fork", "cache"])
def test_it_resumes(step):
    assert sorted(check_resume(TWICE[step](shard("tar.gz")).map(content))) == sorted(CONTENTS * 2)


def test_collections_of_samples_can_be_read_twice():
    samples = list(shard("tar"))
    assert list(IterableWrapper(samples, deepcopy=False).cycle(2).map(content)) == CONTENTS * 2
    cached = hr.files("shard").load_from_archive().webdataset().indexed().in_memory_cache()
    for pipe in SequenceWrapper(samples), cached:
        assert [content(pipe[index]) for index in (0, 1, 0, 1)] == CONTENTS * 2
    assert content(pickle.loads(pickle.dumps(cached))[1]) == CONTENTS[1]


def test_large_compressed_streams_are_read_side_by_side():
    data = random.Random(0).randbytes(tar_members.COPIED_AT_ONCE + 99)
    Path("a.gz").write_bytes(gzip.compress(data, 0))
    Path("a.tgz").write_bytes(gzip.compress(ARCHIVES["tar"]({"a": data}), 0))
    for pipe in hr.files("a.gz").decompress(), hr.files("a.tgz").load_from_archive():
        (_, first), (_, second) = pipe.repeat(2)
        head = first.read(3 << 20)
        assert second.read() == data
        second.close()
        assert head + first.read() == data


def test_remote_files_are_read_twice(server):
    pipe = hr.files(server.add("a.txt", CONTENTS[1]).url)
    assert [data for _, data in pipe.repeat(2).read_from_stream()] == [CONTENTS[1]] * 2


def test_an_opened_archive_is_shared():
    shard("zip")
    first, second = hr.files("shard").decompress("zip").repeat(2)
    assert first[1].read("0.txt") == second[1].read("0.txt") == CONTENTS[0]


class Pair(NamedTuple):
    label: list
    file: object


@dataclass(frozen=True)
class Sample:
    pair: Pair


def test_containers_keep_their_kind_and_all_else_is_shared():
    label = [1]
    stream = next(iter(hr.files("0.txt")))[1]
    stream.read(2)
    first, second = IterableWrapper([0]).map(lambda _: Sample(Pair(label, stream))).repeat(2)
    assert first.pair.label is second.pair.label is label
    assert first.pair.file.read() == second.pair.file.read() == b"rst\n"


@pytest.mark.parametrize("streams", [[], [io.BytesIO(b"a")]])
def test_a_list_that_contains_itself_is_entered_once(streams):
    item = [*streams]
    item += [item] * 1000
    uses = IterableWrapper([item], deepcopy=False).repeat(2)
    assert [[file.read() for file in each[: len(streams)]] for each in uses] == [[b"a"] * len(streams)] * 2
