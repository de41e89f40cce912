import errno
import gzip
import io
import json
import logging
import os
import pickle
import random
import shutil
import signal
import subprocess
import sys
import zipfile
from argparse import Namespace
from collections import ChainMap, OrderedDict, deque
from configparser import ConfigParser
from functools import partial
from itertools import islice
from operator import itemgetter
from pathlib import Path
from string import Template

import numpy as np
import pytest
from support.topologies import write_shards

import headrace as hr
from headrace._cache import inventory
from headrace._cache.samples import logs
from headrace._cache.samples.step_keys import value_digest
from headrace._cli import main
from headrace.datapipes.iter import IterableWrapper
from headrace.testing import check_resume

pytestmark = pytest.mark.usefixtures("in_empty_folder")
GOLDEN = Path(__file__).parents[2] / "golden" / "samples-v1"
CALLS = []
TROUBLE = {}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_HOME", str(tmp_path / "home"))
    CALLS.clear()
    TROUBLE.clear()
    return tmp_path / "home"


def write(*sizes):
    numbers = iter(range(sum(sizes)))
    for shard, size in enumerate(sizes):
        Path(f"{shard}.jsonl").write_text("".join(f"{n}\n" for n in islice(numbers, size)))
    return list(range(sum(sizes)))


def costly(n):
    CALLS.append(n)
    if error := TROUBLE.setdefault(n, None):
        raise error
    return n


def cached(fn=costly, pattern="*.jsonl", **options):
    return hr.files(pattern).shuffle().parse_jsonl().map(fn).cache_samples(**options)


def calls_of(items):
    CALLS.clear()
    return sorted(items), sorted(CALLS)


def log_files():
    return sorted(Path("home").rglob("*.samples"))


def cool():
    shutil.rmtree("home", ignore_errors=True)


def test_the_first_epoch_trains_while_it_fills_and_later_ones_skip_the_steps():
    numbers = write(100, 0, 30)
    items = iter(pipe := cached())
    first = next(items)
    assert [first] == CALLS
    assert sorted([first, *items]) == sorted(CALLS) == numbers
    assert calls_of(pipe) == calls_of(cached()) == calls_of(pickle.loads(pickle.dumps(pipe))) == (numbers, [])


def test_an_epoch_that_is_cut_short_keeps_what_it_made():
    numbers = write(300)
    assert list(islice(cached(), 200)) == numbers[:200]
    items, made = calls_of(cached())
    assert items == numbers
    assert 190 < made[0] <= 200


@pytest.mark.parametrize("sizes", [(200,), (70, 3, 130), (9,) * 11])
@pytest.mark.parametrize("lanes", [2, 5, 16])
def test_lanes_make_each_sample_once_and_the_next_epochs_are_warm(sizes, lanes):
    numbers = write(*sizes)
    loader = hr.Loader(cached(), lanes=lanes, seed=1)
    assert calls_of(loader) == (numbers, numbers)
    assert calls_of(loader) == calls_of(loader) == calls_of(hr.Loader(cached(), lanes=3)) == (numbers, [])


def test_workers_and_ranks_share_the_cache():
    numbers = write(150, 40)
    ranks = [
        hr.Loader(cached(), workers=2, lanes=4, rank=rank, world_size=2, uneven="keep", seed=0)
        for rank in (0, 1)
    ]
    shares = list(map(list, ranks))
    assert min(map(len, shares)) > 70
    assert sorted(shares[0] + shares[1]) == numbers
    assert calls_of(cached()) == (numbers, [])


def bad_at_sevens(n):
    if n % 7 == 0:
        raise ValueError(f"{n} is bad")
    return n


def repeated(n):
    return [n] * (n % 3)


def numbers_in(name_and_stream):
    yield from map(int, name_and_stream[1])


def number_in(sample):
    return int(sample[".id"].read())


