"""``files(cache=True)``: stream now, keep a copy."""

import gzip
import io
import json
import os
import pickle
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT
from support.samples.corpus import tar_of
from support.servers.server import Cut, Hold, Server, Status

import headrace as hr
from headrace._cache.copies import copy_source, filling, lru
from headrace._cache.copies.copies import Copies
from headrace._cache.layout import make_key
from headrace._io.remote import network
from headrace.testing import check_resume

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs file locks")
MB = 1 << 20
DATA = random.Random(0).randbytes(3 * MB)
MEMBERS = {f"{n}.bin": random.Random(n).randbytes(MB + n) for n in range(5)}
WAITS = [
    (copy_source, "_PATIENCE_SECONDS"),
    (filling, "_LINGER_SECONDS"),
    (filling, "_SILENT_SECONDS"),
    (network, "_PATIENCE_SECONDS"),
]


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """No download or listing is given up on because the machine is slow."""
    for module, name in WAITS:
        monkeypatch.setattr(module, name, 60)


@pytest.fixture
def distinct_times(monkeypatch):
    """Uses are ten seconds apart, which any file system can tell, and too late for a read to change them."""
    monkeypatch.setattr(time, "time_ns", count(time.time_ns() + 10**12, 10**10).__next__)


@pytest.fixture
def folder():
    return Path(os.environ["HEADRACE_HOME"], "v1", "copies")


def copy_of(url):
    return Path(os.environ["HEADRACE_HOME"], "v1", "copies", make_key("copy", url))


def fetches(server):
    return sum("If-None-Match" not in request.headers for request in server.requests)


def handle(url, limit=None):
    ((_, stream),) = hr.files(url, cache=True, cache_limit=limit)
    return stream


def read(url, limit=None):
    return handle(url, limit).read()


@pytest.fixture
def start():
    """Run a program with ``stream`` for a URL in another process. It may wait for ``input()``."""
    children = []

    def start(url, program):
        head = "".join(f"import {module.__name__} as module; module.{name} = 60\n" for module, name in WAITS)
        head += f"import headrace as hr\n((_, stream),) = hr.files({url!r}, cache=True)\n"
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        children.append(subprocess.Popen([sys.executable, "-uc", head + program], text=True, **pipes))
        return children[-1]

    yield start
    for child in children:
        with child:
            child.kill()


