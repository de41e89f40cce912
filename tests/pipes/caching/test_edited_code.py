"""Caches give the result of the code as it is now, and stay warm through edits that change nothing."""

import json
import linecache
import os
import runpy
import shutil
from itertools import count
from pathlib import Path

import pytest
from support import ROOT

import headrace as hr
from headrace._cache.derived.code_digests import code_digest
from headrace.datapipes.iter import IterableWrapper

SCRIPT = """
import re
TIMES = 2
STOP = {"b", "x"}
calls = []

def clean(text, end="."):
    return "".join(c for c in text if c not in STOP) + end

class Twice:
    def of(self, text):
        return text * TIMES

def work(source, target):
    calls.append(f"{source!r}")
    target.write_text(Twice().of(clean(source.read_text(encoding="ascii"))).upper())

def pair(name):
    calls.append(name)
    return name, Twice().of(clean("abc")).upper()
"""
EDITS = {
    (".upper()", ".lower()"): "ac.ac.",
    ("TIMES = 2", "TIMES = 1"): "AC.",
    ('{"b", "x"}', '{"c", "x"}'): "AB.AB.",
    ('end="."', 'end="!"'): "AC!AC!",
    ("c not in", "c in"): "B.B.",
    ("text * TIMES", "text[0] * TIMES"): "AA",
}
REWORDED = "# A comment.\n\n" + SCRIPT.replace("target):", 'target):  # why\n    """What."""\n')
numbers = count()


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HEADRACE_HOME", "home")
    Path("a.txt").write_text("abc")


def from_file(text):
    (path := Path(f"script{next(numbers)}.py").absolute()).write_text(text)
    return runpy.run_path(str(path))


def typed_in(text):
    exec(text, names := {"__name__": "typed"})
    return names


def mapped(script):
    return hr.files("a.txt").cached_map(script["work"], version=1)


def section(script, key="out/{}", **options):
    held = IterableWrapper(["a"]).on_disk_cache(key.format, **options)
    return held.map(script["pair"]).end_caching(filepath_fn="out/{}".format)


def listed(script):
    return section(script, "out/{}-list")


def read(pipe):
    (path,) = pipe
    return Path(path).read_text()


@pytest.mark.parametrize("cached", [mapped, section, listed])
def test_each_edit_gives_the_new_result_and_a_rewording_runs_nothing(cached):
    assert read(cached(from_file(SCRIPT))) == "AC.AC."
    assert (read(cached(script := from_file(REWORDED))), script["calls"]) == ("AC.AC.", [])
    for edit, result in EDITS.items():
        assert read(cached(from_file(SCRIPT.replace(*edit)))) == result


def test_code_with_no_source_is_known_by_its_bytecode():
    edits = [edit for edit in EDITS if "{" not in edit[0]] + [("encoding=", "errors=")]
    texts = [SCRIPT, REWORDED, *(SCRIPT.replace(*edit) for edit in edits)]
    digests = [code_digest(typed_in(text)["work"]) for text in texts]
    assert digests[0] == digests[1] and len(set(digests)) == len(texts) - 1


def test_each_slice_and_small_constant_counts_in_code_with_no_source():
    slices = ["x[:1]", "x[:2]", "x[1:]", "x[::2]", "x[1:2, :1]", "x[1:2, :2]", "x[1]", "x[2]"]
    bodies = [*slices, "x < 1", "x > 1", "x + 1", "x - 1", "-x", "+x", "f'{x!r}'", "f'{x!s}'"]
    texts = [f"work = lambda x: {body}" for body in bodies]
    texts += [f"PART = slice({stop})\nwork = lambda x: x[PART]" for stop in (1, 2)]
    assert len({code_digest(typed_in(text)["work"]) for text in texts}) == len(texts)


def test_a_path_counts_as_it_is_written_wherever_the_script_is():
    text = 'import os\nWORDS = os.path.abspath("en")\ndef work():\n    return open(WORDS)\n'
    here = code_digest(from_file(text)["work"])
    os.chdir(os.mkdir("moved") or "moved")
    assert (
        code_digest(from_file(text)["work"])
        == here
        != code_digest(from_file(text.replace('"en"', '"de"'))["work"])
    )