PIPES = {
    "lines": lambda keep: keep(hr.files("*.jsonl").shuffle().parse_jsonl().flatmap(repeated)),
    "codec": lambda keep: keep(hr.files("*.jsonl.gz").decompress().parse_jsonl()).shuffle(buffer_size=4),
    "tars": lambda keep: keep(hr.files("*.tar.gz").shuffle().load_from_tar().webdataset().map(number_in)),
    "own reader": lambda keep: keep(hr.files("*.jsonl").shuffle().flatmap(numbers_in)).interleave(2),
    "one a file": lambda keep: keep(IterableWrapper(sorted(Path().glob("*.jsonl"))).map(os.path.getsize)),
    "text": lambda keep: keep(
        IterableWrapper(["."])
        .list_files("*.jsonl")
        .sharding_filter()
        .open_files()
        .readlines(return_path=False)
    ),
    "skip above": lambda keep: keep(
        hr.files("*.jsonl").parse_jsonl().map(bad_at_sevens).skip_errors(7).map(abs)
    ),
    "skip below": lambda keep: (
        keep(hr.files("*.jsonl").parse_jsonl().map(bad_at_sevens)).shuffle(buffer_size=3).skip_errors(7)
    ),
    "arrow": lambda keep: keep(hr.files("arrow").parse_arrow().map(itemgetter("n"))),
    "mds": lambda keep: keep(hr.files("mds").shuffle().parse_mds().map(itemgetter("n"))),
}


def keep(pipe):
    return pipe.cache_samples()


def leave_some(rng):
    """Leave the cache cold, partly filled, damaged or warm."""
    share = rng.choice([0, 0.5, 1])
    for path in log_files():
        if (data := bytearray(path.read_bytes())) and rng.random() < share:
            data[rng.randrange(len(data))] ^= 1
            path.write_bytes(rng.choice([b"", data, data[: rng.randrange(len(data))]]))


@pytest.mark.parametrize("name", PIPES)
def test_order_and_checkpoints_are_the_same_in_every_state_of_the_cache(name, tmp_path):
    write_shards(tmp_path)
    rng, expected = random.Random(name), sorted(PIPES[name](lambda pipe: pipe))
    for lanes in (1, 3, 7):
        cool()
        build = partial(hr.Loader, PIPES[name](keep), lanes=lanes, seed=lanes)
        steps = [(item, loader.state_dict()) for loader in [build()] for item in loader]
        order = [item for item, _ in steps]
        assert sorted(order) == expected
        for _ in range(2):
            assert [(item, loader.state_dict()) for loader in [build()] for item in loader] == steps
            leave_some(rng)
        for at in rng.sample(range(len(steps)), 3):
            (loader := build()).load_state_dict(json.loads(json.dumps(steps[at][1])))
            assert list(loader) == order[at + 1 :]
            leave_some(rng)


@pytest.mark.parametrize("state", ["cold", "partly filled", "warm"])
def test_resume(state):
    write(3, 0, 8)

    def build():
        pipe = hr.files("*.jsonl").parse_jsonl().flatmap(repeated).cache_samples()
        if state != "warm":
            cool()
        list(islice(pipe, {"cold": 0, "partly filled": 6, "warm": None}[state]))
        return pipe

    assert check_resume(build) == [each for n in range(11) for each in repeated(n)]


def test_a_checkpoint_refuses_a_file_that_has_changed_or_other_steps():
    write(9)
    loader = hr.Loader(cached(), seed=0)
    assert next(iter(loader)) == 0
    state = loader.state_dict()
    with pytest.raises(hr.CheckpointError):
        hr.Loader(cached(bad_at_sevens), seed=0).load_state_dict(state)
    Path("0.jsonl").write_text(Path("0.jsonl").read_text()[::-1])
    (loader := hr.Loader(cached(), seed=0)).load_state_dict(state)
    with pytest.raises(hr.CheckpointError, match=r"0\.jsonl has changed"):
        list(loader)


def described(value):
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes(), type(value)
    if isinstance(value, dict):
        return [(described(key), described(each)) for key, each in value.items()]
    return type(value), list(map(described, value)) if isinstance(value, (list, tuple)) else repr(value)