def zip_of(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def parquet_of(members):
    pq.write_table(pa.table({"name": [*members], "data": [*members.values()]}), file := io.BytesIO())
    return file.getvalue()


def first_member(files):
    return files.load_from_archive("0.bin").read_from_stream().map(lambda pair: pair[1])


READERS = {
    "tar": (lambda: tar_of(MEMBERS, "w"), first_member, [MEMBERS["0.bin"]]),
    "tar.gz": (lambda: gzip.compress(tar_of(MEMBERS, "w"), 0), first_member, [MEMBERS["0.bin"]]),
    "zip": (lambda: zip_of(MEMBERS), first_member, [MEMBERS["0.bin"]]),
    "parquet": (
        lambda: parquet_of(MEMBERS),
        lambda f: f.parse_parquet("name"),
        [{"name": n} for n in MEMBERS],
    ),
    "lines": (lambda: b"a\nb", lambda files: files.readlines(return_path=False), [b"a", b"b"]),
    "empty": (bytes, lambda files: files.readlines(), []),
    "a peek": (lambda: DATA, lambda files: files.map(lambda pair: pair[1].read(9)), [DATA[:9]]),
}


@pytest.mark.parametrize(
    "options", [{}, {"chunked": True, "ranges": False, "etag": False}], ids=["s3", "plain"]
)
@pytest.mark.parametrize("kind", READERS)
def test_the_second_epoch_needs_no_network(kind, options):
    make, reader, expected = READERS[kind]
    with Server() as server:
        file = server.add("a", make(), **options)
        assert list(reader(hr.files(file.url, cache=True))) == expected
    assert list(reader(hr.files(file.url, cache=True))) == expected
    assert read(file.url) == file.body


def test_a_new_process_needs_no_network(start):
    with Server() as server:
        url = server.add("a", DATA).url
        assert start(url, "print(len(stream.read(9)))").communicate()[0] == "9\n"
    assert read(url) == DATA


def test_bytes_come_before_the_download_ends_and_a_partial_copy_is_no_hit(server):
    file = server.add("a", DATA, faults=[hold := Hold(2 * MB)])
    stream = handle(file.url)
    assert not server.requests
    assert stream.read(MB // 2) == DATA[: MB // 2]
    assert not copy_of(file.url).exists()
    hold.release()
    stream.close()
    assert read(file.url) == DATA
    assert fetches(server) == 1


def test_a_far_part_comes_before_the_download_reaches_it(server):
    stream = handle(server.add("a", DATA, faults=[hold := Hold(100)]).url)
    stream.seek(-50, 2)
    assert stream.read(40) == DATA[-50:-10]
    hold.release()
    stream.close()


def test_a_zip_gives_its_first_member_before_the_download_ends(server):
    url = server.add("a", zip_of(MEMBERS), faults=[hold := Hold(2 * MB)]).url
    _, stream = next(iter(hr.files(url, cache=True).load_from_archive()))
    assert not copy_of(url).exists()
    hold.release()
    assert stream.read() == MEMBERS["0.bin"]


@pytest.mark.parametrize("kind", ["tar", "tar.gz", "zip"])
def test_an_index_and_its_items_need_no_network_the_second_time(kind):
    def epoch():
        members = hr.files(url, cache=True).load_from_archive().indexed().shuffle()
        return {name.rpartition("/")[2]: stream.read() for name, stream in members}

    with Server() as server:
        url = server.add("a", READERS[kind][0]()).url
        assert epoch() == MEMBERS
    assert epoch() == MEMBERS


def test_a_break_does_not_wait_for_a_silent_server(server, monkeypatch):
    monkeypatch.setattr(filling, "_SILENT_SECONDS", 0.5)
    monkeypatch.setattr(filling, "_LINGER_SECONDS", 3600)
    file = server.add("a", b"line\n" * MB, faults=[hold := Hold(3 * MB)])
    assert next(iter(hr.files(file.url, cache=True).readlines()))[1] == b"line"
    hold.release()
    assert read(file.url) == file.body


@settings(max_examples=20)
@given(st.lists(st.tuples(st.integers(0, len(DATA) + 9), st.integers(0, 2 * MB), st.booleans()), max_size=4))
def test_any_reads_of_a_cold_copy_give_the_right_bytes(reads):
    shutil.rmtree(Path(os.environ["HEADRACE_HOME"], "v1"), ignore_errors=True)
    with Server() as server, handle(server.add("a", DATA).url) as stream:
        for offset, size, is_pickled in reads:
            reader = pickle.loads(pickle.dumps(stream)) if is_pickled else stream
            reader.seek(offset)
            assert reader.read(size) == DATA[offset : offset + size]


def test_a_checkpoint_resumes_cold_warm_or_evicted(server, folder):
    url = server.add("a", b"".join(b"%d\n" % n for n in range(9)), etag=False).url

    def build():
        return hr.files(url, cache=True).readlines(return_path=False)

    loader = hr.Loader(build())
    next(items := iter(loader))
    state, rest = json.dumps(loader.state_dict()), list(items)
    for pipe in (build(), None, hr.files(url).readlines(return_path=False)):
        if pipe is None:
            shutil.rmtree(folder)
        (again := hr.Loader(build() if pipe is None else pipe)).load_state_dict(json.loads(state))
        assert [*iter(again)] == rest
    check_resume(lambda: build().shuffle(buffer_size=3))


@pytest.mark.parametrize("options", [{}, {"etag": False, "ranges": False}])
def test_two_versions_are_never_spliced(server, folder, options):
    file = server.add("a", DATA, **options)
    [(_, first), (_, stream)] = hr.files(file.url, file.url, cache=True)
    first.read()
    stream.read(MB)
    frozen, file.body = pickle.dumps(stream), DATA[:MB] + DATA[MB:][::-1]
    assert pickle.loads(frozen).read() == DATA[MB:]
    shutil.rmtree(folder)
    for _ in ("evicted", "filled anew"):
        with pytest.raises(hr.HeadraceError, match="changed"):
            pickle.loads(frozen).read()
        assert read(file.url) == file.body
    file.body = DATA
    assert pickle.loads(frozen).read() == DATA[MB:]


@pytest.mark.parametrize("damage", ["cut", "content", "header", "empty", "touch"])
def test_a_damaged_copy_is_fetched_again_once(server, damage):
    read(url := server.add("a", DATA).url)
    whole = copy_of(url).read_bytes()
    changed = {
        "cut": whole[:-1],
        "content": whole[:-1] + b"?",
        "header": whole.replace(b"3145728:", b"3145729:"),
    }
    copy_of(url).write_bytes(changed.get(damage, whole if damage == "touch" else b""))
    assert read(url) == read(url) == DATA
    assert fetches(server) == (1 if damage == "touch" else 2)


def test_a_stored_copy_listing_and_ledger_are_read(monkeypatch, folder):
    shutil.copytree(ROOT / "tests/golden" / "copies-v1", folder.parent)
    monkeypatch.setenv("HEADRACE_OFFLINE", "1")
    assert read("http://127.0.0.1:1/a.txt") == b"golden\n"
    assert Copies.from_environment().listing("s3://b/*", list) == [["s3://b/a.txt", 7]]
    with lru.LruFolder(str(folder)).ledger() as ledger:
        assert ledger.total == 519


@pytest.mark.parametrize("items", [[], [[]], [[""]], [[["a.txt"]]], [[["a.txt", "1", "", ""]]]])
def test_a_kept_listing_of_another_form_is_not_used(monkeypatch, items):
    pytest.importorskip("fsspec").filesystem("memory").pipe("/kept/a.txt", b"a")
    monkeypatch.setattr(Copies, "listing", lambda *_: items)
    assert [stream.read() for _, stream in hr.files("memory://kept/*", cache=True)] == [b"a"]


def test_a_forked_child_follows_its_parents_download(server, start):
    url = server.add("a", DATA, faults=[hold := Hold(2 * MB)]).url
    program = """
import os, zlib
first = stream.read(9)
if os.fork():
    os.wait()
else:
    first += stream.read(1_500_000)
    print("following")
    print(zlib.crc32(first + stream.read()))
"""
    assert (child := start(url, program)).stdout.readline().strip() == "following"
    hold.release()
    assert int(child.stdout.read()) == zipfile.crc32(DATA)
    assert len(server.requests) == 1


def test_a_failed_download_leaves_nothing(server, folder, monkeypatch):
    monkeypatch.setenv("HEADRACE_RETRIES", "0")
    file = server.add("a", DATA, faults=[Cut(MB)], always=Status(404))
    with pytest.raises(hr.HeadraceError, match="404"):
        read(file.url)
    assert not list(folder.glob("partial/*"))
    file.always = None
    assert read(file.url) == DATA


def test_secrets_are_not_stored(server, folder):
    url = server.add("a", b"data").url.replace("://", "://me:hunter2@") + "?token=hunter3"
    assert read(url) == b"data"
    key = "ftp://me:hunter2@host/*"
    copies = Copies.from_environment()
    copies.listing(key, lambda _: ["ftp://me:hunter2@host/a"])
    assert copies._replace(offline=True).listing(key, list) == ["ftp://me:hunter2@host/a"]
    assert not any(b"hunter" in path.read_bytes() for path in folder.parent.rglob("*") if path.is_file())


def test_processes_share_one_download_and_none_waits_for_an_idle_reader(server, start):
    url = server.add("a", DATA, faults=[hold := Hold(2 * MB)]).url
    assert start(url, "print(len(stream.read(9))); input()").stdout.readline() == "9\n"
    streams = [handle(url) for _ in range(3)]
    assert [stream.read(MB) for stream in streams] == [DATA[:MB]] * 3
    hold.release()
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda stream: stream.read(), streams)) == [DATA[MB:]] * 3
    assert fetches(server) == 1


