"""The parts of the comparison with TorchData that need no TorchData."""

import importlib
from random import Random

import pytest
from support import ROOT


@pytest.fixture
def tool(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return lambda name: importlib.import_module(f"tools.differential.{name}")


def test_every_allowed_difference_is_on_the_migration_page(tool):
    page = (ROOT / "docs" / "reference" / "torchdata.md").read_text(encoding="utf-8")
    assert [name for name in tool("differences").DIFFERENCES if f"\n| {name} |" not in page] == []


def test_programs_and_their_corrections_are_python(tool):
    random = Random(0)
    for _ in range(500):
        program = tool("programs").program(random)
        for _, text in [((), program), *tool("differences").corrected_programs(program)[-1:]]:
            compile(text, "program", "exec")


def test_only_a_subclass_of_torchdatas_error_agrees_with_it(tool):
    agree = tool("differences").agree
    ours, theirs = {"error": ["SizeError", "ValueError"]}, {"error": ["ValueError"]}
    assert agree([[1], ours], [[1], theirs])
    assert not agree([[1], theirs], [[1], ours])
    assert not agree([[], ours], [[1], theirs])
    assert not agree([[1], None], [[1], theirs])