def test_values_come_back_equal_and_writable_both_cold_and_warm():
    write(1)
    arrays = [
        np.frombuffer(b"abcd", ">u2"),
        np.arange(6.0).reshape(2, 3).T,
        np.zeros((0, 2), bool),
        np.array(3),
    ]
    arrays += [np.array(["é", "bc"]), np.array([5], "datetime64[s]")]
    sample = {
        "plain": [
            None,
            True,
            1,
            -(1 << 70),
            1 << 64,
            -0.0,
            float("nan"),
            1j,
            "é\ud800",
            b"",
            bytearray(b"a"),
        ],
        (1, (2,)): ({3}, frozenset([(4, "5")]), [], (), {None: 1, b"k": 2, 1.5: 3}),
        "scalars": [np.float32(1), np.float64(2), np.bool_(True), np.str_("a")],
        "arrays": arrays,
    }
    pipe = cached(lambda _: sample)
    for _ in range(3):
        (got,) = pipe
        assert described(got) == described(sample)
        assert all(array.flags.writeable and array.flags.aligned for array in got["arrays"])
        got["arrays"][1] += 1


@pytest.mark.torch
def test_tensors_come_back_equal():
    torch = pytest.importorskip("torch")
    write(1)
    tensors = [
        torch.arange(6).view(2, 3).T,
        torch.ones(2, dtype=torch.bfloat16),
        torch.tensor(True),
        torch.ones(0, 2),
    ]
    pipe = cached(lambda _: tensors)
    for _ in range(2):
        (got,) = pipe
        torch.testing.assert_close(got, tensors, rtol=0, atol=0)
        got[0] += 1
    with pytest.raises(TypeError, match="requires a gradient"):
        list(cached(lambda _: torch.ones(1, requires_grad=True)))
    with pytest.raises(hr.HeadraceError, match="draws on a global"):
        list(cached(lambda _: torch.rand(1)))
    first, second = (next(iter(cached(partial(applied, torch.nn.Linear(1, 1))))) for _ in range(2))
    assert first != second


def applied(model, n):
    import torch

    return model(torch.ones(1)).item()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (Path, "type PosixPath"),
        (OrderedDict, "type OrderedDict"),
        (io.BytesIO, "an open file"),
        (lambda: np.array([None]), "dtype object"),
        (lambda: np.ma.array([1]), "type MaskedArray"),
        (lambda: (ring := [], ring.append(ring)), "itself"),
    ],
)
def test_any_other_value_is_an_error_that_is_never_skipped(make, words):
    write(1)
    with pytest.raises(TypeError, match=words) as caught:
        list(cached(lambda _: {"field": [make()]}).skip_errors(5))
    assert "0.jsonl, line 1" in caught.value.__notes__[0]


class Scale:
    def __init__(self, by):
        self._by = by

    def __call__(self, n):
        return n * self._by


def test_the_key_has_the_code_and_all_that_it_is_given():
    write(2)
    ways = [
        Scale,
        lambda by: Scale(by).__call__,
        lambda by: partial(lambda n, table: n * table["by"], table={"by": by}),
        lambda by: (lambda table: lambda n: n * table[0])([by]),
        lambda by: (lambda array: lambda n: n * int(array[0]))(np.array([by])),
        lambda by: (lambda args: lambda n: n * args.by)(Namespace(by=by, rate=random.random())),
        lambda by: (lambda text: lambda n: n * int(text.substitute()))(Template(str(by))),
        lambda by: (lambda table: lambda n: n * table[0])(deque([by])),
        lambda by: (lambda table: lambda n: n * table["by"])(ChainMap({"by": by})),
        lambda by: (lambda url: lambda n: n * int(url[-1]))(f"https://example.org/?token=a&by={by}"),
        lambda by: (lambda table: lambda n: n * int(table["by"]))(ConfigParser({"by": str(by)})["DEFAULT"]),
        lambda by: (lambda steps: lambda n: steps[0](n))([Scale(by)]),
        lambda by: (lambda n: n * 2) if by == 2 else (lambda n: n * 3),
    ]
    for way in ways:
        cool()
        assert [list(cached(way(by))) for by in (2, 3, 2)] == [[0, 2], [0, 3], [0, 2]]
        assert len(log_files()) == 2


def test_the_key_tells_slices_of_a_memmap_apart():
    np.save("ids.npy", np.arange(8))
    ids = np.load("ids.npy", mmap_mode="r")
    keys = [value_digest(part) for part in (ids[:4], ids[4:], ids[::2], ids[:4])]
    assert keys[0] == keys[3] and len(set(keys)) == 3


