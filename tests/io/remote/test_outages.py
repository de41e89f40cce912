"""A web server that goes down, with the default settings and a controlled clock."""

import os
import queue
import signal
import threading
from pathlib import Path

import pytest
import requests
from support.programs import started, survivors
from support.servers.server import Cut, Server, Status, dead_url
from support.servers.stores import relay

import headrace as hr
from headrace._core.concurrency import thread_pool
from headrace._io.remote import retries
from headrace.datapipes.iter import IterableWrapper

LINES = [b"%05d" % number for number in range(4000)]
SHARDS = [b"\n".join(LINES[:2000]), b"\n".join(LINES[2000:])]


def shards(server, clock):
    """Return their URLs. The server answers 503 while the clock says that it is down."""
    fault = lambda request: Status(503) if clock.is_down else None  # noqa: E731
    return [server.add(f"{number}.txt", body, always=fault).url for number, body in enumerate(SHARDS)]


def read(url):
    return [stream.read() for _, stream in hr.files(url)]


@pytest.mark.parametrize("seconds", [120, 599])
@pytest.mark.parametrize("way", ["files", "cache", "reader", "download"])
def test_a_host_that_goes_down_within_a_file_is_waited_for(server, clock, caplog, way, seconds):
    url = shards(server, clock)[0] + "?key=hunter22"
    server.files["0.txt"].faults.append(lambda request: clock.go_down(seconds) or Cut(5003))
    pipe = {
        "files": hr.files(url),
        "cache": hr.files(url, cache=True),
        "reader": IterableWrapper([url]).read_from_http(),
        "download": hr.download(url).open_files("b"),
    }[way]
    assert list(hr.Loader(pipe.readlines(return_path=False))) == LINES[:2000]
    assert seconds <= clock.now <= seconds + 30 and server.bytes_sent == len(SHARDS[0])
    *waiting, back = caplog.messages
    assert 1 <= len(waiting) <= 11 and all("503" in each and "0.txt" in each for each in waiting)
    assert "answers again" in back and "hunter22" not in caplog.text


def test_the_next_shard_waits_for_a_host_that_hangs_up(server, clock, monkeypatch):
    def sleep(seconds):
        clock.sleep(seconds)
        between.down = clock.now < 120

    monkeypatch.setattr(retries, "sleep", sleep)
    shards(server, clock)
    with relay(server.port) as between:
        assert read(f"{between.url}/0.txt") == SHARDS[:1]
        between.down = True
        assert read(f"{between.url}/1.txt") == SHARDS[1:] and clock.now >= 120


def test_a_first_contact_fails_quickly_whatever_other_hosts_have_answered(server, clock):
    assert read(shards(server, clock)[0])
    with Server() as other:
        for url in (dead_url("a"), other.add("a", always=Status(503)).url):
            began = clock.now
            with pytest.raises(requests.RequestException):
                read(url)
            assert clock.now - began < 8


def test_it_gives_up_after_ten_minutes_and_not_once_more_for_each_reader(server, clock):
    first, second = shards(server, clock)
    read(first)
    clock.go_down()
    with pytest.raises(requests.HTTPError, match="503") as caught:
        read(second)
    assert 600 <= clock.now <= 630 and "HEADRACE_OUTAGE" in caught.value.__notes__[0]
    with pytest.raises(requests.HTTPError, match="503"):
        read(second)
    assert clock.now < 640


@pytest.mark.parametrize(("name", "least", "most"), [("HEADRACE_RETRIES", 0, 1), ("HEADRACE_OUTAGE", 2, 8)])
def test_either_variable_shortens_the_wait(server, clock, monkeypatch, name, least, most):
    monkeypatch.setenv(name, "2")
    read(url := shards(server, clock)[0])
    clock.go_down()
    with pytest.raises(requests.HTTPError):
        read(url)
    assert least < clock.now < most


def test_neither_a_mirror_nor_a_skip_waits_for_an_outage_to_end(server, clock):
    read(url := shards(server, clock)[0])
    clock.go_down()
    with Server() as mirror, pytest.warns(UserWarning, match="skipping"):
        mirror.add("0.txt", SHARDS[0])
        assert [Path(path).read_bytes() for path in hr.download(url, mirrors=[mirror.url])] == SHARDS[:1]
        assert list(IterableWrapper([url]).read_from_http(skip_on_error=True)) == []
    assert clock.now < 9


