import hashlib
import random

import pytest
from support.server import Server

import headrace as hr
from headrace._io import http_requests
from headrace.datapipes.iter import IterableWrapper


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture(autouse=True)
def waits(monkeypatch, tmp_path):
    """The pauses between tries, which are noted and not made."""
    noted = []
    monkeypatch.setattr(http_requests, "sleep", noted.append)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    return noted


@pytest.fixture(scope="session")
def data():
    return random.Random(0).randbytes(3_000_000)


@pytest.fixture(params=["reader", "files", "download", "verified download"])
def fetch(request):
    """Each way to get the bytes at a URL. The second argument is what they are meant to be."""

    def fetch(url, content=b""):
        if request.param == "reader":
            [(_, stream)] = IterableWrapper([url]).read_from_remote()
        elif request.param == "files":
            [(_, stream)] = hr.files(url)
        else:
            digest = hashlib.sha256(content).hexdigest() if request.param == "verified download" else None
            [(_, stream)] = hr.download(url, sha256=digest).open_files("b")
        return stream.read()

    fetch.way = request.param
    return fetch
