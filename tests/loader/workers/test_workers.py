import json
import os
import random
import signal
import subprocess
import sys
import textwrap
import threading
import time
import weakref
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support.holdings import holdings
from support.pipes import slots_in

import headrace as hr
from headrace._loader.devices import Ahead
from headrace._loader.workers.host import stack_of
from headrace.datapipes.iter import IterableWrapper, IterDataPipe

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
NUMBERS = IterableWrapper(range(60))


def with_pid(pipe=NUMBERS):
    return pipe.map(lambda n: (n, os.getpid()))


def dying(flag, at, times=1):
    """Return a step that kills its worker at that item, the first so many times."""

    def step(item):
        if item == at and len(os.listdir(flag)) < times:
            (flag / str(os.getpid())).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return item

    return step


def state_of(pid):
    """S is asleep, and Z has ended."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


def eventually(condition):
    deadline = time.monotonic() + 30
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return met


@pytest.mark.parametrize("start_method", ["fork", "spawn", "forkserver", "thread"])
def test_every_start_method_gives_the_same_epochs_with_lambdas_local_classes_and_streams(
    start_method, tmp_path
):
    class Shouting(IterDataPipe):
        def __init__(self, source):
            self.source = source

        def __iter__(self):
            yield from ((name.upper(), stream) for name, stream in self.source)

    for n in range(9):
        (tmp_path / f"{n}.txt").write_text(str(n))
    pipe = Shouting(hr.files(tmp_path).shuffle().sharding_filter()).map(lambda pair: pair[1])

    def epochs(**options):
        with hr.Loader(pipe, seed=0, lanes=3, **options) as loader:
            return [[stream.read() for stream in loader] for _ in range(2)]

    first, second = epochs(workers=2, start_method=start_method)
    assert [first, second] == epochs()
    assert first != second
    assert sorted(first) == sorted(second) == [str(n).encode() for n in range(9)]


def test_workers_are_kept_between_epochs_and_after_a_break():
    with hr.Loader(with_pid(), workers=2) as loader:
        pids = {pid for _, pid in loader}
        for _ in loader:
            break
        again = list(loader)
    assert [n for n, _ in again] == list(range(60))
    assert {pid for _, pid in again} == pids
    assert len(pids - {os.getpid()}) == 2


@pytest.mark.parametrize("start_method", [pytest.param("fork", marks=linux_only), "thread"])
def test_chunks_do_not_pile_up_for_a_worker_whose_turn_never_comes(start_method, tmp_path):
    if start_method == "fork" and not hasattr(os, "memfd_create"):
        pytest.skip("this build of Python has no shared segments")
    made = []

    def array(lane):
        made.append(weakref.ref(result := np.ones(1 << 17)))
        if lane == 1:
            (tmp_path / f"{os.getpid()}-{os.urandom(4).hex()}").touch()
        return result

    with hr.Loader(IterableWrapper([0, 1]).map(array), workers=2, start_method=start_method) as loader:
        for rounds in range(1, 21):
            next(iter(loader))
            assert eventually(lambda: len(os.listdir(tmp_path)) == rounds)  # noqa: B023
        if start_method == "fork":
            pid = os.listdir(tmp_path)[0].partition("-")[0]
            held = Path(f"/proc/{pid}/maps").read_text().count("headrace-batch")
        else:
            held = sum(each() is not None for each in made)
        assert 1 <= held <= 6
        assert len(list(loader)) == 2


def test_what_a_lane_remembers_lasts_from_epoch_to_epoch():
    with hr.Loader(NUMBERS.map(lambda _: os.urandom(8)).in_memory_cache(), workers=2, lanes=4) as loader:
        assert list(loader) == list(loader)


def test_workers_draw_different_random_numbers_from_each_other_and_in_each_epoch():
    def epochs():
        pipe = IterableWrapper(range(4)).map(lambda _: (random.random(), np.random.random()))
        with hr.Loader(pipe, workers=2, seed=0) as loader:
            return [number for _ in range(2) for pair in loader for number in pair]

    assert len(set(numbers := epochs())) == 16
    assert epochs() == numbers


@pytest.mark.parametrize("start_method", ["fork", "thread"])
def test_prefetch_is_bounded(start_method, tmp_path):
    def slow(n):
        time.sleep(0.01)  # longer than a chunk's time, so a chunk is one item
        (tmp_path / str(n)).touch()
        return n

    with hr.Loader(NUMBERS.map(slow), workers=1, prefetch=3, start_method=start_method) as loader:
        items = iter(loader)
        next(items)
        assert eventually(lambda: len(os.listdir(tmp_path)) == 4)
        time.sleep(0.1)
        assert len(os.listdir(tmp_path)) == 4


@pytest.mark.parametrize("start_method", ["fork", "thread"])
def test_an_error_arrives_in_its_place_with_its_type_and_the_workers_traceback(start_method):
    def fragile(n):
        return n if n != 37 else {}["missing"]

    seen = []
    with hr.Loader(NUMBERS.map(fragile), workers=2, start_method=start_method) as loader:
        with pytest.raises(KeyError, match="missing") as caught:
            seen.extend(loader)
    assert seen == list(range(37))
    step, trace = caught.value.__notes__
    assert step.startswith("In step Mapper(fragile)")
    assert "worker" in trace and "lane 1" in trace and "in fragile" in trace


@pytest.mark.parametrize(
    "error", [SystemExit(3), type("Odd", (Exception,), {"__reduce__": None})("why")], ids=type
)
def test_an_error_that_cannot_travel_is_still_reported(error):
    def fail(_):
        raise error

    with hr.Loader(NUMBERS.map(fail), workers=1, start_method="fork") as loader:
        with pytest.raises(hr.HeadraceError, match=f"(?s)raised {type(error).__name__} in worker.*in fail"):
            list(loader)


def test_a_pipe_that_cannot_be_sent_or_loaded_says_so():
    class Unloadable:
        def __reduce__(self):
            return int, ("not a number",)

    with pytest.raises(TypeError, match="cannot be pickled.*start_method"):
        list(hr.Loader(IterableWrapper([threading.Lock()], deepcopy=False), workers=1, start_method="spawn"))
    with hr.Loader(IterableWrapper([Unloadable()]), workers=1, start_method="spawn") as loader:
        with pytest.raises(ValueError, match="not a number"):
            list(loader)


def test_a_killed_worker_is_an_error_after_which_nothing_is_lost(tmp_path):
    seen = []
    with hr.Loader(NUMBERS.map(dying(tmp_path, 41)), workers=2) as loader:
        with pytest.raises(RuntimeError, match=r"worker 1 \(process \d+\) was killed by signal 9.*restarts"):
            seen.extend(loader)
        loader.load_state_dict(json.loads(json.dumps(loader.state_dict())))
        seen.extend(loader)
    assert seen == list(range(60))


def test_a_death_is_noticed_although_the_workers_own_child_keeps_its_socket():
    release, wait = reversed(os.pipe())

    def fork_and_die(_):
        if os.fork() == 0:
            os.read(wait, 1)
        os._exit(5)

    try:
        with hr.Loader(NUMBERS.map(fork_and_die), workers=1, start_method="fork") as loader:
            with pytest.raises(RuntimeError, match="exited with status 5"):
                list(loader)
    finally:
        os.write(release, b"x")
        os.close(release)
        os.close(wait)


@pytest.mark.parametrize("at", [0, 1700, 4999])
def test_with_restarts_the_output_is_unchanged(tmp_path, at):
    def build(step):
        return IterableWrapper(range(5000)).sharding_filter().shuffle(buffer_size=50).map(step).batch(1)

    with hr.Loader(build(dying(tmp_path, at, times=2)), workers=2, lanes=5, seed=0, restarts=2) as loader:
        assert list(loader) == list(hr.Loader(build(int), lanes=5, seed=0))
    assert len(os.listdir(tmp_path)) == 2


def test_restarts_run_out(tmp_path):
    with hr.Loader(NUMBERS.map(dying(tmp_path, 7, times=99)), workers=2, restarts=2) as loader:
        with pytest.raises(RuntimeError, match=r"killed.*restarts \(it is 2\)"):
            list(loader)
    assert len(os.listdir(tmp_path)) == 3


@pytest.mark.parametrize("start_method", ["fork", "thread"])
def test_a_timeout_says_which_worker_is_stuck_and_where(start_method, tmp_path, monkeypatch):
    monkeypatch.setattr("headrace._loader.workers.host._CHUNK_SECONDS", -1)  # so that a chunk is one item
    monkeypatch.setattr(
        "headrace._loader.workers.processes.GRACE_SECONDS", 30
    )  # in which it says where it is
    release = threading.Event()

    def blocks_for_ever(n):
        (tmp_path / str(n)).touch()
        return n if n != 1 else release.wait()

    with hr.Loader(NUMBERS.map(blocks_for_ever), workers=2, timeout=0.1, start_method=start_method) as loader:
        items = iter(loader)
        assert eventually(lambda: {"1", "2"} <= set(os.listdir(tmp_path)))  # so worker 0 has sent item 0
        with pytest.raises(
            TimeoutError, match=r"(?s)Timed out.*worker( thread)? 1.*lane 1.*in blocks_for_ever"
        ):
            list(items)
        release.set()


COLLECTED_MEANWHILE = """
import gc, threading
from headrace._loader.workers.host import stack_of
for allocations in range(1, 20):
    gc.collect()
    gc.set_threshold(allocations)
    cycle = [threading.local()]
    cycle.append(cycle)
    del cycle
    assert "stack_of" in stack_of(threading.get_ident()) and gc.isenabled()
