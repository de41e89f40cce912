"""The comparison with a release passes on equal sources, and each of its checks notices a planted fault."""

import re
import shutil
import subprocess
import sys
from importlib import import_module
from itertools import count

import pytest
from support import ROOT

for package in "pyarrow", "msgspec":
    pytest.importorskip(package)


@pytest.fixture
def compare(monkeypatch):
    """Compare on a pipeline that only reads the lines of many files. Gives the exit code and what differs."""
    monkeypatch.syspath_prepend(ROOT)
    recipes = map(import_module("tools.compare_release.pipelines").draw, count())
    seed = next(
        each.seed
        for each in recipes
        if (each.folder, each.route, each.source) == ("many", "range", "lines")
        and not (each.file_step or each.steps)
    )

    def compare(*options):
        command = [sys.executable, "-m", "tools.compare_release", "src", "--pipelines=1", f"--seed={seed}"]
        result = subprocess.run([*command, *options], cwd=ROOT, capture_output=True, text=True)
        counts = re.findall(r"(\w+): (\d+) of [1-9]\d* cases differ; the release refuses 0\n", result.stdout)
        assert counts, result.stdout + result.stderr
        assert re.search(r"Never used: .*iter\.CSVParser", result.stdout)
        assert "iter.LineReader" not in result.stdout
        return result.returncode, {check: number != "0" for check, number in counts}

    return compare


def test_equal_sources_do_not_differ(compare):
    assert compare() == (0, {"order": False, "samples": False, "resume": False, "explain": False})


@pytest.mark.parametrize(
    ("module", "fault", "noticed_by"),
    [
        (
            "_pipes/readers/lines.py",
            "LineReader._traits = LineReader._traits._replace(itemwise=False)",
            {"order", "explain"},
        ),
        ("_loader/loader.py", "Loader.load_state_dict = lambda *_: None", {"resume"}),
        (
            "_loader/loader.py",
            "Loader.__iter__ = lambda self, whole=Loader.__iter__: iter(list(whole(self))[:-1])",
            {"order", "samples", "resume"},
        ),
    ],
    ids=["a wrong trait", "a resume from the beginning", "a lost item"],
)
def test_a_planted_fault_is_noticed(compare, tmp_path, module, fault, noticed_by):
    shutil.copytree(ROOT / "src/headrace", tmp_path / "headrace")
    with (tmp_path / "headrace" / module).open("a") as file:
        file.write(f"{fault}\n")
    code, differs = compare(f"--tree={tmp_path}")
    assert (code, {check for check in differs if differs[check]}) == (1, noticed_by)


@pytest.mark.torch
def test_checkpoints_of_real_ranks_are_resumed(compare):
    pytest.importorskip("torch")
    assert compare("--only=resume", "--ranks") == (0, {"resume": False})
