"""Every path gives each sample whole: streamed, indexed, and in the command."""

import gzip
import json
import re
from itertools import islice
from pathlib import Path

import pytest
from support.indexes import tar_of
from support.samples.archives import Link, zip_of

import headrace as hr
from headrace._cli import main
from headrace._core.cursor import Cursor, Run
from headrace._core.graph import Graph
from headrace._core.seeds import derive
from headrace._index.formats.members import Members
from headrace.datapipes.iter import IterableWrapper
from headrace.testing import check_resume

CAPTIONS = {"0.cls": b"7", "0.txt": b"", "1.cls": b"3", "1.txt": b"a cat", "2.txt": b""}
PACK = {"tar": lambda members: tar_of(members.items()), "zip": zip_of}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def samples(*names, **options):
    return hr.files(*names).load_from_archive().read_from_stream().webdataset(**options)


@pytest.mark.torch
def test_the_pipeline_of_the_readme_gives_an_empty_caption():
    members = [("0.cls", b"7"), ("0.txt", b""), ("1.cls", b"3"), ("1.txt", b"a cat")]
    for number in range(2):
        Path(f"train-000{number}.tar.gz").write_bytes(gzip.compress(tar_of(members)))

    def decode(sample):
        return int(sample[".cls"]), sample[".txt"]

    batches = (
        hr.files("train-{0000..0001}.tar.gz")
        .shuffle()
        .load_from_archive()
        .read_from_stream()
        .webdataset()
        .shuffle(buffer_size=5000)
        .map(decode)
        .batch(64)
        .collate()
    )
    found = [
        pair
        for labels, texts in hr.Loader(batches, lanes=8, seed=7)
        for pair in zip(labels.tolist(), texts, strict=True)
    ]
    assert sorted(found) == [(3, b"a cat"), (3, b"a cat"), (7, b""), (7, b"")]


@pytest.mark.parametrize("kind", PACK)
def test_empty_members_are_kept_and_metadata_is_not(kind):
    Path("__meta__").mkdir()  # only the folder in the shard counts
    members = {"__meta__/info.json": b"{}", **CAPTIONS, "__meta__/more/a.txt": b"x"}
    Path(name := f"__meta__/a.{kind}").write_bytes(PACK[kind](members))
    expected = [
        {"__key__": f"{name}/0", ".cls": b"7", ".txt": b""},
        {"__key__": f"{name}/1", ".cls": b"3", ".txt": b"a cat"},
        {"__key__": f"{name}/2", ".txt": b""},
    ]
    assert check_resume(samples(name)) == list(samples(name).indexed()) == expected
    contents = hr.files(name).load_from_archive().read_from_stream()
    assert (
        list(contents) == list(contents.indexed()) == [(f"{name}/{n}", data) for n, data in members.items()]
    )


def test_metadata_does_not_part_a_sample():
    pairs = IterableWrapper([("s.tar/0.a", 1), ("s.tar/__meta__/0.json", 2), ("s.tar/0.b", 3)])
    assert check_resume(pairs.webdataset()) == [{"__key__": "s.tar/0", ".a": 1, ".b": 3}]


@pytest.mark.parametrize("chunk", [None, 2])
def test_an_empty_file_is_an_item_and_is_cached(chunk):
    Path("a").write_bytes(b"")
    Path("b").write_bytes(b"1")
    assert check_resume(hr.files("a", "b").read_from_stream(chunk)) == [("a", b""), ("b", b"1")]
    assert list(IterableWrapper(["a"]).open_files().read_from_stream(chunk)) == [("a", "")]
    section = IterableWrapper(["a", "b"]).on_disk_cache(filepath_fn="kept/{}".format).open_files("b")
    kept = section.read_from_stream(chunk).end_caching(same_filepath_fn=True)
    assert [Path(path).read_bytes() for path in kept] == [b"", b"1"]


def test_a_run_from_a_checkpoint_of_the_first_order_counts_as_that_did():
    Path("a.tar").write_bytes(PACK["tar"]({"__meta__/info.json": b"{}", **CAPTIONS}))
    pipe = samples("a.tar")
    with pytest.warns(UserWarning, match="is empty.*start afresh"):
        found = list(Cursor(pipe, Run(Graph(pipe), 0, resumed=True, order=1)).start())
    with pytest.raises(hr.CheckpointError, match="is empty.*between two epochs"):  # the next epoch
        list(Cursor(pipe, Run(Graph(pipe), 0, 1, order=1)).start())
    assert [list(sample)[1:] for sample in found] == [[".json"], [".cls"], [".cls", ".txt"]]


