"""``fetch``: dead links, outages, strangers' URLs, and links that die or revive before a resume."""

import gzip
import json
import pickle
import socket
import ssl
import threading
import time
from contextlib import contextmanager, suppress
from ipaddress import ip_network
from itertools import islice
from pathlib import Path

import fsspec
import pytest
import requests
import trustme
from support.servers.server import Cut, Server, Stall, Status, dead_url

import headrace as hr
from headrace._io.remote.http import link_queue, links, outages
from headrace.datapipes.iter import IterableWrapper
from headrace.testing import check_resume

GOLDEN = Path(__file__).parents[2] / "golden" / "fetch-checkpoints-v3.json"


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """Pauses between tries take no time. Each calls the functions in this list."""
    calls = []
    monkeypatch.setattr(outages, "sleep", lambda seconds: [call() for call in calls])
    return calls


@pytest.fixture(autouse=True)
def loopback_is_named(request, monkeypatch):
    """The tests' servers stand for public hosts, except in the tests of private ones."""
    if "private" not in request.node.name:
        monkeypatch.setattr(links, "matcher", lambda hosts: bool)


def table(server, count, dead=()):
    urls = [server.add(f"{n}.jpg", b"%d" % n).url for n in range(count)]
    for n in dead:
        server.files[f"{n}.jpg"].always = Status(404)
    return IterableWrapper(urls)


def numbers(urls, **options):
    return urls.fetch(None, 2, **options).map(int).skip_errors(1000)


def resumed(pipe, state, **options):
    loader = hr.Loader(pipe, **options)
    loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


def stopped(pipe, count, **options):
    loader = hr.Loader(pipe, seed=1, **options)
    items = iter(loader)
    return list(islice(items, count)), loader.state_dict()


def test_the_field_is_replaced_in_a_copy_of_the_row(server):
    url = server.add("a b.jpg", b"one").url
    rows = [{"url": f" {url}\n", "text": "a"}]
    assert list(IterableWrapper(rows, deepcopy=False).fetch("url")) == [{"url": b"one", "text": "a"}]
    assert rows[0]["url"].strip() == url
    assert list(pickle.loads(pickle.dumps(IterableWrapper([(1, url)]).fetch(1)))) == [(1, b"one")]
    with pytest.raises(ValueError, match=r"no field 'URL' in a sample with the fields \['url', 'text'\]"):
        list(IterableWrapper(rows).fetch("URL"))


def test_so_many_are_fetched_at_once_and_come_in_order(server):
    urls, together, running, most = table(server, 12), threading.Barrier(4, timeout=20), [], []

    def meet(request):
        running.append(request)
        most.append(len(running))
        together.wait()
        running.remove(request)

    for file in server.files.values():
        file.always = meet
    assert list(urls.fetch(None, 4).map(int)) == list(range(12))
    assert max(most) == 4


def test_it_reads_ahead_only_so_far_and_holds_only_so_much(server, monkeypatch):
    monkeypatch.setattr(link_queue, "_HELD_BYTES", 2500)
    url, taken = server.add("a", bytes(1000)).url, []
    items = iter(IterableWrapper([url]).cycle().map(lambda url: taken.append(url) or url).fetch(None, 2))
    for given in range(1, 20):
        next(items)
        assert len(server.requests) <= given + 5
        assert len(taken) < given + 65


@contextmanager
def dripping(start):
    """A server that sends ``start``, and then a byte every few milliseconds."""
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def serve():
            with suppress(OSError):
                while True:
                    with listener.accept()[0] as connection, suppress(OSError):
                        connection.sendall(start)
                        while True:
                            connection.sendall(b"x")
                            time.sleep(0.01)

        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/slow"
        listener.shutdown(socket.SHUT_RDWR)


