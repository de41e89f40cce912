"""What all the subcommands share: help, errors, terminals and signals. Also get and datasets."""

import gzip
import hashlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT
from support.command import COMMAND, as_process, headrace, on_terminal, write
from support.samples.archives import tar_of, zip_of
from support.servers.server import Hold

import headrace as hr
from headrace._cli.output import escaped
from headrace.datasets import text, vision

pytestmark = pytest.mark.usefixtures("in_empty_folder")
posix = pytest.mark.skipif(os.name != "posix", reason="needs terminals and signals")
PAGE = ROOT / "docs" / "reference" / "command.md"
COMMANDS = ["get", "ls", "peek", "index", "write", "datasets", "cache", "explain", "profile", "state", "run"]
COMMANDS += ["cache list", "cache verify", "cache prune"]
TRAIN = """
import headrace as hr

pipe = hr.files("data/reviews.jsonl.gz").decompress().parse_jsonl().indexed().shuffle().batch(2)

def make_loader():
    return hr.Loader(pipe, seed=7)
"""


def sha256(data):
    return hashlib.sha256(data).hexdigest()


@pytest.fixture
def run_example(server):
    """Runs a line of the help or the manual, among the files that those speak of."""
    shard = tar_of({f"{n}.{suffix}": b"7" for n in range(3) for suffix in ("cls", "jpg")})
    corpus = gzip.compress(
        tar_of({"a.txt": b"a\n", "extra.zip": zip_of({"labels.csv": "id,label\n1,cat\n"})})
    )
    published = {"corpus.tar.gz": corpus, "shards/00.tar": shard, "shards/01.tar": shard, "abc.txt": b"abc"}
    for name, content in published.items():
        server.add(name, content)
    write({f"data/{name}": content for name, content in published.items()})
    write({"data/reviews.jsonl.gz": gzip.compress(b'{"stars": 5}\n' * 9), "data/names.csv": b"M\xfcller\n"})
    write({"train.py": TRAIN})
    state = json.dumps(hr.Loader(hr.files("data/abc.txt")).state_dict())
    write({"step-1000.json": state, "run/checkpoint-1000/trainer_state.json": state})

    def run(line):
        arguments = shlex.split(line.replace("https://example.org", server.url), comments=True)[1:]
        result = (as_process if arguments[0] == "run" else headrace)(*arguments)
        assert (result.status, result.err) == (0, ""), line
        return result

    yield run
    sys.modules.pop("train", None)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_examples_in_the_help_run(command, run_example):
    examples = headrace(*command.split(), "--help").out.partition("\nexamples:\n")[2].splitlines()
    assert examples
    for line in examples:
        assert line.startswith(f"  headrace {command}")
        run_example(line)


def test_the_manuals_commands_run_and_it_names_every_flag_and_key(run_example):
    page = PAGE.read_text(encoding="utf-8")
    keys = set()
    for line in re.findall(r"^headrace (?!run).*", "".join(re.findall(r"```sh\n(.*?)```", page, re.S)), re.M):
        run_example(line)
        if not re.search("explain|profile|prune", line):
            keys.update(*run_example(f"{line.partition('#')[0]} --json").objects)
    flags = {flag for each in COMMANDS for flag in re.findall(r"--[\w-]+", headrace(*each.split(), "-h").out)}
    assert len(keys) > 15
    assert [name for name in keys | flags - {"--epochs"} if not re.search(f"`{name}[` ]", page)] == []


def test_help_lists_every_command_and_imports_nothing_heavy():
    result = as_process("--help", env={**os.environ, "PYTHONVERBOSE": "1"})
    assert re.findall(r"^    (\w+)  ", result.out, re.M) == [*COMMANDS[:10], "trace", "run"]
    loaded = set(re.findall(r"^import '([\w.]+)'", result.err.partition("import 'runpy'")[2], re.M))
    assert "headrace._cli.peek" in loaded
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {"headrace"}
    assert not loaded & {"json", "multiprocessing", "ssl", "headrace._io.streams", "headrace._cache"}


def test_version_is_that_of_the_installed_package(monkeypatch):
    write({"site/headrace-9.8.dist-info/METADATA": "Name: headrace\nVersion: 9.8\n"})
    monkeypatch.syspath_prepend("site")
    assert headrace("--version").lines == ["headrace 9.8"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("ls", "required: PATH. See 'headrace ls --help'"),
        ("ls a --recurs", "unrecognized arguments: --recurs. See 'headrace ls --help'"),
        ("ls absent", "No file matches absent"),
        ("peek a -n 0", "above 0"),
        ("peek a --encoding klingon", "unknown encoding"),
        ("get a.txt", "a.txt"),
        ("get http://127.0.0.1/a --md5 12", "32 hex digits"),
        ("get http://127.0.0.1/{a,b} --md5 12", "one --md5 for each URL"),
        ("get http://127.0.0.1/{a,b}/x -o here", "clash"),
        ("datasets mnst", "Did you mean MNIST"),
        ("cache clear", "invalid choice"),
    ],
)
def test_a_mistake_gets_one_line(line, words, monkeypatch):
    monkeypatch.setenv("HEADRACE_OFFLINE", "1")
    result = headrace(*line.split())
    assert words in result.error
    assert result.out == ""


@given(st.text(st.characters(exclude_categories=())))
def test_escaped_text_is_one_line_with_no_control_character(text):
    safe = escaped(text)
    assert not re.search(rb"[\0-\x1f\x7f]|\xc2[\x80-\x9f]", safe.encode())
    assert len(safe.splitlines()) <= 1
    assert safe == text or not text.isprintable()


