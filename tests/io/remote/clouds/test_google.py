"""Google Cloud Storage, through gcsfs and a stand-in."""

import gzip
import random
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT
from support.servers.ray_cluster import ISOLATED, can_isolate
from support.servers.server import Repeated

import headrace as hr
from headrace.datapipes.iter import IterableWrapper

TEXT = b"".join(b"%d\n" % number for number in random.Random(0).sample(range(10**12), 50_000))


def lines(google, name, **options):
    return hr.files(f"gs://data/{name}", **google.options, **options).readlines(return_path=False)


@pytest.mark.parametrize("how", ["files", "open_files_by_fsspec"])
def test_a_gigabyte_takes_only_reads_and_each_names_the_generation(google, how):
    google.put("big", Repeated(bytes(1 << 20), size := 1 << 30 if how == "files" else 1 << 25))
    opened = IterableWrapper(["gs://data/big"]).open_files_by_fsspec(
        "rb", **google.options["storage_options"]
    )
    [(_, stream)] = hr.files("gs://data/big", **google.options) if how == "files" else opened
    assert sum(map(len, iter(lambda: stream.read(1 << 20), b""))) == size
    assert [each for each in google.server.requests if each != "read"] == ["describe"]
    [generation] = {query["generation"] for query in google.server.queries}
    google.put("other#1", b"a")
    assert list(lines(google, "other#1")) == [b"a"]
    assert len(hr.files(f"gs://data/big#{generation}", **google.options)) == 1


def test_an_edit_of_metadata_is_no_new_version(google):
    google.put("a", data := TEXT * 8)
    [(_, stream)] = hr.files("gs://data/a", **google.options)
    begun = stream.read(10)
    next(iter(first := hr.Loader(lines(google, "a"))))
    assert len(list(lines(google, "a", cache=True))) == 400_000
    google.server.edits["a"] += 1
    assert begun + stream.read() == data
    (second := hr.Loader(lines(google, "a"))).load_state_dict(first.state_dict())
    assert next(iter(second)) == TEXT.split()[1]
    first.close(), second.close()
    google.server.faults += [404] * 9
    assert len(list(lines(google, "a", cache=True))) == 400_000


@pytest.mark.parametrize(
    ("name", "layers", "expected"), [("a.txt", 1, 0), ("a.txt.gz", 1, 1), ("a.txt.gz", 2, 1)]
)
def test_content_encoding_is_undone_unless_it_is_the_files_own(google, name, layers, expected):
    forms = [TEXT, once := gzip.compress(TEXT, 1), gzip.compress(once, 1)]
    google.put(name, forms[layers])
    google.server.fields[name] = {"contentEncoding": "gzip"}
    google.server.faults += ["cut"]
    assert [stream.read() for _, stream in hr.files("gs://data/*", **google.options)] == [forms[expected]]
    [path] = hr.download(f"gs://data/{name}", **google.options)
    assert Path(path).read_bytes() == forms[expected]


def test_an_encoded_object_resumes_is_cached_and_never_mixes_versions(google):
    google.put("a", gzip.compress(TEXT, 1))
    google.server.fields["a"] = {"contentEncoding": "gzip"}
    pipe = hr.files("gs://data/a", **google.options).readlines(return_path=False)
    assert sorted(hr.Loader(pipe, lanes=2)) == sorted(TEXT.split()) == sorted(lines(google, "a", cache=True))
    next(iter(first := hr.Loader(pipe)))
    state = first.state_dict()
    google.server.edits["a"] += 1
    (second := hr.Loader(lines(google, "a"))).load_state_dict(state)
    assert list(second) == TEXT.split()[1:]
    google.server.faults += ["cut"]
    [(_, stream)] = hr.files("gs://data/a", **google.options)
    stream.read(10)
    google.put("a", gzip.compress(TEXT[::-1], 1))
    with pytest.raises(OSError, match="changed"):
        stream.read()


def test_tokens_are_fetched_and_a_payer_is_named(google, tmp_path):
    from google.oauth2.credentials import Credentials

    (tmp_path / "netrc").write_text("default login anonymous password me@example.org\n")
    google.server.files.update(a=b"a", b=gzip.compress(b"b"))
    google.server.fields["b"], google.server.token = {"contentEncoding": "gzip"}, "a_dummy_token"
    with pytest.raises(PermissionError):
        list(lines(google, "*"))
    login = {"refresh_token": "r", "client_id": "i", "client_secret": "s"}
    token = Credentials(None, token_uri=f"{google.server.url}/token", **login)
    google.options["storage_options"] |= {"token": token, "requester_pays": "payer"}
    google.server.faults += ["token"]
    assert list(lines(google, "*")) == [b"a", b"b"] and google.server.requests.count("token") == 2
    assert {query["userProject"] for query in google.server.queries} == {"payer"}


def test_markers_of_folders_are_no_files_and_zonal_objects_are_left_to_gcsfs(google):
    google.server.files.update({"t/": b"", "t/u/": b"", "t/u/a": b"a"})
    google.server.fields["t/u/a"] = {"storageClass": "RAPID"}
    assert list(lines(google, "t")) == list(lines(google, "t/*")) == [b"a"]


PROGRAM = """
import os, subprocess, sys
serve = "from support.servers.google import *; serve_over_tls({f't/{n}': b'%d' % n for n in range(8)}, 'ca.pem')"
with subprocess.Popen([sys.executable, "-c", serve], stdin=-1, stdout=-1, text=True) as server:
    options = {"endpoint_url": server.stdout.readline().strip(), "token": "anon", "project": "dummy"}
    os.environ["SSL_CERT_FILE"] = os.environ["GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"] = os.path.abspath("ca.pem")
    import headrace as hr
    from headrace.datapipes.iter import FSSpecFileLister

    for files in (
        hr.files("gs://data/t/*", storage_options=options),
        FSSpecFileLister("gs://data/t", **options).open_files_by_fsspec("rb", **options),
    ):
        is_forked = lambda: "server" in dir(sys.modules["__main__"])
        pipe = files.readlines(return_path=False).map(lambda line: (int(line), is_forked()))
        with hr.Loader(pipe, workers=2, timeout=60) as loader:
            print(sorted(loader))
"""


@pytest.mark.skipif(not can_isolate(), reason="needs a network namespace")
def test_default_workers_over_tls(tmp_path, monkeypatch):
    """Over TLS, gcsfs's default class asks gRPC about the bucket. ``hr.files`` does not, so its workers fork."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=":")
    done = subprocess.run(
        [*ISOLATED, sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True, text=True, timeout=110
    )
    by_files, by_fsspec = done.stdout.splitlines() if not done.returncode else pytest.fail(done.stderr)
    assert by_files == str([(number, sys.version_info < (3, 14)) for number in range(8)])
    assert by_fsspec == str([(number, False) for number in range(8)])


@pytest.mark.parametrize("pattern", ["odd", "od*"])
@pytest.mark.parametrize("field", ["size", "generation"])
def test_metadata_of_another_form_is_an_error_that_names_the_field(google, pattern, field):
    google.put("odd", b"a")
    google.server.fields["odd"] = {field: None}
    with pytest.raises(hr.HeadraceError, match=f"gs://data/.*{field}"):
        list(lines(google, pattern))