def test_the_key_has_all_of_an_arrow_table():
    pa = pytest.importorskip("pyarrow")
    keys = [value_digest(pa.table({"a": [0] * 50 + [middle] + [0] * 50})) for middle in (1, 2, 1)]
    assert keys[0] == keys[2] != keys[1]


def test_the_key_has_a_compiled_tokenizer_that_a_function_holds():
    def key(vocabulary):
        tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "0"))
        return cached(lambda n: tokenizer.encode(str(n)).ids).key

    tokenizers = pytest.importorskip("tokenizers")
    assert key({"0": 5}) == key({"0": 5}) != key({"0": 6})


def test_the_key_has_the_version_the_file_and_the_settings():
    numbers = write(3)
    for version in (None, 1, "1"):
        assert calls_of(cached(version=version)) == (numbers, numbers)
    Path("0.jsonl").write_text("7\n8\n9\n")
    assert list(cached()) == [7, 8, 9]
    Path("a.csv").write_text("a,b;c\n")
    rows = [list(hr.files("a.csv").parse_csv(delimiter=each).cache_samples()) for each in ",;"]
    assert rows == [[["a", "b;c"]], [["a,b", "c"]]]
    Path("a.txt").write_bytes("é".encode())
    opened = [IterableWrapper(["a.txt"]).open_files(encoding=each) for each in ("utf-8", "latin-1")]
    assert [list(each.readlines().cache_samples()) for each in opened] == [
        [("a.txt", "é")],
        [("a.txt", "Ã©")],
    ]


def test_a_stream_with_no_version_is_known_by_its_content():
    for text in ("1\n", "2\n"):
        with zipfile.ZipFile("a.zip", "w") as archive:
            archive.writestr("a.jsonl", text)
        streams = hr.files("a.zip").unpack().map(lambda path: ("a", io.BytesIO(Path(path).read_bytes())))
        assert list(streams.cycle(2).parse_jsonl().cache_samples()) == [int(text)] * 2


@pytest.mark.parametrize("copies", [False, True])
def test_a_remote_file_is_fetched_once_until_it_changes(server, copies):
    def build():
        return hr.files(url, cache=copies).parse_jsonl().map(costly).cache_samples()

    url = server.add("/a.jsonl", b"1\n2\n").url
    assert calls_of(pipe := build()) == ([1, 2], [1, 2])
    shutil.rmtree("home/v1/copies", ignore_errors=True)
    asked = len(server.requests)
    assert calls_of(pipe) == ([1, 2], [])
    assert len(server.requests) == asked
    assert calls_of(build()) == ([1, 2], [])
    server.add("/a.jsonl", b"3\n4\n")
    assert calls_of(build()) == ([3, 4], [3, 4])


@pytest.mark.parametrize("is_above", [False, True])
def test_bad_data_is_skipped_logged_and_counted_alike_cold_and_warm(is_above, caplog):
    def build(limit):
        pipe = hr.files("*.gz").decompress().parse_jsonl().map(costly).map(bad_at_sevens)
        return (
            pipe.skip_errors(limit).cache_samples() if is_above else pipe.cache_samples().skip_errors(limit)
        )

    Path("a.gz").write_bytes(gzip.compress(b"1\n7\n{\n2\n"))
    Path("b.gz").write_bytes(gzip.compress(b"3\n")[:11])
    with caplog.at_level(logging.WARNING, "headrace"):
        assert calls_of(build(3)) == ([1, 2], [1, 2, 7])
        assert calls_of(build(3)) == ([1, 2], [])
    assert len(caplog.messages) == 6
    assert caplog.messages[:3] == caplog.messages[3:]
    with pytest.raises(RuntimeError, match="limit of 2"):
        list(build(2))
    with pytest.raises(ValueError, match="7 is bad"):
        list(hr.files("*.gz").decompress().parse_jsonl().map(costly).map(bad_at_sevens).cache_samples())


