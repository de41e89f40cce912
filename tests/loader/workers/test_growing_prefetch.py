"""The default prefetch, which grows while the trainer waits. Stalls are gates, so no test depends on a timing."""

import io
import json
import os
import random
import signal
import time
from itertools import islice

import numpy as np
import pytest

import headrace as hr
from headrace._loader.workers import host, pool, prefetch
from headrace._loader.workers.serialization import size_of
from headrace._loader.workers.shared_memory import Borrower, SharedMemorySerializer
from headrace._loader.workers.worker import ThreadWorker
from headrace.datapipes.iter import IterableWrapper

kinds = pytest.mark.parametrize("start_method", ["fork", "thread"])
MIB = 1 << 20


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(host, "_CHUNK_SECONDS", -1)  # so that a chunk is one item
    monkeypatch.setattr(pool, "PATIENCE_SECONDS", 0.001)
    monkeypatch.setattr("multiprocessing.get_start_method", lambda: "fork")  # or workers lack these values


class Made:
    """The numbers that workers have begun, as files."""

    def __init__(self, folder):
        self.folder = folder

    def note(self, number):
        (self.folder / str(number)).touch()

    def of_lane(self, lane):
        return sum(int(name) % 2 == lane for name in os.listdir(self.folder))

    def wait_for(self, lane, count):
        deadline = time.monotonic() + 30
        while self.of_lane(lane) < count:
            assert time.monotonic() < deadline, f"Lane {lane} stopped at {self.of_lane(lane)} items."
            time.sleep(0.002)


@pytest.fixture
def made(tmp_path):
    return Made(tmp_path)


def stalling(made, until, make=int, linger=0):
    """Return two lanes' numbers. Number 2 stalls until the other lane has begun that many, and then lingers."""

    def step(number):
        made.note(number)
        if number == 2:
            made.wait_for(1, until)
            time.sleep(linger)  # time in which to go too far
            return make(number), made.of_lane(1)
        return make(number), None

    return IterableWrapper(range(200)).map(step)


def lead_in(pipe, **options):
    """Return how many items the other lane had begun when the stall ended."""
    with hr.Loader(pipe, workers=2, **options) as loader:
        return list(islice(loader, 3))[2][1]


@kinds
def test_the_others_run_ahead_of_a_stalled_worker_and_every_checkpoint_is_exact(made, start_method):
    pipe = stalling(made, until=80)
    with hr.Loader(pipe, workers=2, start_method=start_method) as loader:
        steps = [(number, json.dumps(loader.state_dict())) for number, _ in loader]
        assert [number for number, _ in steps] == list(range(200))
        for number, state in steps[:160:39]:
            loader.load_state_dict(json.loads(state))
            assert [later for later, _ in loader] == list(range(number + 1, 200))


@kinds
@pytest.mark.parametrize("make", [lambda n: np.full(MIB, n, "u1"), lambda n: {"text": ["a" * MIB]}])
def test_the_budget_holds(made, monkeypatch, start_method, make):
    monkeypatch.setattr(pool, "BUDGET_BYTES", 24 * MIB)
    assert 20 <= lead_in(stalling(made, 20, make, linger=0.1), start_method=start_method) <= 1 + 24


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="Only Linux has shared segments")
def test_a_small_item_counts_for_all_the_shared_memory_that_it_keeps_in_use():
    serializer, borrower = SharedMemorySerializer(), Borrower()
    for size in 4 * MIB, MIB:
        serializer.free += borrower.take_returned()
        serializer.add(np.zeros(size, "u1"))
        payload = serializer.take()
        while serializer.created:
            borrower.attach(*serializer.created.pop())
        assert 4 * MIB <= size_of(borrower.resolve(payload)) <= 5 * MIB


def test_a_thread_does_not_pile_up_items_of_unknown_size(made):
    pipe = stalling(made, 3, lambda number: io.BytesIO(), linger=0.1)
    assert lead_in(pipe, start_method="thread") == 1 + 2


def test_sizes_in_a_thread_cover_what_lies_inside():
    batch = {"images": [np.zeros(MIB, "u1")[:]] * 3, "ids": (list(range(MIB // 8)), None)}
    assert 3 * MIB + 36 * MIB // 8 <= ThreadWorker.size_of([batch]) <= 9 * MIB
    loop = []
    loop.append(loop)
    assert {ThreadWorker.size_of(each) for each in (loop, np.array([b""], object))} == {float("inf")}


@kinds
def test_a_prefetch_that_is_given_stays_as_it_is(made, start_method):
    assert lead_in(stalling(made, 4, linger=0.1), prefetch=3, start_method=start_method) == 1 + 3


def test_it_does_not_grow_for_a_slow_start(made):
    def step(number):
        made.note(number)
        if number == 0:
            made.wait_for(1, 2)
            time.sleep(0.1)
        return made.of_lane(1)

    with hr.Loader(IterableWrapper(range(200)).map(step), workers=2) as loader:
        assert next(iter(loader)) == 2


@kinds
def test_it_does_not_grow_while_the_trainer_is_the_slow_side(made, start_method):
    pipe = IterableWrapper(range(200)).map(lambda number: made.note(number) or number)
    with hr.Loader(pipe, workers=2, start_method=start_method) as loader:
        for number in islice(loader, 40):
            made.wait_for(number % 2, number // 2 + 3)  # so the item before that has been sent
        time.sleep(0.05)
        assert [made.of_lane(0), made.of_lane(1)] == [20 + 2, 20 + 2]


def test_after_a_stall_the_stalled_lane_gets_ahead_of_a_slow_trainer_too_until_all_is_calm(made, monkeypatch):
    with hr.Loader(stalling(made, until=20), workers=2) as loader:
        items = iter(loader)
        for number, _ in islice(items, 120):
            time.sleep(0.001 * number)  # ever slower, until it is the slow side on any machine
            if made.of_lane(0) - number // 2 > 8:
                break
        else:
            pytest.fail("The lane that stalled did not get ahead.")
        monkeypatch.setattr(prefetch, "_CALM_SECONDS", -1)
        monkeypatch.setattr(pool, "PATIENCE_SECONDS", 30)
        for number, _ in items:
            if number == 161:
                break
        assert made.of_lane(0) <= 81 + 2


@pytest.mark.parametrize("seed", range(2))
def test_stalls_skips_and_lost_workers_change_nothing(made, seed):
    draw = random.Random(seed)
    slow, fatal, lanes = set(draw.sample(range(400), 8)), draw.randrange(100, 400), draw.randrange(3, 6)

    def step(number):
        time.sleep(0.02 * (number in slow))
        if number == fatal and not made.of_lane(0):
            made.note(0)
            os.kill(os.getpid(), signal.SIGKILL)
        return number

    def run(step, **options):
        low, high = (IterableWrapper(range(start, start + 200)).sharding_filter() for start in (0, 200))
        pipe = hr.mix({low: 1, high: 1}, until="all").map(step)
        with hr.Loader(pipe, seed=seed, lanes=lanes, **options) as loader:
            items = iter(loader)
            first = list(islice(items, 40))
            counts = [source.items for source in loader.consumed()]
            loader.skip(25)
            return first, counts, list(items)

    assert run(step, workers=3, restarts=1) == run(int)