@pytest.mark.parametrize("options", [{}, {"etag": False, "ranges": False}])
@pytest.mark.parametrize("blow", ["SIGKILL", "SIGSTOP"])
def test_a_reader_outlives_the_process_that_it_follows(server, start, folder, monkeypatch, blow, options):
    monkeypatch.setattr(copy_source, "_PATIENCE_SECONDS", 0.3)
    url = server.add("a", DATA, faults=[Hold(2 * MB)], **options).url
    child = start(url, f"print(len(stream.read({MB}))); input()")
    child.stdout.readline()
    (stream := handle(url)).seek(9)
    first = stream.read(MB // 2)
    child.send_signal(getattr(signal, blow))
    assert first + stream.read() == DATA[9:]
    child.kill(), child.wait()
    read(server.add("b", b"any other file").url)
    assert not list(folder.glob("partial/*"))
    assert read(url) == DATA


def test_a_full_disk_warns_once_and_streams_on(server, start, folder):
    urls = [server.add(name, DATA).url for name in "ab"]
    program = f"""
import resource, warnings, zlib
resource.setrlimit(resource.RLIMIT_FSIZE, ({MB}, -1))
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    print({{zlib.crc32(each.read()) for _, each in hr.files({urls}, cache=True)}}, len(caught), caught[0].message)
"""
    said = start(urls[0], program).communicate()[0]
    assert said.startswith(f"{{{zipfile.crc32(DATA)}}} 1 No copy") and "disk is full" in said
    assert sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) < 100


