import hashlib
import io
import json
import os
import pickle
import shutil
import subprocess
import sys
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st
from support.servers.server import Cut, Hold, Repeated, Status, dead_url

import headrace as hr
from headrace._cache import records
from headrace._cache.fs import locks
from headrace.testing import check_resume

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals, limits or terminals")
DOWNLOAD = "import sys, headrace as hr; print(*hr.download(sys.argv[1], sha256=sys.argv[2] or None))"
SAY_AT_THE_FIRST_LOCK = """
from headrace._cache.fs import locks
def first_lock(descriptor, lock=locks._lock):
    locks._lock = lock
    try:
        return lock(descriptor)
    finally:
        print(flush=True)
locks._lock = first_lock
"""


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def start(url, digest="", before="", **options):
    command = [sys.executable, "-c", before + DOWNLOAD, url, digest]
    return subprocess.Popen(command, **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options})


def one(url, **options):
    [path] = hr.download(url, **options)
    assert type(path) is str
    return Path(path)


def parts():
    return list(Path(os.environ["HEADRACE_HOME"]).rglob("*.headrace-part"))


@pytest.fixture(params=["cache", "root"])
def root(request, tmp_path):
    return tmp_path / "root" if request.param == "root" else None


def test_files_come_in_order_and_once(server, root):
    urls = [server.add(f"dir/{name}.txt", name.encode()).url for name in "bac"]
    one(urls[1], sha256=sha256(b"a"), root=root)
    digests = {"sha256": {urls[0]: sha256(b"b").upper(), urls[1]: sha256(b"a")}}
    pipe = hr.download(urls, md5={urls[2]: hashlib.md5(b"c").hexdigest()}, root=root, **digests)
    assert (len(pipe), len(server.requests)) == (3, 1)
    paths = [Path(path) for path in pickle.loads(pickle.dumps(pipe))]
    assert [(path.name, path.read_text()) for path in paths] == [(f"{name}.txt", name) for name in "bac"]
    assert check_resume(pipe) == list(map(str, paths))
    check_resume(pipe.shuffle(buffer_size=3))
    assert len(server.requests) == 3
    assert {each for path in paths for each in path.parent.iterdir()} == set(paths)


@pytest.mark.parametrize(
    ("urls", "options", "words"),
    [
        ([], {}, "at least one"),
        ("a.txt", {}, "must begin with http"),
        (Path("a.txt"), {}, "as str"),
        ("{0}/a", {"sha256": "abc"}, "64 hex digits"),
        ("{0}/a", {"md5": {"other": "0" * 32}}, "No checksum"),
        ("{0}/a {0}/b", {"sha256": "0" * 64}, "several URLs"),
        ("{0}/1/a {0}/2/a", {"root": "."}, "clash"),
    ],
)
def test_bad_arguments_are_refused_when_it_is_built(server, urls, options, words):
    with pytest.raises(hr.HeadraceError, match=words):
        hr.download(urls.format(server.url).split() if isinstance(urls, str) else urls, **options)


def test_urls_with_one_name_are_never_mistaken_for_each_other(server, tmp_path):
    first, second = server.add("1/a", b"1").url, server.add("2/a", b"2").url
    assert [Path(path).read_text() for path in hr.download([first, second])] == ["1", "2"]
    one(first, root=tmp_path)
    with pytest.raises(ValueError, match="clashes"):
        one(second, root=tmp_path)
    assert one(second, root=tmp_path, sha256=sha256(b"2")).read_text() == "2"


@given(
    st.lists(st.sampled_from(["..", ".", "/", "%2F", "%2e", "\\", "%5C", "%00", "C:", "a", "é" * 99, " "]))
)
def test_a_name_never_leaves_the_folder(tmp_path, monkeypatch, pieces):
    monkeypatch.setenv("HEADRACE_OFFLINE", "1")
    with pytest.raises(hr.HeadraceError) as caught:
        one("http://127.0.0.1/" + "".join(pieces), root=tmp_path)
    name = str(caught.value).rpartition(f"put it at {tmp_path}{os.sep}")[2].removesuffix(".")
    assert name and name[0] != "." and not set(name) & set("/\\:\0") and len(name.encode()) < 200


def test_the_server_cannot_choose_the_name(server, tmp_path):
    url = server.add("a%20b.txt", headers={"Content-Disposition": 'attachment; filename="../x"'}).url
    assert one(url + "?q=1#top", root=tmp_path) == tmp_path / "a b.txt"


def test_a_wrong_digest_leaves_nothing_and_says_what_to_put_where(server, root):
    url = server.add("a.txt", b"bad").url
    with pytest.raises(RuntimeError, match=f"checksum.*{sha256(b'good')}.*{sha256(b'bad')}") as caught:
        one(url, sha256=sha256(b"good"), root=root)
    path = Path(str(caught.value).partition("put it at ")[2].partition(". Its sha256")[0])
    assert list(path.parent.iterdir()) == []
    path.write_bytes(b"good")
    assert (one(url, sha256=sha256(b"good"), root=root), len(server.requests)) == (path, 1)


