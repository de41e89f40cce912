"""explain, profile and index, on files and on the pipe of a user's script."""

import gzip
import io
import json
import sys
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from support.command import as_process, headrace, write
from support.samples.archives import tar_of, zip_of
from support.servers.server import Server

import headrace as hr
from headrace._cli.index import warmth

SCRIPT = """\
import argparse, dataclasses, time
import headrace as hr
from headrace.datapipes.iter import IterableWrapper

argparse.ArgumentParser().parse_args()

@dataclasses.dataclass
class Sample:
    number: int

def slow(number):
    time.sleep(0.02)
    return Sample(number)

def broken(number):
    return int(1 / (number - 3))

pipe = IterableWrapper(range(8)).map(slow).batch(2)
loader = hr.Loader(pipe)
make = lambda size=2: pipe
needs = lambda split: pipe
pair = lambda: (pipe, pipe)
bad = IterableWrapper(range(8)).map(broken)
bad_in_workers = lambda: hr.Loader(bad, workers=2, start_method="thread")
class nested:
    inner = pipe

if __name__ == "__main__":
    raise SystemExit("training has begun")
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write({"train.py": SCRIPT})
    yield
    sys.modules.pop("train", None)


@pytest.mark.parametrize(
    "target", ["train.py:pipe", "train.py:loader", "train.py:make", "train.py:nested.inner", "train:pipe"]
)
def test_a_target_is_a_pipe_a_loader_or_a_function(target):
    before = sys.modules["__main__"], sys.argv[:], sys.path[:]
    (plan,) = headrace("explain", "--json", target).objects
    assert [step["name"] for step in plan["steps"]] == ["IterableWrapper", "map(slow)", "batch(2)"]
    assert (sys.modules["__main__"], sys.argv, sys.path) == before


def test_explain_prints_and_saves_the_librarys_report():
    lines = headrace("explain", "train:pipe", "--workers", 3, "--world-size", 2, "--html", "plan.html").lines
    report = hr.explain(sys.modules["train"].pipe, workers=3, world_size=2)
    report.save("expected.html")
    assert lines == str(report).splitlines()
    assert Path("plan.html").read_bytes() == Path("expected.html").read_bytes()


def test_profile_names_the_slow_step_and_keeps_its_limit(controlled_clocks):
    (facts,) = headrace("profile", "train.py:pipe", "--json", "--items", 3, "--html", "p.html").objects
    assert (facts["items"], facts["bottleneck"]["name"]) == (3, "map(slow)")
    assert "map(slow)" in Path("p.html").read_text(encoding="utf-8")


def test_a_page_that_cannot_be_saved_does_not_lose_the_report():
    result = headrace("profile", "train.py:pipe", "--seconds", 0.01, "--html", "absent/p.html")
    assert "absent/p.html: No such file" in result.error
    assert "bottleneck" in result.out


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_find_the_scripts_functions_and_classes_and_its_prints_stay_out(method):
    more = f"""
import neighbour
print("loading")
in_workers = hr.Loader(pipe.map(neighbour.same), workers=2, start_method={method!r})
"""
    write({"a dir/my-train.v2.py": SCRIPT + more, "a dir/neighbour.py": "def same(x): return x"})
    status, out, err = as_process("profile", "--json", "--items", "99", "a dir/my-train.v2.py:in_workers")
    assert (status, err.replace("loading", "").strip()) == (0, "") and err
    assert (json.loads(out)["items"], json.loads(out)["workers"]) == (4, 2)


def test_an_error_that_a_worker_cannot_send_keeps_its_message():
    more = """
class Odd(Exception):
    def __init__(self, text, more):
        super().__init__(text)
def odd(number):
    raise Odd("no good", 1)
failing = hr.Loader(pipe.map(odd), workers=1)
"""
    write({"odd.py": SCRIPT + more})
    error = as_process("profile", "--items", "99", "odd.py:failing").error
    assert "Odd: no good In step Mapper(odd)" in error and "Traceback" not in error


def test_the_cache_is_seen_as_the_script_itself_leaves_it():
    script = """
import headrace as hr
def upper(source, target):
    target.write_text(source.read_text().upper())
pipe = hr.files("train.py").cached_map(upper, version=1)
if __name__ == "__main__":
    list(pipe)