def test_a_cache_that_cannot_be_made_warns_and_streams(server, folder):
    folder.parent.write_text("a file in the way")
    with pytest.warns(UserWarning, match="No copy of .* Cannot write"):
        assert read(server.add("a", DATA).url) == DATA


def kept(urls):
    return "".join(url[-1] for url in urls if copy_of(url).exists())


def test_the_least_recently_used_is_evicted(server, distinct_times):
    a, b, c, d, e = urls = [server.add(name, bytes(10_000)).url for name in "abcde"]
    for url in (a, b, c, a, d):
        read(url, "35 kB")
    assert kept(urls) == "acd"
    read(c), read(e, 35_000)
    assert kept(urls) == "cde"


def test_what_a_live_process_reads_is_not_evicted(server, start):
    a, b, c = urls = [server.add(name, bytes(10_000)).url for name in "abc"]
    child = start(a, "print(len(stream.read())); input()")
    child.stdout.readline()
    (mine := handle(b)).read(9_999)  # so near the end, it waits until the copy is whole
    assert read(c, 25_000) == bytes(10_000)
    assert kept(urls) == "ab"
    child.kill(), child.wait()
    read(c, 25_000)
    assert kept(urls) == "bc" and mine.read(1) == b"\0"


@pytest.mark.parametrize("chunked", [False, True])
def test_a_file_that_cannot_fit_is_streamed(server, folder, chunked):
    assert read(url := server.add("a", DATA, chunked=chunked).url, "2MiB") == DATA
    assert not kept([url]) and not list(folder.glob("partial/*"))


def test_with_no_limit_half_of_the_free_space_is_left(server, monkeypatch, distinct_times):
    urls = [server.add(name, bytes(10_000)).url for name in "abc"]
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(
        shutil, "disk_usage", lambda _: usage._replace(free=50_000 - 10_512 * len(kept(urls)))
    )
    for url in urls:
        read(url)
    assert kept(urls) == "bc"