def test_a_verified_file_is_not_hashed_again(server, root, monkeypatch):
    options = {"sha256": sha256(b"abc"), "root": root}
    path = one(url := server.add("a", b"abc").url, **options)
    monkeypatch.setattr(records, "hash_file", lambda *arguments: pytest.fail("hashed again"))
    assert one(url, **options) == path


@pytest.mark.parametrize("digest", [sha256(b"abc"), None])
@pytest.mark.parametrize("left", [None, b"ab", b"abX"])
def test_a_damaged_file_is_made_again_once(server, root, digest, left):
    pipe = hr.download(server.add("a", b"abc").url, sha256=digest, root=root)
    [path] = map(Path, pipe)
    if left is None:
        path.unlink()
    else:
        path.write_bytes(left)
        os.utime(path, (1, 1))
    assert [Path(each).read_bytes() for each in (*pipe, *pipe)] == [b"abc", b"abc"]
    assert len(server.requests) == 2


def test_a_new_digest_gives_the_new_file(server, root):
    file = server.add("a")
    for file.body in (b"old", b"new", b"new"):
        assert one(file.url, sha256=sha256(file.body), root=root).read_bytes() == file.body
    assert len(server.requests) == 2


@pytest.mark.parametrize("digest", [sha256(b"abc"), None])
def test_a_warm_cache_works_copied_read_only_and_offline(server, tmp_path, monkeypatch, digest):
    one(url := server.add("a", b"abc").url, sha256=digest)
    copy = shutil.copytree(os.environ["HEADRACE_HOME"], tmp_path / "copy", copy_function=shutil.copyfile)
    for path in (copy, *copy.rglob("*")):
        path.chmod(0o555)
    monkeypatch.setenv("HEADRACE_HOME", str(copy))
    monkeypatch.setenv("HEADRACE_OFFLINE", "1")
    path = one(url, sha256=digest)
    assert path.is_relative_to(copy) and path.read_bytes() == b"abc"


def test_mirrors_stand_in_for_a_dead_host_or_a_wrong_file(server, waits):
    server.add("wrong/a.txt", b"bad")
    server.add("right/a.txt", b"good")
    mirrors = [f"{server.url}/missing", f"{server.url}/wrong/", f"{server.url}/right?key=1"]
    assert one(dead_url("x/a.txt?v=2"), sha256=sha256(b"good"), mirrors=mirrors).read_bytes() == b"good"
    assert server.requests[-1].query == {"key": "1"}
    assert sum(waits) < 1


def test_a_busy_host_is_waited_for_once_the_mirrors_have_failed(server):
    url = server.add("a", b"abc", faults=[Status(503)] * 5).url
    assert one(url, mirrors=dead_url()).read_bytes() == b"abc"


def test_when_every_host_fails_the_error_tells_of_each(server):
    with pytest.raises(requests.HTTPError, match=r"404.*\n.*refused.*\n.*by hand"):
        one(server.url + "/a", mirrors=[dead_url()])


@posix
@pytest.mark.parametrize(("etag", "verified"), [(True, True), (True, False), (False, True)])
def test_after_kill_9_only_the_rest_is_fetched(server, data, etag, verified):
    kept, digest = len(data) * 2 // 5, sha256(data) if verified else ""
    url = server.add("a", data, etag=etag, faults=[Hold(kept)]).url
    with start(url, digest) as process:
        while [part.stat().st_size for part in parts()] != [kept]:
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    path = one(url, sha256=digest or None)
    assert (path.read_bytes(), server.bytes_sent) == (data, len(data))
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("since", ["changed", "no ranges", "no validator", "corrupt", "too long", "whole"])
def test_a_part_is_used_only_as_far_as_it_is_right(server, data, since):
    file = server.add("a", data, always=Cut(1000), etag=since != "no validator")
    digest = sha256(data) if since == "corrupt" else None
    with pytest.raises(requests.ConnectionError):
        one(file.url, sha256=digest)
    file.always, file.ranges = None, since != "no ranges"
    if since in ("changed", "no validator"):
        file.body = data[::-1]
    elif since != "no ranges":
        parts()[0].write_bytes({"corrupt": bytes(1000), "too long": data + b"x", "whole": data}[since])
    assert one(file.url, sha256=digest).read_bytes() == file.body
    assert parts() == []


def test_a_mirrors_part_outlives_a_try_at_the_dead_host(server, data):
    file = server.add("a", data, always=Cut(1000))
    pipe = hr.download(dead_url("a"), mirrors=server.url)
    with pytest.raises(requests.ConnectionError):
        list(pipe)
    file.always = None
    assert ([Path(path).read_bytes() for path in pipe], server.bytes_sent) == ([data], len(data))


def test_without_locks_no_part_is_shared(server, data, monkeypatch):
    monkeypatch.setattr(locks, "_lock", lambda descriptor: False)
    file = server.add("a", data, always=Cut(1000))
    with pytest.raises(requests.ConnectionError):
        one(file.url)
    assert parts() == []
    file.always = None
    assert one(file.url).read_bytes() == data