def without_pauses(url):
    retries._FIRST_WAIT = 0
    return url


def die_once(line, marker):
    if line == LINES[1500] and not os.path.exists(marker):
        Path(marker).touch()
        os._exit(1)
    return line


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_that_starts_during_an_outage_knows_that_the_host_has_answered(
    server, patience, tmp_path, method
):
    marker, file = str(tmp_path / "died"), server.add("a", SHARDS[0], faults=[None, *[Status(503)] * 20])
    lines = IterableWrapper([file.url]).map(without_pauses).read_from_http().readlines(return_path=False)
    pipe = lines.map(lambda line: die_once(line, marker))
    with hr.Loader(pipe, workers=1, start_method=method, restarts=1) as loader:
        assert list(loader) == LINES[:2000]
    assert not file.faults


@pytest.mark.parametrize("step", ["reader", "threadpool_map"])
def test_closing_a_loader_ends_the_threads_that_wait(server, patience, patient, monkeypatch, step):
    def sleep(seconds):
        waiting.append(threading.current_thread())
        is_waiting.set()
        thread_pool.sleep(seconds)

    waiting, is_waiting, busy = [], threading.Event(), Status(503, {"Retry-After": "500"})
    monkeypatch.setattr(retries, "sleep", sleep)
    files = hr.files(server.add("a", b"a").url, server.add("b", always=busy).url)
    pipe = files.read_from_stream() if step == "reader" else files.threadpool_map(lambda file: file.read(), 1)
    monkeypatch.setattr("headrace._loader.workers.host._CHUNK_SECONDS", -1)
    with hr.Loader(pipe, workers=1, start_method="thread") as loader:
        items = iter(loader)
        assert next(items)[1] == b"a" and is_waiting.wait(60)
    del items
    waiting[0].join(30)
    assert not waiting[0].is_alive() and len(server.requests) == 2


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_ends_a_program_whose_threads_and_workers_wait(server, patience, tmp_path):
    asked = threading.Semaphore(0)
    busy = server.add("b", always=lambda request: asked.release() or Status(503, {"Retry-After": "500"}))
    program = """
        def files(**options):
            return hr.files(URLS, **options)

        in_worker = hr.Loader(files().read_from_stream(), workers=1, start_method="fork")
        on_threads = files().threadpool_map(lambda stream: stream.read(), 1)
        held = [iter(each) for each in (in_worker, on_threads, files().read_from_stream().prefetch(2))]
        next(held[1]), next(held[2])
        for _ in hr.Loader(files(cache=True).read_from_stream()):
            pass
    """
    with started(program, tmp_path, URLS=[server.add("a", b"a").url, busy.url]) as process:
        assert all(asked.acquire(timeout=60) for _ in range(4))
        os.killpg(process.pid, signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=60)[1] and survivors(process) == []


@pytest.fixture
def waiting(patience, patient, monkeypatch):
    """Gets each thread that begins to wait for a host."""
    threads = queue.Queue()
    monkeypatch.setattr(
        retries,
        "sleep",
        lambda seconds: threads.put(threading.current_thread()) or thread_pool.sleep(seconds),
    )
    return threads


@pytest.mark.parametrize("nested", [False, True])
def test_closing_a_prefetch_ends_its_wait(server, waiting, nested):
    busy = Status(503, {"Retry-After": "500"})
    pipe = (
        hr.files(server.add("a", b"a").url, server.add("b", always=busy).url).read_from_stream().prefetch(2)
    )
    items = iter(pipe.prefetch(2) if nested else pipe)
    assert next(items)[1] == b"a"
    thread = waiting.get(timeout=60)
    del items
    thread.join(30)
    assert not thread.is_alive() and len(server.requests) == 2


def test_closing_a_prefetch_leaves_the_other_output_of_a_fork_its_items(waiting, monkeypatch):
    def second():
        yield 1
        waiting.put(None)
        assert is_closed.wait(60)
        thread_pool.sleep(0)  # as between two tries
        yield 2

    monkeypatch.setattr("headrace._core.concurrency.read_ahead._JOIN_SECONDS", 0)
    is_closed = threading.Event()
    ahead, other = IterableWrapper(second(), deepcopy=False).fork(2)
    items, others = iter(ahead.prefetch(2)), iter(other)
    assert next(items) == 1 and waiting.get(timeout=60) is None
    del items
    is_closed.set()
    assert list(others) == [1, 2]