"""


def test_asking_where_a_worker_is_does_not_hang_when_garbage_is_due_to_be_collected():
    subprocess.run([sys.executable, "-c", COLLECTED_MEANWHILE], check=True, timeout=60)


@pytest.mark.parametrize("length", [600, 100_000], ids=["within the last chunk", "within an earlier one"])
def test_a_random_filter_in_a_worker_makes_a_resume_raise(length, monkeypatch):
    monkeypatch.setattr("headrace._loader.workers.host._CHUNK_SECONDS", 600)  # so that chunks end by count

    def build(period):  # as if it drew other numbers in the second run
        return IterableWrapper(range(length)).filter(lambda n: n % period > 0)

    with hr.Loader(build(5), workers=1, start_method="fork") as loader:
        items = iter(loader)
        while (
            not (slots := slots_in(state := loader.state_dict())) or not slots[0].skip
        ):  # until in mid-chunk
            next(items)
    resumed = hr.Loader(build(2))
    resumed.load_state_dict(state)
    with pytest.raises(hr.CheckpointError, match="not repeatable"):
        list(resumed)


def test_a_checkpoint_is_a_few_hundred_bytes_a_lane():
    pipe = IterableWrapper(range(10**6)).shuffle(buffer_size=100).batch(8)
    with hr.Loader(pipe, workers=2, lanes=8) as loader:
        assert len(list(islice(loader, 20_000))) == 20_000
        assert len(json.dumps(loader.state_dict())) < 8 * 200


def test_other_lanes_are_refused_in_the_middle_of_an_epoch_and_taken_between_epochs():
    loader, other = hr.Loader(NUMBERS, lanes=2), hr.Loader(NUMBERS, lanes=3)
    items = iter(loader)
    next(items)
    with pytest.raises(hr.HeadraceError, match="lanes=2.*lanes=3"):
        other.load_state_dict(loader.state_dict())
    assert len(list(items)) == 59
    other.load_state_dict(loader.state_dict())
    assert (other.epoch, list(other), other.state_dict()["lanes"]) == (1, list(range(60)), 3)


def test_the_checkpoints_of_the_wrong_ranks_are_refused():
    def rank_of_two(rank, seed=0):
        loader = hr.Loader(NUMBERS, rank=rank, world_size=2, seed=seed, uneven="keep")
        next(iter(loader))
        return loader

    first, second = (rank_of_two(rank).state_dict() for rank in range(2))
    for loader, states in [
        (rank_of_two(1), first),
        (hr.Loader(NUMBERS), [second]),
        (hr.Loader(NUMBERS), [first] * 2),
    ]:
        with pytest.raises(hr.HeadraceError, match="one from each of the old ranks"):
            loader.load_state_dict(states)
    with pytest.raises(hr.HeadraceError, match="different runs"):
        hr.Loader(NUMBERS).load_state_dict([first, rank_of_two(1, seed=5).state_dict()])


@pytest.mark.parametrize(
    "options",
    [{"workers": -1}, {"lanes": 0}, {"prefetch": 0}, {"uneven": "fair"}, {"start_method": "clone"}],
    ids=str,
)
def test_bad_options_are_refused_by_name(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        hr.Loader(NUMBERS, **options)


def test_pinning_without_a_gpu_is_refused_when_the_loader_is_built(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(RuntimeError, match="CUDA"):
        hr.Loader(NUMBERS, pin_memory=True)


def test_pinning_keeps_the_order_and_the_position(monkeypatch, patient):
    """No GPU is needed to see that: the items pin themselves, and a stand-in plays torch."""

    class Batch(list):
        def pin_memory(self):
            return ["pinned", *self]

    devices = []
    cuda = SimpleNamespace(is_available=lambda: True, current_device=lambda: 3, set_device=devices.append)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda, __spec__=None))
    with hr.Loader(NUMBERS.batch(5, wrapper_class=Batch), lanes=2, seed=0, pin_memory=True) as loader:
        whole, head = list(loader), list(islice(loader, 5))
        loader.load_state_dict(loader.state_dict())
        assert head + list(loader) == whole
    assert whole[1] == ["pinned", 1, 3, 5, 7, 9]
    assert (len(whole), set(devices)) == (12, {3})


@linux_only
def test_a_hundred_starts_and_stops_leak_nothing(patient):
    def cycle(number):
        pipe = NUMBERS.map(lambda n: np.full(60_000, n)).prefetch(2)
        loader = hr.Loader(pipe, workers=2, start_method="thread" if number % 5 == 0 else "fork")
        assert [item[0] for item in islice(loader, number % 7)] == list(range(number % 7))
        if number % 2:  # the others are just dropped
            loader.close()

    before = holdings()
    for number in range(100):
        cycle(number)
    assert not holdings() - before


TRAINER = """
    import os, time
    import headrace as hr
    from headrace.datapipes.iter import IterableWrapper

    def step(n):
        time.sleep(0.01 if n < 4 else 600)
        return os.getpid()

    if __name__ == "__main__":
        loaders = [hr.Loader(IterableWrapper(range(9)).map(step), workers=2, start_method=METHOD) for _ in "ab"]
        iterators = list(map(iter, loaders))
        try:
            print(*(next(items) for items in iterators for _ in range(4)), flush=True)
            next(iterators[0])
        except KeyboardInterrupt:
            print(loaders[0].state_dict()["steps"], flush=True)