@posix
def test_no_name_or_record_reaches_the_terminal_raw():
    name = "\x1b]0;title\x07\x9b2J\r\n" + os.fsdecode(b"\xff")
    write({f"data/{name}.tar": tar_of({f"{name}.txt": b"\x1b[31mred\xc2\x9b\n"}), f"data/{name}.zip": "cut"})
    for command in (["ls", "-r"], ["ls", "-r", "--json"], ["peek"], ["peek", "--json"], ["index"]):
        seen, errors = on_terminal(*command, "data", stream="stdout")
        assert not re.search(r"[\0-\t\x0b-\x1f\x7f-\x9f]", (seen.replace(b"\r\n", b"\n") + errors).decode())
        assert b"Traceback" not in errors
    assert r"\x1b]0;title\x07\x9b2J\r\n\xff.txt" in headrace("peek", "data").out
    assert f"data/{name}.tar" in headrace("ls", "--json", "data").column("path")


def test_a_terminal_that_lacks_a_character_gets_its_code():
    write({"a.txt": "Müller\n"})
    result = as_process("peek", "a.txt", env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert result.lines[1] == r"M\xfcller"


@pytest.mark.parametrize("json", [[], ["--json"]])
def test_secrets_in_urls_are_never_printed(server, json):
    server.add("a b.tar", tar_of({"x y.txt": b"text\n"}))
    base = server.url.replace("://", "://user:hunter2@")
    for path in ("a%20b.tar", "a%20b.tar/x y.txt", "a%20b.tar/no such", "absent.tar/x", "absent"):
        for command in (["get"], ["ls"], ["peek"], ["index"], ["datasets", "x"]):
            result = headrace(*command, *json, f"{base}/{path}?token=hunter2")
            assert "hunter2" not in result.out + result.err
    assert "hunter2" not in headrace("cache", *json).out


@posix
def test_a_closed_pipe_ends_it_quietly():
    write({"a.tar": tar_of({f"{n:0100}": b"" for n in range(2000)})})
    with subprocess.Popen([*COMMAND, "ls", "a.tar"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as ls:
        assert ls.stdout.readline().split() == [b"0", b"B", b"a.tar/" + b"0" * 100]
        ls.stdout.close()
        assert (ls.stderr.read(), ls.wait()) == (b"", 141)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_under_the_output_is_one_line():
    write({"a.txt": "a"})
    with open("/dev/full", "w") as full:
        done = subprocess.run([*COMMAND, "ls", "a.txt"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (2, "headrace: No space left on device.\n")


@posix
def test_ctrl_c_ends_a_download_quietly_and_the_next_goes_on(server):
    data, hold = os.urandom(8 << 20), Hold(6 << 20)
    arguments = ["get", server.add("a.bin", data, faults=[hold]).url, "--sha256", sha256(data), "-o", "out"]
    with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as get:
        while [part.stat().st_size for part in Path().glob("out/.*-part")] != [hold.at]:
            assert get.poll() is None
            time.sleep(0.01)
        get.send_signal(signal.SIGINT)
        assert (get.communicate(), get.returncode) == ((b"", b""), 130)
    (path,) = headrace(*arguments).lines
    assert Path(path).read_bytes() == data
    assert server.requests[-1].sent < len(data)


@posix
def test_progress_goes_to_stderr_and_only_on_a_terminal(server):
    url = server.add("a.txt", b"line\n" * 1000).url
    for arguments, title in (
        (["get", url], b"a.txt"),
        (["index", url], b"Index"),
        (["cache", "verify"], b"Verif"),
    ):
        seen, output = on_terminal(*arguments, stream="stderr")
        assert re.search(rb"\r" + title + rb"\w*: +\d+%\|", seen)
        assert b"\r" not in output and output
    assert on_terminal("get", url, "-o", "again", stream="stdout")[1] == b""


def test_get_fills_the_cache_that_a_program_reads(server):
    url = server.add("a.txt", b"abc").url
    (got,) = headrace("get", "--json", url, "--sha256", sha256(b"abc")).objects
    assert [got["path"]] == list(hr.download(url, sha256=sha256(b"abc")))
    assert (got["url"], got["size"], len(server.requests)) == (url, 3, 1)


def test_get_pairs_digests_with_urls_and_goes_on_after_a_wrong_one(server):
    urls = [server.add(name, name.encode()).url for name in "abc"]
    pairs = zip(urls, map(sha256, (b"a", b"other", b"c")), strict=True)
    result = headrace(
        "get", *(part for url, digest in pairs for part in (url, "--sha256", digest)), "-o", "out"
    )
    assert "checksum" in result.error.lower()
    assert result.out.splitlines() == [os.path.abspath("out/a"), os.path.abspath("out/c")]
    assert sorted(os.listdir("out")) == ["a", "c"]


def test_get_tries_the_mirrors(server):
    server.add("second/a.txt", b"abc")
    mirrors = ["--mirror", f"{server.url}/first", "--mirror", f"{server.url}/second"]
    assert "404" in headrace("get", f"{server.url}/a.txt", *mirrors[:2]).error
    assert Path(*headrace("get", f"{server.url}/a.txt", *mirrors).lines).read_bytes() == b"abc"


def test_datasets_lists_every_one_under_the_name_to_import():
    listed = headrace("datasets", "--json").objects
    assert len(listed) == len(text.DATASETS) + len(vision.list_datasets()) == len(headrace("datasets").lines)
    assert all(hasattr(sys.modules[each["module"]], each["name"]) for each in listed)


def test_datasets_shows_one_however_it_is_spelled():
    (facts,) = headrace("datasets", "--json", "ag-news").objects
    assert (facts["name"], facts["counts"]) == ("AG_NEWS", {"train": 120_000, "test": 7600})
    assert [file["md5"] for file in facts["files"]] == list(text.MD5["AG_NEWS"].values())
    assert "import    from headrace.datasets.text import AG_NEWS" in headrace("datasets", "ag_news").lines
