"""Archives that were cut into parts."""

import gzip
import os
import pickle
from pathlib import Path
from random import Random

import pytest
from support.samples.archives import ARCHIVES, tar_of

import headrace as hr
from headrace._cli import main
from headrace.datapipes.iter import FileLister
from headrace.testing import check_resume

pytestmark = pytest.mark.usefixtures("in_empty_folder")
MEMBERS = {f"{number}.bin": Random(number).randbytes(512) for number in range(12)}
LETTERS = [first + second for first in "abcdefghijklmnopqrstuvwxy" for second in "abcdefghijklmnopqrstuvwxyz"]


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HEADRACE_HOME", str(tmp_path_factory.mktemp("home")))


def cut(name, data, labels=(".aa", ".ab", ".ac"), size=None):
    """Write the parts, and return their names."""
    size, names = size or -(-len(data) // len(labels)), [name + label for label in labels]
    for number, part in enumerate(names):
        Path(part).write_bytes(data[number * size :][: size if part != names[-1] else None])
    return names


def expected(name, members=MEMBERS):
    return [(f"{name}/{member}", data) for member, data in members.items()]


def read(*patterns, **options):
    return hr.files(*patterns, **options).load_from_archive().read_from_stream()


@pytest.mark.parametrize("kind", ["tar", "tar.gz", "tar.zst", "zip", "rar"])
def test_parts_are_read_as_one_archive(kind):
    cut(name := f"a.{kind}", ARCHIVES[kind](MEMBERS))
    assert check_resume(lambda: read(f"{name}.*")) == expected(name)
    streams = pickle.loads(pickle.dumps(list(hr.files(f"{name}.*").load_from_archive())))
    assert [(path, stream.read()) for path, stream in streams] == expected(name)
    for _ in "cold", "warm":
        assert [Path(path).read_bytes() for path in hr.files(f"{name}.*").unpack()] == list(MEMBERS.values())
        if kind != "rar":
            assert list(read(f"{name}.*").indexed()) == expected(name)


@pytest.mark.parametrize(
    "labels",
    [
        [".00", ".01", ".02"],
        [".001", ".002"],
        [".part-aa", ".part-ab"],
        [".partaa", ".partab"],
        ["_aaa", "_aab"],
        ["aa", "ab"],
        [f".part{number}" for number in range(1, 12)],
        [*(f".{number:02}" for number in range(90)), ".9000", ".9001"],
        [f".{label}" for label in [*LETTERS, "zaaa", "zaab"]],
    ],
    ids=lambda labels: labels[-1],
)
def test_the_labels_of_split_and_7zip(labels):
    cut("a.tar", tar_of(MEMBERS), labels, size=19 if len(labels) > 20 else 600)
    Path("a.tar.md5").write_text("")
    assert [(name, stream.read()) for name, stream in hr.files("a.*") if name != "a.tar.md5"] == [
        ("a.tar", tar_of(MEMBERS))
    ]


def test_a_shuffle_and_lanes_see_whole_archives_and_resume():
    for name in "abc":
        cut(f"{name}.tar.gz", ARCHIVES["tar.gz"](MEMBERS))

    def loader():
        return hr.Loader(
            hr.files("*.tar.gz.*").shuffle().load_from_archive().read_from_stream(), lanes=4, seed=1
        )

    whole = list(loader())
    assert sorted(whole) == sorted(item for name in "abc" for item in expected(f"{name}.tar.gz"))
    items = iter(first := loader())
    before, second = [next(items) for _ in range(17)], loader()
    second.load_state_dict(first.state_dict())
    assert before + list(second) == whole


@pytest.mark.parametrize(
    "labels", [(".aa", ".ab"), (".aa", ".ab", ".ac"), (".00", ".01", ".02"), (".000", ".001", ".002")]
)
@pytest.mark.parametrize("kind", ["tar", "tar.gz", "zip"])
def test_a_missing_part_is_an_error_even_if_the_rest_look_like_a_tar(kind, labels):
    for number in range(len(labels)):
        os.remove(cut(f"a.{kind}", ARCHIVES[kind](MEMBERS), labels, size=2048)[number])
        for pipe in read("a.*"), read("a.*").indexed(), hr.files("a.*").unpack():
            with pytest.raises(hr.HeadraceError, match="is missing|is truncated|one part|is not a tar"):
                list(pipe)


def test_a_tar_that_may_lack_a_part_0_is_read_once_it_has_an_empty_one():
    cut("a.tar", tar_of(MEMBERS), (".1", ".2"), size=2048)
    with pytest.raises(hr.HeadraceError, match="the part before a.tar.1 is missing.* an empty part 0"):
        list(read("a.*"))
    Path("a.tar.0").touch()
    assert list(read("a.*")) == list(read("a.*").indexed()) == expected("a.tar")


def test_the_missing_part_is_named_and_other_files_can_be_read():
    os.remove(cut("a.tar.gz", ARCHIVES["tar.gz"](MEMBERS))[1])
    Path("b.tar").write_bytes(tar_of(MEMBERS))
    with pytest.raises(hr.HeadraceError, match="the part after a.tar.gz.aa is missing"):
        list(read("*"))
    assert list(read("*").skip_errors(1)) == expected("b.tar")


@pytest.mark.parametrize("kind", ["tar", "tar.gz", "zip"])
def test_whole_archives_with_such_names_stay_apart(kind):
    for name in (names := [f"a.{kind}.00", f"a.{kind}.01", f"a.{kind}.07"]):
        Path(name).write_bytes(ARCHIVES[kind](MEMBERS))
    assert list(read("a.*")) == [item for name in names for item in expected(name)]


def test_split_text_and_a_split_compressed_file():
    names = cut("x.jsonl", b"1\n2\n3\n")
    assert [name for name, _ in hr.files("x.*")] == names
    assert list(hr.files("x.*").parse_jsonl()) == [1, 2, 3]
    cut("y.jsonl.gz", gzip.compress(b"1\n2\n3\n"))
    assert list(hr.files("y.*", "y.*").decompress().parse_jsonl()) == [1, 2, 3] * 2


def test_a_changed_part_is_noticed():
    cut("a.tar", tar_of(MEMBERS))
    assert len(list(read("a.*").indexed())) == len(list(hr.files("a.*").unpack())) == 12
    cut("a.tar", tar_of(more := MEMBERS | {"new": b"new" * 4000}))
    assert list(read("a.*").indexed()) == expected("a.tar", more)
    assert [Path(path).read_bytes() for path in hr.files("a.*").unpack()] == list(more.values())


@pytest.mark.parametrize("options", [{}, {"ranges": False}, {"chunked": True}], ids=str)
@pytest.mark.parametrize("kind", ["tar", "tar.gz", "zip"])
def test_remote_parts(kind, options, server):
    parts = cut(f"a.{kind}", ARCHIVES[kind](MEMBERS), size=2048)
    urls = [server.add(f"/{part}", Path(part).read_bytes(), **options).url for part in parts]
    whole = expected(urls[0].removesuffix(".aa").replace("//", "/"))
    for cache in False, True, True:
        assert list(read(urls, cache=cache)) == list(read(urls, cache=cache).indexed()) == whole
        assert [Path(path).read_bytes() for path in hr.files(urls, cache=cache).unpack()] == [
            *MEMBERS.values()
        ]


def test_parts_in_a_store():
    import fsspec

    for part in cut("a.tar.gz", ARCHIVES["tar.gz"](MEMBERS)):
        fsspec.filesystem("memory").pipe(f"/split/{part}", Path(part).read_bytes())
    assert [data for _, data in check_resume(lambda: read("memory://split/a.*"))] == list(MEMBERS.values())


def test_parts_that_come_one_by_one_get_the_cause():
    cut("a.tar.gz", ARCHIVES["tar.gz"](MEMBERS))
    with pytest.raises(hr.HeadraceError, match=r"aa is no whole archive.* one part .* hr\.files"):
        list(FileLister(".").load_from_archive())


@pytest.mark.parametrize("command", [["ls"], ["peek", "-n", "12"], ["index", "--json"]], ids=str)
def test_the_command_takes_parts_as_a_glob_or_from_the_shell(command, capsys):
    parts = cut("a.tar.gz", ARCHIVES["tar.gz"](MEMBERS))
    for paths in ["a.tar.gz.*"], ["a.tar.gz.{aa,ab,ac}"], parts:
        assert main([*command, *paths]) == 0
        assert ('"items": 12' if "index" in command else "a.tar.gz/11.bin") in capsys.readouterr().out


def test_a_last_part_of_only_padding_is_no_empty_archive(tmp_path):
    (tmp_path / "a.tar.ab").write_bytes(bytes(5120))
    with pytest.raises(hr.HeadraceError, match=r"the part before a\.tar\.ab is missing"):
        list(hr.files(tmp_path).load_from_archive())