def test_each_skip_errors_above_has_its_own_limit():
    Path("a.jsonl").write_text("{\n{\n7\n1\n")

    def build(first, second):
        pipe = hr.files("a.jsonl").parse_jsonl().skip_errors(first)
        return pipe.map(bad_at_sevens).skip_errors(second).cache_samples()

    for _ in range(2):
        with pytest.raises(RuntimeError, match="limit of 1"):
            list(build(1, 9))
        assert list(build(2, 1)) == [1]


def wrapped(cause):
    error = ValueError("no label")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    "error", [ConnectionError(), wrapped(TimeoutError()), RuntimeError("busy"), FileNotFoundError(2, "gone")]
)
def test_a_failure_that_may_pass_is_not_kept(error):
    numbers = write(40)
    TROUBLE[20] = error
    pipe = cached().skip_errors(1)
    assert list(pipe) == [n for n in numbers if n != 20]
    TROUBLE.clear()
    assert calls_of(pipe) == (numbers, [20, 21])
    assert calls_of(pipe) == (numbers, [])


def test_going_on_after_an_error_spoils_nothing():
    numbers = write(40)
    TROUBLE[20] = ValueError()
    items = iter(cached())
    with pytest.raises(ValueError):
        list(items)
    assert list(items) == []
    TROUBLE.clear()
    assert list(cached()) == numbers


def test_a_second_cache_below_it_is_warm_for_a_new_pipe():
    numbers = write(3)
    for made in (numbers, []):
        assert calls_of(cached(abs).map(costly).cache_samples()) == (numbers, made)


def read_flakily(name_and_stream):
    yield from map(costly, numbers_in(name_and_stream))


def test_a_file_that_a_passing_failure_cuts_short_is_not_kept_short():
    numbers = write(40)
    TROUBLE[20] = ConnectionError()
    pipe = hr.files("*.jsonl").flatmap(read_flakily).cache_samples().skip_errors(1)
    assert list(pipe) == numbers[:20]
    TROUBLE.clear()
    assert list(pipe) == numbers


def large(n):
    return bytes([costly(n) % 256]) * 100_000


def test_a_damaged_frame_is_made_again_and_the_command_finds_it(capsys):
    write(56)
    expected = list(cached(large))
    (path,) = log_files()
    data = bytearray(path.read_bytes())
    data[-1000] ^= 1  # in the last of the four frames of a chunk
    path.write_bytes(data)
    assert calls_of(cached(large)) == (expected, [52, 53, 54, 55])
    assert calls_of(cached(large)) == (expected, [])
    main(["cache", "list", "--json"])
    assert {"kind": "samples", "name": "0.jsonl"}.items() <= json.loads(capsys.readouterr().out).items()
    assert main(["cache", "verify"]) == 1
    main(["cache", "prune", "--damaged"])
    assert not log_files()


def test_a_log_is_worthless_under_another_key():
    write(2, 2)
    list(cached())
    first, second = log_files()
    shutil.copy(first, second)
    assert sorted(cached()) == [0, 1, 2, 3]


def test_a_full_disk_warns_once_and_the_epoch_goes_on(monkeypatch):
    def fill_up(descriptor, block):
        if os.fstat(descriptor).st_size > 500:
            os.write(descriptor, block[:3])
            raise OSError(errno.ENOSPC, "No space left on device")
        os.write(descriptor, block)

    numbers = write(50, 50)
    with monkeypatch.context() as patch:
        patch.setattr(logs, "write_all", fill_up)
        with pytest.warns(UserWarning, match="not all kept.*disk is full") as caught:
            assert sorted(cached()) == numbers
    assert len(caught) == 1
    items, made = calls_of(cached())
    assert items == numbers
    assert 0 < len(made) < 100


def test_it_leaves_the_last_of_the_disk_free(monkeypatch):
    numbers = write(5)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: (100 << 30, 99 << 30, 1 << 30))
    with pytest.warns(UserWarning, match="disk is full"):
        assert list(cached()) == numbers
    assert not log_files()


KILLED = """
import os, signal, sys, headrace as hr
WORDS = {"a", "b", "c", "d"}
def large(n):
    print(n, flush=True)
    if n == 55 and not os.path.exists("lives"):
        os.kill(os.getpid(), signal.SIGKILL)
    return bytes([n]) * 25_000 * len(WORDS)
got = list(hr.files("0.jsonl").parse_jsonl().map(large).cache_samples())
assert got == [bytes([n]) * 100_000 for n in range(60)]
"""


