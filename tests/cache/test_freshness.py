"""A new pipe checks what the cache has of a URL once, and a job keeps to one edition of it."""

import hashlib
import itertools
import os
import pickle
import random
import shutil
from pathlib import Path
from unittest import mock

import pytest
from support.samples.archives import tar_of
from support.servers.server import Stall, Status

import headrace as hr
from headrace._cache import freshness
from headrace._cache.copies.copies import Copies
from headrace._cache.downloads.download import Download
from headrace._cache.freshness import Edition, Freshness, History
from headrace._cache.layout import make_key
from headrace._io.remote import network, retries
from headrace._pipes.sources.files import http_source


def unchanged(source, target):
    shutil.copyfile(source, target)


WAYS = {
    "copy": lambda url, **options: hr.files(url, cache=True, **options),
    "download": lambda url, **options: hr.download(url, **options).open_files("b"),
    "root": lambda url, **options: hr.download(url, root="data", **options).open_files("b"),
    "mapped stream": lambda url: hr.files(url).cached_map(unchanged, version=1).open_files("b"),
}
each_way = pytest.mark.parametrize("way", WAYS)


@pytest.fixture(autouse=True)
def surroundings(monkeypatch, in_empty_folder):
    monkeypatch.setattr(retries, "sleep", lambda seconds: None)
    monkeypatch.setattr(network, "_PATIENCE_SECONDS", 60)


def read(pipe):
    return b"".join(stream.read() for _, stream in pipe)


def kept(kind):
    files = Path(os.environ["HEADRACE_HOME"], "v1", kind).rglob("*")
    return [path for path in files if path.is_file() and path.name not in ("ledger", "locks")]


@each_way
@pytest.mark.parametrize("tag", ['"{}"', 'W/"{}"', "Mon, 0{} Jan 2024 00:00:00 GMT"])
def test_a_new_pipe_asks_once_and_fetches_only_what_has_changed(server, way, tag):
    def publish(body, number):
        header, value = "ETag" if '"' in tag else "Last-Modified", tag.format(number)

        def answer(request):
            return (
                Status(304)
                if value in (request.headers["If-None-Match"], request.headers["If-Modified-Since"])
                else None
            )

        server.requests.clear()
        return server.add("a.txt", body, etag=False, headers={header: value}, always=answer).url

    assert read(WAYS[way](publish(b"old", 1))) == b"old" and len(server.requests) == 1
    pipe = WAYS[way](publish(b"old", 1))
    twin = pickle.loads(pickle.dumps(pipe))
    assert [read(pipe), read(pipe), read(twin)] == [b"old"] * 3
    assert (len(server.requests), server.bytes_sent) == (1, 0)
    assert read(WAYS[way](publish(b"new", 2))) == b"new"


@each_way
def test_with_no_validator_each_pipe_fetches_the_file_once_and_nothing_piles_up(server, way):
    file = server.add("a.txt", etag=False)
    for end in b"aabbbbb":
        file.body = b"x" * 9000 + bytes([end])
        assert read(pipe := WAYS[way](file.url)) == file.body
        server.requests.clear()
        assert read(pipe) == file.body and not server.requests
    assert len(kept("copies")) <= 3 and len(kept("downloads")) <= 2 and len(kept("mapped")) <= 2


@each_way
@pytest.mark.parametrize("etag", [True, False])
@pytest.mark.parametrize("status", [403, 404, 503, "offline"])
def test_what_is_kept_stands_in_when_the_host_will_not_say(server, monkeypatch, caplog, way, etag, status):
    file = server.add("a.txt?token=hunter2", b"old", etag=etag)
    server.files["a.txt"] = file
    read(WAYS[way](file.url))
    server.requests.clear()
    if status == "offline":
        monkeypatch.setenv("HEADRACE_OFFLINE", "1")
    file.always = Status(status, {"Retry-After": 300})
    pipe = WAYS[way](file.url)
    assert [read(pipe), read(pipe)] == [b"old"] * 2
    assert len(server.requests) == {503: 2, "offline": 0}.get(status, 1)
    assert caplog.text.count("Cannot check") == (status != "offline") and "hunter2" not in caplog.text


@pytest.mark.parametrize("way", ["copy", "download"])
def test_a_silent_host_is_asked_about_one_file_only(server, monkeypatch, way):
    files = [server.add(f"{n}.txt", b"%d" % n) for n in range(4)]
    urls = [file.url for file in files]
    read(WAYS[way](urls))
    monkeypatch.setattr(network, "_PATIENCE_SECONDS", 0.05)
    asked, waiting = [], Stall(0)
    for file in files:
        file.always = lambda request: waiting.released.wait() and None
    get = network.Network.impatient
    monkeypatch.setattr(network.Network, "impatient", lambda self: asked.append(1) or get(self))
    try:
        assert read(WAYS[way](urls)) == b"0123" and len(asked) == 1
    finally:
        waiting.release()