"""
    write({"cached.py": script})
    assert as_process("run", "cached.py").lines == []
    (plan,) = headrace("explain", "--json", "cached.py:pipe").objects
    assert plan["steps"][-1]["cache"]["state"] == "warm"


def test_a_program_for_torchdata_is_explained_through_run():
    write({"old.py": "from torchdata.datapipes.iter import IterableWrapper\npipe = IterableWrapper([1, 2])"})
    result = as_process("run", "-m", "headrace", "explain", "--json", "old.py:pipe")
    assert result.column("length") == [2]


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("absent.py:pipe", "absent.py: no such file"),
        ("absent:pipe", "No module named 'absent'"),
        ("train.py", "Try train.py:pipe or train.py:loader or train.py:bad"),
        ("train.py:pype", "train.py has no pype"),
        ("train.py:needs", "needs arguments: split"),
        (
            "train.py:pair",
            "pair() must be a pipe, a Loader, or a function that returns one, but its type is tuple",
        ),
        ("train.py:bad", "train.py, line 16: ZeroDivisionError: division by zero. In step"),
        ("train:bad", "train.py, line 16: ZeroDivisionError"),
        ("train.py:bad_in_workers", "train.py, line 16: ZeroDivisionError"),
        ("syntax.py:pipe", "syntax.py, line 2: SyntaxError"),
        ("raises.py:pipe", r"raises.py, line 2: ValueError: two lines \x1b[2J"),
        ("exits.py:pipe", "exits.py, line 1: The script exited"),
    ],
)
def test_a_wrong_target_or_a_failing_script_gets_one_line(target, words):
    write({"syntax.py": "\npipe = = 1", "exits.py": "raise SystemExit"})
    write({"raises.py": "\nraise ValueError('two\\nlines \\x1b[2J')"})
    assert words in headrace("profile", target).error


def parquet():
    pyarrow.parquet.write_table(pyarrow.table({"n": [1, 2, 3]}), buffer := io.BytesIO())
    return buffer.getvalue()


SHARD = tar_of({f"{n}.{suffix}": b"x" for n in range(3) for suffix in ("cls", "txt")})


@pytest.mark.parametrize(
    ("name", "content", "flags", "reader", "items"),
    [
        ("a.tar", SHARD, [], "load_from_archive().webdataset()", 3),
        ("a.tgz", gzip.compress(SHARD), ["--as", "members"], "load_from_archive()", 6),
        ("a.zip", zip_of({"a": "", "b": ""}), [], "load_from_archive()", 2),
        ("a.txt", "a\nb\n", [], "readlines(decode=True)", 2),
        ("a.csv", 'a,b\n1,"2\n3"\n', [], "parse_csv()", 2),
        ("a.tsv", "a\tb\n", [], r"parse_csv(delimiter='\t')", 1),
        ("a.jsonl.gz", gzip.compress(b"1\n\n2\n"), [], "decompress().parse_jsonl()", 2),
        ("a.parquet", parquet(), [], "parse_parquet()", 3),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_program_finds_the_index_warm(name, content, flags, reader, items):
    write({f"data/1{name}": content, f"data/2{name}": content})
    (first,) = headrace("index", "--json", *flags, f"data/1{name}").objects
    assert (first["pipe"], first["items"]) == (f"hr.files(...).{reader}.indexed()", items)
    (both,) = headrace("index", "--json", *flags, "data").objects
    assert (both["files"], both["built"], both["items"]) == (2, 1, 2 * items)
    assert both["size"] == sum(headrace("cache", "--json").column("size"))
    assert warmth(eval(first["pipe"].replace("...", "'data'"))) == (2, 2)


def test_a_remote_index_is_warm_under_a_new_signature():
    with Server() as server:
        url = server.add("a.tar", SHARD).url
        assert headrace("index", f"{url}?Signature=1").lines[1] == "  3 items in 1 file"
        assert headrace("index", f"{url}?Signature=2").lines[1] == "  3 items in 1 file, indexed already"


def test_each_kind_of_file_in_a_folder_gets_its_reader():
    write({"data/a.tar": SHARD, "data/b.jpg": b"\xff\xd8\xff", "data/c.jsonl": "1\n"})
    result = headrace("index", "data")
    assert "Cannot index data/b.jpg" in result.error
    assert [line.split(".")[-2] for line in result.out.splitlines()[::3]] == ["webdataset()", "parse_jsonl()"]


def test_a_scripts_own_reader_is_indexed():
    script = "import headrace as hr\nrows = hr.files('a.csv').parse_csv_as_dict(delimiter=';').indexed()\n"
    write({"a.csv": "a;b\n1;2\n", "rows.py": script + "loader = hr.Loader(rows.shuffle().batch(2))"})
    assert headrace("index", "--json", "rows.py:loader").column("items") == [1]
    assert warmth(hr.files("a.csv").parse_csv_as_dict(delimiter=";").indexed()) == (1, 1)
    assert "no .indexed() step" in headrace("index", "train.py:pipe").error