@pytest.mark.parametrize(
    "value", ['"https://example.org/a?lang=en"', 'string.Template("en: $text")', 'Words("en")']
)
def test_a_query_and_the_arguments_of_an_object_count(value):
    words = "class Words:\n    def __init__(self, name):\n        self.name = name\n"
    text = f"import string\n{words}VALUE = {value}\ndef work():\n    return VALUE\n"
    first, again, edited = (
        code_digest(from_file(each)["work"]) for each in (text, text, text.replace("en", "de"))
    )
    assert first == again != edited


def test_a_signature_does_not_count():
    assert code_digest("https://a/b?X-Amz-Signature=1") == code_digest("https://a/b?X-Amz-Signature=2")


def test_a_file_edited_since_its_import_is_not_taken_for_the_code_that_runs():
    old, edited = from_file(SCRIPT), SCRIPT.replace(".upper()", ".lower()")
    Path(old["__file__"]).write_text(edited)
    linecache.checkcache()
    assert (read(mapped(old)), read(mapped(from_file(edited)))) == ("AC.AC.", "ac.ac.")


def test_digests_never_change_and_ignore_what_a_run_has_logged():
    script = from_file(SCRIPT)
    read(mapped(script))
    assert code_digest(script["work"]) == "7f8e7d3be67987f2cdf8c81668670ec8"
    assert section(script)._section == "f01bcf4d3617e78b5158af87fe7ad2eb"


def test_another_step_and_an_edit_of_a_section_above_run_a_section_again():
    def copied(paths, *steps):
        pipe = paths.on_disk_cache("{}.copy".format).open_files().read_from_stream()
        for step in steps:
            pipe = pipe.map(step, input_col=1)
        return read(pipe.end_caching(same_filepath_fn=True))

    assert copied(section(from_file(SCRIPT))) == "AC.AC."
    edited = from_file(SCRIPT.replace("TIMES = 2", "TIMES = 1"))
    assert (copied(section(edited)), copied(section(edited), str.lower)) == ("AC.", "ac.")


def test_a_file_of_the_users_is_a_hit_whatever_the_section():
    os.mkdir("out")
    Path("out/a").write_text("mine")
    for text in (SCRIPT, SCRIPT.replace("TIMES = 2", "TIMES = 1")):
        assert read(section(from_file(text))) == "mine"


def test_a_check_of_the_users_says_what_a_hit_is():
    for text in (SCRIPT, SCRIPT.replace("TIMES = 2", "TIMES = 1")):
        assert read(section(from_file(text), extra_check_fn=os.path.exists)) == "AC.AC."


@pytest.mark.parametrize("cached", [section, listed])
def test_an_entry_with_no_label_adopts_the_section_that_it_next_meets(cached):
    earlier = cached(from_file(SCRIPT))
    earlier._section = None  # as earlier releases wrote
    read(earlier)
    assert (read(cached(script := from_file(SCRIPT))), script["calls"]) == ("AC.AC.", [])
    assert read(cached(from_file(SCRIPT.replace("TIMES = 2", "TIMES = 1")))) == "AC."


@pytest.mark.parametrize("stored_record", [False, True])
def test_a_stored_entry_adopts_the_code_that_it_next_meets(stored_record, monkeypatch):
    def result(script):
        digest = "d6be5e95ba99298d84b7ec464db5b18be40d0d8b51b44948cc1f9d6df15c92d5"
        members = hr.download("http://127.0.0.1:1/book.zip", sha256=digest).unpack("*.txt")
        pipe = members.cached_map(script["work"], version=1, name="upper")
        records = list(Path("home").rglob("*.code"))
        hr.explain(pipe)
        assert list(Path("home").rglob("*.code")) == records
        return "".join(Path(path).read_text() for path in pipe).split()

    monkeypatch.setenv("HEADRACE_OFFLINE", "1")
    shutil.copytree(ROOT / "tests/golden/cache-v1", "home")
    record = '{"version": 1, "code": "7f8e7d3be67987f2cdf8c81668670ec8"}'
    records = [Path("home/v1/manifests", f"{key}.code") for key in os.listdir("home/v1/mapped")]
    if stored_record:
        for path in records:
            path.write_text(record)
    else:
        assert result(from_file(SCRIPT)) == ["ONE", "TWO"]
        assert all(json.loads(path.read_text()) == json.loads(record) for path in records)
    edited = "def work(source, target):\n    target.write_text(source.read_text().title())\n"
    assert result(from_file(edited)) == ["One", "Two"]
    assert (result(script := from_file(SCRIPT)), script["calls"]) == (["ONE", "TWO"], [])
