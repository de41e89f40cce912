"""Indexes of files that have neither an ETag nor a date."""

import os
import shutil
import zipfile
from pathlib import Path

import pytest
from support.samples.archives import tar_of

import headrace as hr
from headrace._cli.index import warmth
from headrace._index.origins import Origin
from headrace.datapipes.iter import IterableWrapper

SMALL, LARGE = 100, 1500  # lines of 1,000 bytes
WAYS = ["http", "chunked", "kept", "chained", "chained by ranges"]


def numbered(count):
    return [b"%0999d" % number for number in range(count)]


def moved(lines, start, stop):
    """Return lines of the same size in all, of which those from ``start`` to ``stop`` begin elsewhere."""
    return [
        *lines[:start],
        lines[start][1:],
        *lines[start + 1 : stop],
        b"x" + lines[stop],
        *lines[stop + 1 :],
    ]


@pytest.fixture
def publish(server, tmp_path):
    """Put these lines at the one address of a way to read them, and return a new pipe of them."""

    def publish(way, lines):
        content = b"\n".join(lines)
        if way.startswith("chained"):
            pytest.importorskip("fsspec")
            with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
                archive.writestr("a.txt", content)
            url = f"zip://a.txt::{tmp_path / 'a.zip'}"
            files = hr.files(url) if way == "chained" else IterableWrapper([url]).open_files_by_fsspec("rb")
        else:
            shutil.rmtree(Path(os.environ["HEADRACE_HOME"], "v1/copies"), ignore_errors=True)  # as if evicted
            url = server.add("a.txt", content, etag=False, chunked=way == "chunked").url
            files = hr.files(url, cache=way == "kept")
        return files.readlines(return_path=False).indexed()

    return publish


@pytest.mark.parametrize("count", [SMALL, LARGE])
@pytest.mark.parametrize("way", WAYS)
def test_any_edit_is_noticed(publish, way, count):
    lines = numbered(count)
    assert publish(way, lines)[count - 9] == lines[-9]
    assert warmth(publish(way, lines)) == (1, 1)
    edited = moved(lines, count - 10, count - 9)
    assert publish(way, edited)[count - 9] == edited[-9]


def test_an_edit_does_not_reach_a_pipe_that_is_in_use(publish):
    pipe = publish("chained by ranges", lines := numbered(SMALL))
    assert pipe[0] == lines[0]
    publish("chained by ranges", moved(lines, 50, 99))
    assert list(pipe) == lines


def test_an_index_that_was_stored_with_no_digest_is_made_again(publish, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Origin, "sample", lambda origin: None)
        assert len(publish("http", numbered(SMALL))) == SMALL
    assert list(publish("http", edited := moved(numbered(SMALL), 98, 99))) == edited


def test_split_parts_that_have_versions_are_not_compared(server):
    data = tar_of({"a": bytes(5000)})
    urls = [server.add("a.tar.aa", data[:700]).url, server.add("a.tar.ab", data[700:]).url]
    [part] = hr.files(urls).load_from_archive().indexed()._open().parts
    assert "sample" not in part.facts and part.facts["copy"] is None


def test_a_file_with_a_version_is_not_sampled(server):
    url = server.add("a.txt", b"\n".join(numbered(LARGE))).url
    assert len(hr.files(url).readlines().indexed()) == LARGE
    server.requests.clear()
    assert len(hr.files(url).readlines().indexed()) == LARGE
    assert len(server.requests) == 1
