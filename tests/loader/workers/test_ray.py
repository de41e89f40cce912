"""Lanes on Ray actors. Each ``job`` runs in the driver of a cluster that can reach only loopback."""

import gc
import json
import os
import signal
import sys
import time
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from support.servers.ray_cluster import can_isolate, cluster

import headrace as hr
from headrace.datapipes.iter import IterableWrapper
from headrace.ray import RayWorkers

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="needs ray")
cloudpickle.register_pickle_by_value(sys.modules[__name__])


@pytest.fixture(scope="module")
def on_ray():
    if not can_isolate():
        pytest.skip("cannot make a network namespace")
    with cluster() as run:
        yield run


def numbers(length):
    return IterableWrapper(range(length))


def with_pid(n):
    time.sleep(0.006)  # so that each chunk is one item, and an actor cannot run to the end at once
    return n, os.getpid()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def wait_for_the_end_of(pids):
    deadline = time.monotonic() + 30
    while any(map(is_running, pids)):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_the_order_and_the_checkpoints_are_those_of_processes(on_ray, tmp_path):
    for name in range(5):
        (tmp_path / f"{name}.txt").write_text("".join(f"{name}-{line}\n" for line in range(9 + name)))
    lines = hr.files(tmp_path).shuffle().readlines(return_path=False)
    pipe = lines.shuffle(buffer_size=4).map(lambda line: line * 2).batch(3)

    def record(loader):
        states = [(batch, json.dumps(loader.state_dict())) for batch in loader]
        return [batch for batch, _ in states], [json.loads(state) for _, state in states], list(loader)

    def check_resumes(loader, first, states, second):
        for step, state in enumerate(states, 1):
            loader.load_state_dict(state)
            assert list(loader) == first[step:]
        assert list(loader) == second

    def job():
        with hr.Loader(pipe, workers=RayWorkers(2), seed=3, lanes=3) as loader:
            recorded = record(loader)
            check_resumes(loader, *local)
            return recorded

    with hr.Loader(pipe, workers=1, lanes=3, seed=3, start_method="spawn") as processes:
        local = record(processes)
        first, states, second = on_ray(job)
        assert (first, second) == (local[0], local[2]) and first != second
        check_resumes(processes, first, states, second)


def test_large_arrays_are_writable_and_stay_as_they_were_given(on_ray):
    def job():
        pipe = numbers(6).map(lambda n: (np.full(1 << 20, n), np.full(3, n), lambda: n))
        with hr.Loader(pipe, workers=RayWorkers(1, num_cpus=0.5)) as loader:
            next(iter(loader))  # what was read ahead for this epoch must not turn up in the next
            kept = list(loader)
        for large, small, _ in kept:
            large += 1
            small += 2
        return [(np.unique(large).tolist(), small.tolist(), function()) for large, small, function in kept]

    assert on_ray(job) == [([n + 1], [n + 2] * 3, n) for n in range(6)]


def test_an_actor_runs_ahead_of_one_that_stalls(on_ray, tmp_path):
    def step(n):
        (tmp_path / str(n)).touch()
        deadline = time.monotonic() + 30
        while n == 2 and not (tmp_path / "41").exists():
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return with_pid(n)[0]

    def job():
        with hr.Loader(numbers(60).map(step), workers=RayWorkers(2), lanes=2) as loader:
            return list(loader)

    assert on_ray(job) == list(range(60))


def test_an_error_comes_in_its_place_with_its_traceback(on_ray):
    def fragile_step(n):
        return 1 // (3 - n)

    def job():
        seen = []
        with (
            hr.Loader(numbers(5).map(fragile_step), workers=RayWorkers(1)) as loader,
            pytest.raises(ZeroDivisionError) as error,
        ):
            seen.extend(loader)
        return seen, "".join(error.value.__notes__)

    seen, notes = on_ray(job)
    assert seen == [0, 0, 1]
    assert "Ray worker 0, lane 0" in notes and "in fragile_step" in notes


def test_a_timeout_says_where_the_actor_is_and_ends_it(on_ray, tmp_path):
    pid = tmp_path / "pid"

    def stuck_step(n):
        pid.write_text(str(os.getpid()))
        time.sleep(600)

    def job():
        for timeout in (3, 10, 30):  # on a busy machine, the shorter ones pass before the actor has started
            with pytest.raises(TimeoutError, match=f"after {timeout} s waiting for Ray worker 0") as error:
                list(hr.Loader(numbers(1).map(stuck_step), workers=RayWorkers(1), timeout=timeout))
            if "in stuck_step" in str(error.value):
                break
        wait_for_the_end_of([int(pid.read_text())])
        return str(error.value)

    assert "in stuck_step" in on_ray(job)


def test_a_lost_actor_changes_nothing_and_none_is_left_after_close(on_ray):
    pipe = numbers(40).shuffle(buffer_size=4).map(with_pid)

    def job():
        with hr.Loader(pipe, workers=RayWorkers(2), seed=1) as loader:
            items = iter(loader)
            seen = list(islice(items, 7))
            os.kill(seen[0][1], signal.SIGKILL)
            seen += items
            os.kill(seen[1][1], signal.SIGKILL)  # between epochs
            seen += loader
        pids = {pid for _, pid in seen}
        wait_for_the_end_of(pids)
        return [n for n, _ in seen], len(pids)

    local = hr.Loader(pipe, seed=1, lanes=2)
    assert on_ray(job) == ([n for n, _ in [*local, *local]], 4)


def test_without_restarts_a_lost_actor_is_an_error_and_a_forgotten_loader_ends_its_actors(on_ray):
    def job():
        loader, seen = hr.Loader(numbers(20).map(with_pid), workers=RayWorkers(1), restarts=0), []
        items = iter(loader)
        seen.append(next(items))
        os.kill(seen[0][1], signal.SIGKILL)
        with pytest.raises(hr.HeadraceError, match="Ray worker 0 was lost"):
            seen.extend(items)
        loader.load_state_dict(loader.state_dict())
        seen += loader
        del loader, items
        gc.collect()  # the error's traceback still refers to it
        wait_for_the_end_of({pid for _, pid in seen})
        return [n for n, _ in seen]

    assert on_ray(job) == list(range(20))


def test_options_that_would_break_the_order_are_refused(on_ray):
    def job():
        for options in ({"max_restarts": 1}, {"max_concurrency": 2}):
            with pytest.raises(ValueError, match=f"cannot take {next(iter(options))}"):
                RayWorkers(1, **options)
        with pytest.raises(ValueError, match="at least 1 actor"):
            RayWorkers(0)

    on_ray(job)