def test_the_formats_on_disk_are_still_read(server, tmp_path):
    """A part and a note of origin, as version 1 wrote them, under keys that are spelled out."""

    def key(text):
        return sha256(text.encode())[:32]

    top, digest = Path(os.environ["HEADRACE_HOME"], "v1"), sha256(b"abcdef")
    url = server.add("a.txt", b"abcdef", etag='"1"').url
    (folder := top / "downloads" / key(f'["download","sha256","{digest}"]')).mkdir(parents=True)
    source = key(f'["{url}",{{"sha256":"{digest}"}}]')
    (folder / ".a.txt.headrace-part").write_bytes(b"abcd")
    (folder / ".a.txt.headrace-part.json").write_text(
        f'{{"coding": "", "size": 6, "source": "{source}", "tag": "\\"1\\"", "version": 1}}'
    )
    assert (one(url, sha256=digest), server.bytes_sent) == (folder / "a.txt", 2)

    path = one(url, root=tmp_path)
    note = top / "records" / key(f'["origin",{json.dumps(str(path))}]')
    origin = key(f'["download","url","{url}"]')
    assert note.read_text() == f'{{"key": "{origin}", "mtime_ns": {path.stat().st_mtime_ns}, "version": 1}}'


@pytest.mark.parametrize("damage", [{"tag": "\ud800"}, {"tag": "a\nb"}, {"tag": 1}, {"size": "6"}])
def test_a_part_whose_note_is_damaged_is_fetched_again(server, tmp_path, damage):
    file = server.add("a.txt", b"abcdef", always=Cut(4))
    with pytest.raises(hr.HeadraceError):
        one(file.url, root=tmp_path)
    note, file.always = tmp_path / ".a.txt.headrace-part.json", None
    note.write_text(json.dumps(json.loads(note.read_text()) | damage))
    assert one(file.url, root=tmp_path).read_bytes() == b"abcdef"


def test_no_thread_outlives_a_download_or_its_failure(server, data, own_threads):
    one(server.add("a", data).url)
    with pytest.raises(requests.ConnectionError):
        one(server.add("b", data, always=Cut(2_500_000)).url)
    assert own_threads("_hash") == []


def test_a_warm_last_level_needs_no_download(server, monkeypatch):
    with zipfile.ZipFile(zipped := io.BytesIO(), "w") as archive:
        archive.writestr("m.txt", "member")
    url = server.add("a.zip", zipped.getvalue()).url
    cold = list(hr.download(url).unpack())
    one(url).unlink()
    monkeypatch.setenv("HEADRACE_OFFLINE", "1")
    assert list(hr.download(url).unpack()) == cold
    assert Path(cold[0]).read_text() == "member"


def test_many_processes_make_one_download(server, data):
    url = server.add("a", data, faults=[hold := Hold(1000)]).url
    processes = [start(url, sha256(data), before=SAY_AT_THE_FIRST_LOCK) for _ in range(4)]
    for process in processes:
        process.stdout.readline()
    assert hold.reached.wait(60)
    hold.release()
    [(path, errors)] = {process.communicate() for process in processes}
    assert (Path(path.decode().strip()).read_bytes(), errors, len(server.requests)) == (data, b"", 1)


@posix
def test_a_full_disk_is_an_error_and_a_later_run_succeeds(server, data):
    url = server.add("a", data).url
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, 2_000_000));"
    assert b"disk is full" in start(url, before=limit).communicate()[1]
    assert parts() == []
    assert one(url).read_bytes() == data


@posix
def test_progress_shows_on_a_terminal(server, data):
    import pty
    import termios

    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    with start(server.add("big.bin", data).url, stderr=theirs) as process, open(ours, "rb", 0) as terminal:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how Linux says that the other end has closed
            while piece := terminal.read(4096):
                shown += piece
    assert process.returncode == 0
    assert b"big.bin:" in shown and b"/3.00M" in shown


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "pipe",
    [
        "hr.download(url, sha256=digest, root=folder)",
        "urls.read_from_http().check_hash({url: digest}).save_to_disk('wb', lambda _: folder + '/a')",
    ],
    ids=["download", "saver"],
)
def test_2_gb_with_no_newline_take_under_32_mib(server, tmp_path, pipe):
    size = 2_000_000_000
    script = f"""if True:
        import sys, requests, headrace as hr
        def peak():
            return int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
        url, digest, folder = sys.argv[1:]
        urls = hr.datapipes.iter.IterableWrapper([url])
        before = peak()
        [path] = {pipe}
        print(peak() - before)
    """
    url = server.add("a", Repeated(b"x" * (1 << 20), size)).url
    digest = "021d72eb38d8f35d62ff72c708f05de5560eca0a17334b842fd41d7d381bfc15"
    try:
        growth = subprocess.check_output([sys.executable, "-c", script, url, digest, str(tmp_path)])
        assert (tmp_path / "a").stat().st_size == size
    finally:
        (tmp_path / "a").unlink(missing_ok=True)
    assert int(growth) < 32 << 10


def test_digests_in_place_of_the_urls_are_refused():
    digests = {"http://127.0.0.1/a": "0" * 64}
    with pytest.raises(ValueError, match=r"would not be checked.*sha256=digests"):
        hr.download(digests)
    assert hr.download(digests, sha256=digests).urls == list(digests)