def test_a_file_known_to_have_changed_is_not_used_if_the_new_one_cannot_be_had(server):
    file = server.add("a.txt", b"old")
    list(hr.download(file.url))
    file.body, file.faults, file.always = b"new", [None], Status(503)
    with pytest.raises(hr.HeadraceError, match="503"):
        list(hr.download(file.url))


def test_a_digest_needs_no_request(server):
    url, digest = server.add("a.txt", b"old").url, hashlib.sha256(b"old").hexdigest()
    assert list(hr.download(url)) == list(hr.download(url, sha256=digest))
    assert len(server.requests) == 1


@each_way
def test_a_job_keeps_its_edition_or_fails_when_another_finds_a_newer_one(server, monkeypatch, way):
    file = server.add("a.txt", b"old")
    pipe = WAYS[way](file.url)
    late_worker = pickle.loads(pickle.dumps(pipe))
    assert read(pipe) == b"old"
    with monkeypatch.context() as patched:
        patched.setenv("HEADRACE_OFFLINE", "1")
        offline = WAYS[way](file.url)
    file.body = b"new"
    assert read(WAYS[way](file.url)) == b"new"
    if way != "root":  # a root has room for one
        assert [read(each) for each in (pipe, late_worker, offline)] == [b"old"] * 3
        for path in kept("copies") + kept("downloads") + kept("mapped"):
            if path.read_bytes().endswith(b"old"):
                path.unlink()
    with pytest.raises(hr.HeadraceError, match="Build the pipe again"):
        read(pipe)
    assert read(WAYS[way](file.url)) == b"new"


@pytest.mark.parametrize("way", ["copy", "download"])
def test_workers_share_one_check_for_all_epochs(server, way):
    file = server.add("a.txt", b"1\n2\n3\n4\n")
    read(WAYS[way](file.url))
    server.requests.clear()
    with hr.Loader(
        WAYS[way](file.url).readlines(return_path=False), workers=2, start_method="fork"
    ) as loader:
        first, file.body = sorted(loader), b"5\n6\n"
        assert first == sorted(loader) == [b"1", b"2", b"3", b"4"]
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "source",
    [hr.download, hr.files, lambda url: hr.download(url, root="data"), lambda url: hr.files(url, cache=True)],
)
def test_nothing_made_from_an_old_file_is_given_for_the_new_one(server, source):
    file = server.add("a.tar")
    for rows in (b"1\n22\n", b"33\n4\n"):
        file.body = tar_of({"rows.jsonl": rows})
        mapped = source(file.url).unpack().cached_map(unchanged, version=1)
        assert list(mapped.open_files("b").parse_jsonl().indexed()) == list(map(int, rows.split()))


@pytest.mark.parametrize("way", ["copy", "download", "root"])
def test_an_index_follows_its_file(server, way):
    file = server.add("a.jsonl")
    for file.body in (b"1\n22\n", b"33\n4\n"):
        assert list(WAYS[way](file.url).parse_jsonl().indexed()) == list(map(int, file.body.split()))


def test_a_warm_last_level_needs_only_the_check(server):
    file = server.add("a.tar", tar_of({"a": b"1"}), etag='"1"')
    paths = list(hr.download(file.url).unpack())
    shutil.rmtree(Path(os.environ["HEADRACE_HOME"], "v1/downloads"))
    assert list(hr.download(file.url).unpack()) == paths and not kept("downloads")


@pytest.mark.parametrize("root", [None, "data"])
def test_a_file_that_is_only_touched_is_left_alone(server, root):
    file = server.add("a.txt", b"same", etag='"1"')
    [path] = hr.download(file.url, root=root)
    before, file.etag = os.stat(path).st_ino, '"2"'
    assert [os.stat(each).st_ino for each in hr.download(file.url, root=root)] == [before]


def test_a_users_own_file_in_a_root_is_not_replaced(server):
    Path("a.txt").write_bytes(b"mine")
    [path] = hr.download(server.add("a.txt", b"theirs").url, root=".")
    assert Path(path).read_bytes() == b"mine" and not server.requests