def check_dead(server, url, words, monkeypatch, **options):
    monkeypatch.setenv("HEADRACE_OUTAGE", "600")
    good = server.add("good", b"good").url
    pipe = IterableWrapper([good, url, good]).fetch(None, **options)
    assert list(pipe.skip_errors(1)) == [b"good"] * 2
    items = iter(pipe)
    assert next(items) == b"good"
    with pytest.raises(hr.HeadraceError, match=words) as caught:
        next(items)
    assert repr(url) in str(caught.value)
    return pickle.loads(pickle.dumps(caught.value))


@pytest.mark.parametrize("status", [204, 206, 403, 404, 500, 503])
def test_a_status_is_an_error_of_the_sample(server, monkeypatch, status):
    url = server.add("bad", always=Status(status)).url
    assert check_dead(server, url, f"the answer is {status}", monkeypatch).status == status


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ({"body": b""}, "empty"),
        ({"body": b"\n<!DOCTYPE html><title>For sale</title>"}, "web page"),
        ({"body": bytes(101)}, "larger than 100 bytes"),
        ({"body": bytes(101), "chunked": True}, "larger than 100 bytes"),
        ({"body": bytes(1 << 20), "gzip": True, "chunked": True}, "larger than 100 bytes"),
        ({"body": bytes(50), "always": Cut(20)}, "connection"),
        ({"body": bytes(50), "always": Cut(20), "chunked": True}, "connection"),
        ({"always": Status(302, {"Location": "/bad"})}, "too many redirects"),
        ({"always": Status(302, {"Location": "file:///no/such/file"})}, "other than http"),
        ({"always": Status(302, {"Location": "http://[/"})}, "no valid URL"),
    ],
)
def test_a_bad_body_is_an_error_of_the_sample(server, monkeypatch, file, words):
    check_dead(server, server.add("bad", **file).url, words, monkeypatch, max_size=100)


@pytest.mark.parametrize("url", [None, "", " ", "http://", "http://127.0.0.1:99999/", "http://[", "s3://b/k"])
def test_a_bad_url_is_an_error_of_the_sample(server, monkeypatch, url):
    check_dead(server, url, "no URL|no valid URL|only http", monkeypatch)


def test_a_host_that_cannot_be_reached_is_an_error_of_the_sample(server, monkeypatch):
    def resolve(host, *arguments, real=socket.getaddrinfo):
        if host != "127.0.0.1":
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return real(host, *arguments)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    check_dead(server, "http://gone.invalid/a.jpg", "not known", monkeypatch)
    check_dead(server, dead_url("a.jpg"), "refused", monkeypatch)