@pytest.mark.parametrize("limit", ["much", -1, True, "5 GBs", float("nan")])
def test_a_bad_limit_is_refused_at_once(limit, monkeypatch):
    with pytest.raises(ValueError, match="cache_limit must be"):
        hr.files("a", cache=True, cache_limit=limit)
    monkeypatch.setenv("HEADRACE_CACHE_LIMIT", str(limit))
    with pytest.raises(ValueError, match="HEADRACE_CACHE_LIMIT must be"):
        hr.files("a", cache=True)


def test_eviction_does_not_look_at_the_whole_folder_for_each_file(server, folder, monkeypatch):
    folder.mkdir(parents=True)
    for number in range(2000):
        (folder / make_key(number)).write_bytes(bytes(600))
    looks, recount = [], lru.Ledger.recount
    monkeypatch.setattr(lru.Ledger, "recount", lambda self: looks.append(recount(self)))
    urls = [server.add(str(number), bytes(88)).url for number in range(40)]
    for url in urls:
        read(url, 1_200_100)
    assert all(copy_of(url).exists() for url in urls)
    assert (len(lru.keys_in(folder)), len(looks)) == (2000, 1)


def test_thousands_of_handles_that_have_been_read_need_few_descriptors(server, start):
    urls = [server.add(str(number), b"ab").url for number in range(300)]
    program = f"""
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
streams = [each for _, each in hr.files({urls} * 17, cache=True)]
print(len(streams), {{each.read(1) for each in streams}}, {{each.read() for each in streams}})
"""
    assert start(urls[0], program).communicate()[0] == "5100 {b'a'} {b'b'}\n"
    assert len(server.requests) == 300


def size_of(folder):
    """Count only files seen by two passes, which therefore all existed at one moment."""
    passes = [{}, {}]
    for sizes in passes:
        for path in [*folder.glob("partial/*"), *folder.glob("*")]:
            with suppress(FileNotFoundError):
                sizes[path.name] = 0 if path.is_dir() else path.stat().st_size
    return sum(min(size, passes[1].get(name, 0)) for name, size in passes[0].items())


def test_five_times_the_limit_streams_for_three_epochs_within_it(server, folder):
    shards = [{f"{shard}-{n}": DATA[shard + n :][:20_000] for n in range(10)} for shard in range(30)]
    files = [server.add(f"{number}.tar", tar_of(shard, "w")) for number, shard in enumerate(shards)]
    limit, sizes, over = sum(len(file.body) for file in files) // 5, [], threading.Event()

    def watch():
        while not over.wait(0.001):
            sizes.append(size_of(folder))
        sizes.append(size_of(folder))

    names = hr.files([file.url for file in files], cache=True, cache_limit=limit).shuffle().sharding_filter()
    pipe = names.load_from_archive().shuffle(buffer_size=5).read_from_stream()
    with hr.Loader(pipe, workers=2, seed=0) as loader, ThreadPoolExecutor(1) as pool:
        watching = pool.submit(watch)
        try:
            epochs = [sorted((name.rpartition("/")[2], data) for name, data in loader) for _ in range(3)]
        finally:
            over.set()
        watching.result()
    assert epochs == [sorted(pair for shard in shards for pair in shard.items())] * 3
    assert limit / 2 < max(sizes) <= limit


def test_a_kept_listing_stands_in_only_for_a_store_that_cannot_be_reached(caplog):
    def failing(error):
        def fetch(is_hasty):
            raise error

        return fetch

    copies = pickle.loads(pickle.dumps(Copies.from_environment()))
    with pytest.raises(ConnectionError):
        copies.listing("k", failing(ConnectionError()))
    assert [copies.listing("k", lambda _, n=n: [n]) for n in (1, 2)] == [[1], [2]]
    with pytest.raises(PermissionError):
        copies.listing("k", failing(PermissionError()))
    assert copies.listing("k", failing(ConnectionError())) == [2] and "last listing" in caplog.text
    assert [copies.listing("other", lambda is_hasty: [is_hasty]) for _ in range(2)] == [[False], [True]]