@pytest.mark.parametrize("way", ["copy", "download", "root"])
@pytest.mark.parametrize("now", [b"old", b"new", None])
def test_what_was_kept_with_no_history_is_checked_too(server, way, now):
    file, settings = server.add("a.txt", b"old"), network.Network.from_environment()
    if way == "copy":
        source = Copies.from_environment().source(file.url, lambda: http_source(file.url, settings))
        list(source.blocks())
    else:
        root = os.path.abspath("data") if way == "root" else None
        Download([file.url], {}, "a.txt", os.environ["HEADRACE_HOME"], root, settings).make()
    before = kept("copies") + kept("downloads")
    file.body, file.always = now, None if now else Status(503)
    assert read(WAYS[way](file.url)) == (now or b"old")
    assert (kept("copies") + kept("downloads") == before) == (now != b"new" or way == "root")


@each_way
def test_a_read_only_cache_is_checked_once(server, monkeypatch, way):
    def refuse(*arguments, **options):
        raise PermissionError

    url = server.add("a.txt", b"old").url
    read(WAYS[way](url))
    monkeypatch.setattr(freshness, "write_atomically", refuse)
    monkeypatch.setattr(freshness, "Lock", refuse)
    pipe = WAYS[way](url)
    assert [read(pipe), read(pipe)] == [b"old"] * 2 and len(server.requests) == 2


@pytest.mark.parametrize("way", ["copy", "download"])
def test_a_header_that_chooses_the_content_gets_its_own(server, way):
    file = server.add("a.txt")
    file.always = lambda request: setattr(file, "body", request.headers["Accept-Language"].encode())
    pipes = [WAYS[way](file.url, headers={"Accept-Language": each}) for each in ("de", "fr")]
    assert [read(pipe) for pipe in pipes * 2] == [b"de", b"fr"] * 2


@pytest.mark.parametrize("way", ["copy", "download"])
@pytest.mark.parametrize("seed", range(3))
def test_each_pipe_gives_one_edition_that_is_no_older_than_itself(server, way, seed):
    draw, file, pipes = random.Random(seed), server.add("a.txt", b"0"), []
    for _ in range(40):
        if (luck := draw.random()) < 0.25:
            file.body = b"%d" % (int(file.body) + 1)
        elif luck < 0.5 or not pipes:
            pipes.append((WAYS[way](file.url), int(file.body), set()))
        else:
            pipe, oldest, seen = draw.choice(pipes)
            seen.add(int(read(pipe)))
            assert len(seen) == 1 and min(seen) >= oldest


HISTORY = (
    '{"version": 1, "editions": [{"key": "%s", "content": "%s", "validator": [6, "\\"v1\\""], '
    '"source": "%s", "since": 1, "checked": {"": 2}}]}'
)


def test_a_stored_history_is_read(server):
    url, home = server.add("a.txt", always=Status(304)).url, Path(os.environ["HEADRACE_HOME"], "v1")
    (path := home / "downloads" / ("0" * 32) / "a.txt").parent.mkdir(parents=True)
    path.write_bytes(b"golden")
    (home / "records").mkdir()
    history = home / "records" / make_key("history", [make_key("download", "url", url), None])
    history.write_text(HISTORY % ("0" * 32, hashlib.sha256(b"golden").hexdigest(), make_key(url)))
    assert list(hr.download(url)) == [str(path)]
    assert [request.headers["If-None-Match"] for request in server.requests] == ['"v1"']


@pytest.mark.parametrize(("sound", "damaged"), [('"since": ', '"since": 1e999, "x": '), ('"\\"', '"\\n')])
def test_a_damaged_history_hides_no_change(server, sound, damaged):
    list(hr.download((file := server.add("a.txt", b"old")).url))
    history = Path(
        os.environ["HEADRACE_HOME"],
        "v1/records",
        make_key("history", [make_key("download", "url", file.url), None]),
    )
    history.write_text(history.read_text().replace(sound, damaged))
    file.body = b"new"
    assert [Path(path).read_bytes() for path in hr.download(file.url)] == [b"new"]


@each_way
def test_ranks_still_see_that_they_have_one_pipe(server, way):
    from headrace.dataloader2._undivided import _digest

    first, second, other = (_digest(WAYS[way](f"{server.url}/{name}").unpack()) for name in "aab")
    assert first == second != other


def test_a_pipe_built_during_anothers_download_asks_for_itself(tmp_path):
    """The host may have replaced the file after that download began."""

    def history():
        return History(str(tmp_path), "a", Freshness(next(clock)))

    def download(_):
        later.append(history())
        return Edition("0a")

    clock, later = itertools.count(1), []
    with mock.patch("headrace._cache.freshness.time", time_ns=clock.__next__):
        first = history()
        assert first.choose(download).key == "0a"
        assert later[0].choose(lambda _: Edition("0b")).key == "0b"
        assert first.choose(download).key == "0a"