def test_certificates_are_checked(server, monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with Server(context) as secure:
        check_dead(server, url := secure.add("a", b"safe").url, "TLS", monkeypatch)
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
        assert list(IterableWrapper([url]).fetch(None)) == [b"safe"]
    authority.issue_cert("other.invalid").configure_cert(context)
    with Server(context) as impostor:
        check_dead(server, impostor.add("a", b"unsafe").url, "TLS", monkeypatch)


@pytest.mark.parametrize(
    "start", [b"HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n", b"HTTP/1.1 200 OK\r\nA: "]
)
def test_a_slow_drip_times_out(start):
    with dripping(start) as url, pytest.raises(OSError, match=r"timed out after 0\.1 s"):
        list(IterableWrapper([url]).fetch(None, timeout=0.1))


def test_silence_times_out(server):
    with pytest.raises(OSError, match="timed out"):
        list(IterableWrapper([server.add("a", b"abc", always=Stall(1)).url]).fetch(None, timeout=0.1))


def test_what_only_looks_bad_is_fetched(server):
    urls = [
        server.add("once", b"1", faults=[Status(503)]).url,
        server.add("moved", always=Status(301, {"Location": "zipped"})).url,
        server.add("zipped", b"2", gzip=True).url,
        server.add("mislabelled", b"\xff\xd8", headers={"Content-Type": "text/html"}).url,
        server.add("a.gz", stored := gzip.compress(b"3")).url,
    ]
    assert list(IterableWrapper(urls).fetch(None)) == [b"1", b"2", b"2", b"\xff\xd8", stored]
    assert list(IterableWrapper([server.add("p", b"<html>").url]).fetch(None, pages=True)) == [b"<html>"]


def test_an_error_of_the_table_comes_after_the_rows_before_it(server):
    items = iter((table(server, 3) + IterableWrapper([0]).map(lambda n: 1 / n)).fetch(None))
    assert list(islice(items, 3)) == [b"0", b"1", b"2"]
    with pytest.raises(ZeroDivisionError):
        next(items)


def test_local_files_and_other_stores_are_never_read(tmp_path):
    (secret := tmp_path / "secret").write_text("secret")
    fsspec.filesystem("memory").pipe({"/fetched/images/a": b"a", "/fetched/images2/b": b"b"})
    folder = "memory://fetched/images"
    links = [
        str(secret),
        secret.as_uri(),
        f"{folder}2/b",
        f"{folder}/../images2/b",
        f"{folder}/a::{secret.as_uri()}",
    ]
    urls = IterableWrapper([*links, f"{folder}/gone", f"{folder}/a"])
    assert list(urls.fetch(None).skip_errors(7)) == []
    with pytest.raises(hr.HeadraceError, match=r"Read a local file with \.map"):
        list(urls.fetch(None))
    assert list(urls.fetch(None, stores=[folder]).skip_errors(6)) == [b"a"]
    fsspec.filesystem("memory").rm("/fetched", recursive=True)
    for store in (str(tmp_path), tmp_path.as_uri(), "s3://"):
        with pytest.raises(ValueError, match="folders in buckets"):
            urls.fetch(None, stores=[store])


def test_nothing_is_sent_to_a_metadata_address(server, monkeypatch):
    for address in "169.254.0.1", "::ffff:169.254.0.1", "fe80::1%lo":
        with pytest.raises(links._Forbidden, match="metadata"):
            links.check_address(address, may_be_private=True)
    monkeypatch.setattr(
        links, "_METADATA", [ip_network("127.0.0.0/8")]
    )  # so the test's server stands for one
    with pytest.raises(hr.HeadraceError, match="metadata address"):
        list(table(server, 1).fetch(None))
    assert list(numbers(table(server, 2))) == server.requests == []


def test_which_addresses_are_private():
    for address in "127.0.0.1", "10.0.0.1", "192.168.0.1", "100.64.0.1", "::1", "::ffff:10.0.0.1", "fd12::1":
        links.check_address(address, may_be_private=True)
        with pytest.raises(links._Forbidden, match="private_hosts"):
            links.check_address(address, may_be_private=False)
    links.check_address("8.8.8.8", may_be_private=False)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_private_host_is_asked_only_if_it_is_named(server, host):
    urls = table(server, 20).map(lambda url: url.replace("127.0.0.1", host))
    with pytest.raises(hr.HeadraceError, match="private_hosts="):  # and not twenty samples skipped
        list(numbers(urls))
    assert server.requests == []
    assert list(numbers(urls, private_hosts=host)) == list(range(20))
    with pytest.raises(ValueError, match="no scheme or port"):
        urls.fetch(None, private_hosts=[server.url])


def test_a_redirect_to_another_private_host_is_a_dead_link(server, monkeypatch):
    hidden = server.add("hidden", b"a").url.replace("127.0.0.1", "localhost")
    url = server.add("moved", always=Status(302, {"Location": hidden})).url
    check_dead(server, url, "private address", monkeypatch, private_hosts=["127.0.0.*"])
    assert not any("hidden" in each.path for each in server.requests)


def test_a_proxy_is_not_asked_for_a_private_host(server, monkeypatch):
    for name in "no_proxy", "NO_PROXY":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", server.url)
    urls = IterableWrapper([f"http://localhost:{server.port}/a"])
    assert list(numbers(urls)) == server.requests == []
    list(numbers(urls, private_hosts=["localhost"]))
    assert server.requests


def test_credentials_go_only_to_their_site(server, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text(
        "machine 127.0.0.1 login me password secret\ndefault login me password secret\n"
    )
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with Server() as stranger:
        other = stranger.add("a", b"a").url
        moved = server.add("moved", always=Status(302, {"Location": other, "Set-Cookie": "id=secret"})).url
        urls = IterableWrapper([other, moved, other.replace("//", f"//127.0.0.1:{server.port}@")])
        pipe = urls.fetch(None, headers={server.url: {"X-Key": "secret"}}, user_agent="my-lab")
        assert list(pipe) == [b"a"] * 3
    assert [(each.headers["X-Key"], each.headers["Authorization"]) for each in server.requests] == [
        ("secret", None)
    ]
    assert {each.headers["User-Agent"] for each in stranger.requests} == {"my-lab"}
    assert not any("secret" in str(each.headers) for each in stranger.requests)
    assert sum("Authorization" in each.headers for each in stranger.requests) == 1  # what the URL itself has
    with pytest.raises(ValueError, match="which site"):
        urls.fetch(None, headers={"Authorization": "secret"})


def test_secrets_in_a_url_are_masked(server):
    with pytest.raises(OSError, match="404") as caught:
        list(IterableWrapper([f"{server.url}/a?token=secret"]).fetch(None))
    assert "secret" not in f"{caught.value} {caught.value.__notes__}"


def going_down(servers, after, status):
    """Make these servers answer with ``status`` from a request on. Return the function that ends that."""
    is_over = threading.Event()

    def fault(request):
        is_down = sum(len(each.requests) for each in servers) > after and not is_over.is_set()
        return Status(status) if is_down else None

    for file in (file for each in servers for file in each.files.values()):
        file.always = fault
    return is_over.set


@pytest.mark.parametrize("status", [429, 503])
def test_an_outage_of_the_main_host_is_waited_for_and_never_skipped(server, monkeypatch, pauses, status):
    with Server() as other:
        urls = table(server, 30).mux(table(other, 30))
        end = going_down([server], 15, status)
        with pytest.raises(requests.ConnectionError, match="has many of the files, seems to be down"):
            list(numbers(urls))
        server.requests.clear()
        monkeypatch.setenv("HEADRACE_OUTAGE", "600")
        pauses.append(lambda: len(server.requests) > 30 and end())
        assert list(numbers(urls)) == sorted([*range(30)] * 2)


def test_an_outage_of_the_resolver_is_not_skipped_though_old_connections_work(server, monkeypatch, pauses):
    asked, is_over = [], threading.Event()

    def resolve(host, *arguments, real=socket.getaddrinfo):
        asked.append(host)
        if len(asked) > 5 and not is_over.is_set():
            raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")
        return real("127.0.0.1", *arguments)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    urls = table(server, 12).enumerate().map(lambda row: row[1].replace("127.0.0.1", f"host{row[0]}.invalid"))
    with pytest.raises(requests.ConnectionError, match="The network seems to be down"):
        list(numbers(urls))
    asked.clear()
    monkeypatch.setenv("HEADRACE_OUTAGE", "600")
    pauses.append(lambda: len(asked) > 25 and is_over.set())
    assert list(numbers(urls)) == list(range(12))


def test_an_outage_from_the_start_is_not_skipped(server, monkeypatch):
    dead = IterableWrapper([dead_url(str(n)) for n in range(12)])
    with pytest.raises(requests.ConnectionError, match="None of the next 12 links answers"):
        list(numbers(dead))
    assert list(numbers(dead + table(server, 2))) == [0, 1]
    monkeypatch.setenv("HEADRACE_OFFLINE", "1")
    with pytest.raises(requests.ConnectionError, match="HEADRACE_OFFLINE"):
        list(numbers(table(server, 2)))


def test_it_resumes(server):
    urls = table(server, 5, dead=[0, 3])
    assert check_resume(lambda: numbers(urls).batch(2)) == [[1, 2], [4]]
    assert sorted(check_resume(lambda: numbers(urls).shuffle(buffer_size=2))) == [1, 2, 4]


@pytest.mark.parametrize("options", [{}, {"lanes": 2}, {"workers": 2, "start_method": "fork"}])
def test_above_a_batch_a_resume_gives_each_live_link_once(server, options):
    pipe = numbers(table(server, 24, dead=[1, 2, 21]).shuffle(buffer_size=2)).batch(2).prefetch(1)
    before, state = stopped(pipe, 5, **options)
    given = {n for batch in before for n in batch}
    died = [*given, max({*range(21)} - given)]
    table(server, 24, dead=died)
    rest = [n for batch in resumed(pipe, state, **options) for n in batch]
    assert sorted(rest) == sorted({*range(3, 24)} - {*died})


def test_a_checkpoint_taken_after_an_error_does_not_count_its_way_past_links(server):
    bad = {13}
    pipe = numbers(table(server, 16)).map(lambda n: n // (n not in bad))
    loader = hr.Loader(pipe)
    with pytest.raises(ZeroDivisionError):
        list(loader)
    bad.clear()
    table(server, 16, dead=range(13))
    assert list(resumed(pipe, loader.state_dict())) == [13, 14, 15]


BUFFERS = {
    "shuffle": lambda pipe: pipe.shuffle(buffer_size=4),
    "unbatch": lambda pipe: pipe.batch(7).unbatch(),
    "map_batches": lambda pipe: pipe.map_batches(sorted, 7),
}


@pytest.mark.parametrize("below", BUFFERS)
def test_above_a_buffer_a_revived_link_stays_out_and_a_lost_one_is_an_error(server, below):
    pipe = BUFFERS[below](numbers(table(server, 12, dead=[1, 4])))
    whole, (before, state) = list(hr.Loader(pipe, seed=1)), stopped(pipe, 3)
    table(server, 12)
    assert before + list(resumed(pipe, state)) == whole
    table(server, 12, dead=[2])
    with pytest.raises(hr.CheckpointError, match=r"2\.jpg' again, which was alive before.*below the shuffle"):
        next(iter(resumed(pipe, state)))


def test_a_replay_from_before_the_record_is_refused(server, monkeypatch):
    monkeypatch.setattr("headrace._core.skips.outcomes.REMEMBERED", 4)
    pipe = numbers(table(server, 12, dead=[1, 9])).shuffle(buffer_size=20)
    with pytest.raises(hr.CheckpointError, match="not known which of those were dead"):
        list(resumed(pipe, stopped(pipe, 2)[1]))


def test_lanes_may_not_divide_what_each_has_skipped_for_itself(server):
    with pytest.raises(RuntimeError, match="Put fetch below header and sharding_filter"):
        list(hr.Loader(numbers(table(server, 4, dead=[1])).sharding_filter(), lanes=2))


def stored_pipes(server):
    urls = table(server, 14, dead=[1, 4, 9])
    draw = lambda n, rng: n + rng.randrange(100)  # noqa: E731
    return {
        "fetch": urls.fetch(None, 2).map(int).skip_errors(0.5),
        "fetch above a shuffle": numbers(urls).shuffle(buffer_size=3),
        "seeded threads": IterableWrapper(range(9)).threadpool_map(draw, rng="python"),
        "seeded map pipe": hr.datapipes.map.SequenceWrapper(range(9)).map(draw, rng="python").shuffle(),
    }


def test_stored_checkpoints_resume(server):
    samples = json.loads(GOLDEN.read_text())
    for name, pipe in stored_pipes(server).items():
        assert list(resumed(pipe, samples[name]["state"])) == samples[name]["rest"]
