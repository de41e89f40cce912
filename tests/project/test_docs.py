"""The manual's examples run. A page's ``python`` blocks share one namespace, and a folder with their data."""

import json
import os
import re
import subprocess
import sys

import pytest
from support import ROOT
from support.samples.manual import corpus, shards, write_data
from support.servers.bucket import bucket

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, server):
    program = "\n".join(examples(page))
    write_data(program, tmp_path, server)
    program = program.replace('.fetch("url")', '.fetch("url", private_hosts=["127.0.0.1"])')
    # A loop over no batches would leave its variable unset.
    for names in re.findall(r"^ *for (.+) in (?:hr\.|loader)", program, re.MULTILINE):
        program += f"\nif __name__ == '__main__': {names}"
    (tmp_path / "page.py").write_text(program, encoding="utf-8")
    arguments = ["-c", program] if page.name == "tutorial.md" else ["page.py"]  # it is pasted, block by block
    with bucket(corpus() | shards() if "s3://bucket" in program else {}) as store:
        variables = {
            "AWS_ENDPOINT_URL": store.url,
            "AWS_ACCESS_KEY_ID": "key",
            "AWS_SECRET_ACCESS_KEY": "secret",
            "AWS_EC2_METADATA_DISABLED": "true",
            "HEADRACE_HOME": str(tmp_path / "home"),
        }
        result = subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
    assert result.returncode == 0, result.stderr


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    linked = {}
    for page in PAGES:
        targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
        linked[page] = {(page.parent / target).resolve() for target in targets}
    assert [target for targets in linked.values() for target in targets if not target.exists()] == []
    assert {page.resolve() for page in PAGES[1:]} <= linked[PAGES[0]]


def write_reference(before=""):
    """In a new process, since other tests register functional forms of their own."""
    program = f"import json, headrace, reference\n{before}\nprint(json.dumps(reference.pages()))"
    return subprocess.run([sys.executable, "-c", program], cwd=ROOT / "tools", capture_output=True, text=True)


@pytest.fixture(scope="module")
def reference():
    result = write_reference()
    assert result.returncode == 0, result.stderr
    return "\n".join(json.loads(result.stdout).values())


def test_the_reference_has_every_public_name_and_no_other(reference):
    pinned = (ROOT / "tests" / "public_api.txt").read_text(encoding="utf-8")
    paths = {re.match(r"[\w.]+", line)[0] for line in pinned.splitlines() if " makes " not in line}
    modules = set(re.findall(r"^#+ (headrace\S*)$", reference, re.MULTILINE))
    names = set(re.findall(r'id="(.+?)"', reference))
    assert modules | names == {path for path in paths if path.rpartition(".")[0] not in names}
    assert re.findall(r"headrace\._\w+", reference) == []

    entries = dict(re.findall(r'id="(.+?)"(.*?)(?=^#|\Z)', reference, re.MULTILINE | re.DOTALL))
    forms = re.findall(r"(\w+) makes (\S+)", pinned)
    assert ("batch", "headrace.datapipes.map.Batcher") in forms
    assert [form for form, path in forms if f"pipe.{form}(" not in entries[path]] == []


def test_the_reference_shows_signatures_as_they_are_called(reference):
    assert "pipe.shuffle(*, buffer_size: int = 10000, unbatch_level: int = 0)" in reference
    assert "`.load_state_dict(state)`" in reference
    assert "| `restarts` | How many lost workers" in reference


@pytest.mark.parametrize("name", ["files", "Loader.close", "datapipes.iter.Batcher"])
def test_a_public_name_without_a_docstring_stops_the_reference(name):
    result = write_reference(f"headrace.{name}.__doc__ = None")
    assert f"headrace.{name} is public, and so needs a docstring" in result.stderr