def test_a_run_goes_on_from_what_a_killed_one_had_kept(home):
    write(60)
    Path("job.py").write_text(KILLED)
    run = partial(subprocess.run, [sys.executable, "job.py"], capture_output=True, text=True)
    assert run(env={**os.environ, "PYTHONHASHSEED": "1"}).returncode == -signal.SIGKILL
    assert not list(inventory.damaged(inventory.entries(str(home))))
    Path("lives").touch()
    made = run(env={**os.environ, "PYTHONHASHSEED": "2"}, check=True).stdout.split()
    assert made == list(map(str, range(52, 60)))


def lines():
    return hr.files("*.jsonl").parse_jsonl()


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: lines().shuffle().map(abs), r"Shuffler\(\) gives, since it is random"),
        (lambda: lines().map(max, rng="python"), r"Mapper\(max\) gives, since it is random"),
        (lambda: hr.files("*").map(max, rng="python").parse_jsonl(), "since it is random"),
        (lambda: hr.files("*").flatmap(numbers_in).shuffle().map(abs), "since it is random"),
        (lambda: lines().batch(2).map(sum), r"Batcher\(\) does not work on one file"),
        (lambda: lines().sharding_filter().map(abs), "ShardingFilter"),
        (lambda: lines().prefetch(2), "Prefetcher"),
        (lambda: hr.files("*").webdataset(), "WebDataset"),
        (lambda: hr.files("*").shuffle(), "no step above it"),
        (lambda: IterableWrapper([1]).map(abs), r"Begin the pipe with hr\.files"),
    ],
)
def test_steps_that_are_random_or_not_per_file_are_refused(build, words):
    with pytest.raises(hr.HeadraceError, match=words):
        list(build().cache_samples())


def jitter(n):
    return n + random.random()


def drawn(n):
    yield n + np.random.rand()


@pytest.mark.parametrize(
    "build",
    [
        lambda: lines().map(jitter),
        lambda: lines().flatmap(drawn),
        lambda: lines().filter(lambda n: jitter(n) > 0),
    ],
)
def test_a_function_that_draws_is_refused_before_anything_is_kept(build):
    write(3)
    for items in (build().cache_samples().skip_errors(9), hr.Loader(build().cache_samples(), lanes=2)):
        with pytest.raises(hr.HeadraceError, match=r"draws on a global.*below \.cache_samples"):
            list(items)
    assert not log_files()


def test_draws_below_it_are_fresh_and_a_generator_of_the_functions_own_is_allowed():
    write(3)
    loader = hr.Loader(cached(lambda n: random.Random(n).random()).map(jitter))
    assert list(loader) != list(loader)


def stored_pipe():
    def sample(n):
        CALLS.append(n)
        return {"n": bad_at_sevens(n), (1,): (np.arange(n, dtype="<i2"), {1 << 70}, bytearray(b"a"), 1j)}

    content = "".join(f"{n}\n" for n in range(1, 21)).encode()
    return IterableWrapper([("a.jsonl", content)]).parse_jsonl().map(sample).cache_samples().skip_errors(2)


def test_stored_samples_and_a_stored_checkpoint_are_read():
    shutil.copytree(GOLDEN / "v1", "home/v1")
    samples = list(stored_pipe())
    assert not CALLS
    assert [sample["n"] for sample in samples] == [n for n in range(1, 21) if n % 7]
    expected = {"n": 3, (1,): (np.arange(3, dtype="<i2"), {1 << 70}, bytearray(b"a"), 1j)}
    assert described(samples[2]) == described(expected)
    stored = json.loads((GOLDEN / "checkpoint.json").read_text())
    for _ in range(2):
        (loader := hr.Loader(stored_pipe())).load_state_dict(stored["state"])
        assert [sample["n"] for sample in loader] == stored["rest"]
        cool()


def test_explain_and_profile_show_it():
    write(30)
    pipe = lines().map(costly).skip_errors(1).cache_samples().batch(2)
    assert "costly" in str(hr.explain(pipe, workers=2))
    assert "cache_samples" in str(hr.profile(pipe))
