import pytest
from support.server import Server


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