@pytest.mark.parametrize(
    ("names", "words", "pieces"),
    [
        ("a.x b.x a.y b.y", "sample a.tar/a are not adjacent", 4),
        ("a.x a.y b.x b.y a.x", "sample a.tar/a are not adjacent", 3),
        ("a.x a.y a.y", "a.tar/a.y is repeated", 2),
        ("a.x a.y a.x a.y", "a.tar/a.x is repeated", 2),
    ],
)
def test_a_sample_in_pieces_is_an_error_on_every_path(names, words, pieces, capsys):
    Path("a.tar").write_bytes(tar_of([(name, b"1") for name in names.split()]))
    pipe = samples("a.tar")
    index = pipe.indexed()
    for path in pipe, pipe.skip_errors(9), hr.Loader(pipe, lanes=2), index, index, pipe.indexed():
        with pytest.raises(hr.HeadraceError, match=rf"{words}.*allow_pieces=True"):
            list(path)
    for command in "peek", "index":
        assert main([command, "--as", "samples", "a.tar"]) != 0
        assert words.rpartition("/")[2] in capsys.readouterr().err
    allowed = samples("a.tar", allow_pieces=True)
    assert check_resume(allowed) == list(allowed.indexed())
    assert len(allowed.indexed()) == pieces


def test_a_run_that_met_pieces_goes_on_once_they_are_allowed():
    Path("a.tar").write_bytes(tar_of([(name, b"1") for name in ("a.x", "b.x", "a.y")]))
    stopped, resumed = hr.Loader(samples("a.tar")), hr.Loader(samples("a.tar", allow_pieces=True))
    next(iter(stopped))
    resumed.load_state_dict(stopped.state_dict())
    assert [sample["__key__"] for sample in resumed] == ["a.tar/b", "a.tar/a"]


def test_a_shard_of_one_sample_may_be_read_again():
    Path("a.tar").write_bytes(PACK["tar"]({"0.x": b"1", "0.y": b"2"}))
    files, thrice = hr.files("a.tar"), [{"__key__": "a.tar/0", ".x": b"1", ".y": b"2"}] * 3
    assert list(islice(files.cycle().load_from_archive().read_from_stream().webdataset(), 3)) == thrice
    assert list(files.load_from_archive().read_from_stream().cycle(3).webdataset()) == thrice
    assert (
        list(files.concat(files, files).load_from_archive().read_from_stream().webdataset().indexed())
        == thrice
    )


def test_the_command_shows_empty_members_and_no_metadata(capsys):
    Path("a.tar").write_bytes(PACK["tar"]({"__meta__/info.json": b"{}", **CAPTIONS}))
    assert main(["peek", "--json", "a.tar"]) == 0
    records = [json.loads(line)["record"] for line in capsys.readouterr().out.splitlines()]
    assert [record[".txt"] for record in records] == ["", "a cat", ""]
    assert main(["index", "--json", "a.tar"]) == 0
    assert json.loads(capsys.readouterr().out)["items"] == 3


def test_an_index_that_has_metadata_as_a_sample_is_built_again_and_its_checkpoints_are_refused(monkeypatch):
    Path("a.tar").write_bytes(PACK["tar"]({"__meta__/info.json": b"{}", "0.txt": b"1"}))
    reader, build = hr.files("a.tar").load_from_archive().webdataset(), Members.build

    def build_as_before(self, writer):
        return {name: fact for name, fact in build(self, writer).items() if name != "metadata"}

    with monkeypatch.context() as earlier:
        earlier.setattr(Members, "build", build_as_before)
        earlier.setattr("headrace._pipes.readers.webdataset._METADATA", re.compile("never"))
        index = reader.indexed()
        assert len(index) == 2
        state = hr.Loader(index).state_dict()
    assert [sample["__key__"] for sample in reader.indexed()] == ["a.tar/0"]
    with pytest.raises(hr.CheckpointError, match="has changed"):
        hr.Loader(reader.indexed()).load_state_dict(state)


@pytest.mark.parametrize("kind", ["tar", "zip"])
@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize(
    ("leftover", "last", "has_moved"), [(1, b"", True), (1, b"2", False), (0, b"", False)]
)
def test_an_index_differs_from_an_earlier_one_where_an_empty_row_makes_up_for_a_leftover(
    kind, grouped, leftover, last, has_moved
):
    members = {"Thumbs.db": b"x"} if leftover else {}
    Path("a").write_bytes(PACK[kind]({**members, "0.txt": b"1", "1.txt": last}))
    reader = hr.files("a").load_from_archive().read_from_stream()
    index = (reader.webdataset() if grouped else reader).indexed()
    assert len(index) == 2
    (part,) = index._open().parts
    earlier = derive(f"a {part.facts['stamp']} 2")  # what a checkpoint holds of two rows of this file
    assert (index._settings()["digest"] != f"{earlier:016x}") == has_moved


def test_skipping_a_lost_link_keeps_the_last_sample():
    Path("a.zip").write_bytes(zip_of({"latest": Link("gone"), **CAPTIONS}))
    keys = check_resume(lambda: samples("a.zip").skip_errors(1).map(lambda sample: sample["__key__"]))
    assert keys == ["a.zip/0", "a.zip/1", "a.zip/2"]