"""


@linux_only
@pytest.mark.parametrize(("method", "how"), [("fork", "kill"), ("spawn", "kill"), ("fork", "ctrl-c")])
def test_no_worker_outlives_the_trainer(tmp_path, method, how):
    (tmp_path / "trainer.py").write_text(textwrap.dedent(TRAINER).replace("METHOD", repr(method)))
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen([sys.executable, tmp_path / "trainer.py"], **options) as trainer:
        workers = set(map(int, trainer.stdout.readline().split()))
        assert len(workers) == 4
        assert eventually(lambda: state_of(trainer.pid) == "S")  # it waits for the next item
        if how == "kill":
            trainer.kill()
        else:
            os.killpg(trainer.pid, signal.SIGINT)
        output, errors = trainer.communicate(timeout=60)
    assert eventually(lambda: set(map(state_of, workers)) == {"Z"})
    assert "Traceback" not in errors
    if how == "ctrl-c":
        assert output.strip() == "4"


@pytest.mark.parametrize("prefetch", [None, 2])
@pytest.mark.parametrize("start_method", ["fork", "thread"])
def test_a_pinning_thread_that_is_left_waiting_takes_nothing_from_the_next_epoch(
    start_method, prefetch, tmp_path, monkeypatch
):
    monkeypatch.setattr("headrace._loader.workers.host._CHUNK_SECONDS", -1)  # so that a chunk is one item
    monkeypatch.setattr("headrace._core.concurrency.read_ahead._JOIN_SECONDS", 0)
    prepared, others = [], set(threading.enumerate())

    def stalls(n):
        assert n != 2 or eventually((tmp_path / "go").exists)
        return n

    def ahead(feed, size):
        return Ahead(feed, size, lambda n: prepared.append(n) or n)

    with hr.Loader(NUMBERS.map(stalls), workers=1, start_method=start_method, prefetch=prefetch) as loader:
        loader._job.placement = SimpleNamespace(ahead=ahead, deliver=iter)
        left = iter(loader)
        assert list(islice(left, 2)) == [0, 1]
        [pinning] = [each for each in set(threading.enumerate()) - others if each.name == "headrace-prefetch"]
        assert eventually(lambda: "in next_chunk" in stack_of(pinning.ident))
        items = iter(loader)
        (tmp_path / "go").touch()
        assert list(items) == list(range(60))
    assert prepared == [0, 1, *range(60)]


@linux_only
def test_a_fork_servers_workers_have_the_variables_of_the_moment(monkeypatch):
    pipe = IterableWrapper(["REGION"]).map(lambda name: os.environ[name])
    for value in "east", "west":
        monkeypatch.setenv("REGION", value)
        with hr.Loader(pipe, workers=1, start_method="forkserver") as loader:
            assert list(loader) == [value]
