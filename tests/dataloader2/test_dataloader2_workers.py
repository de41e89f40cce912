"""MultiProcessingReadingService: workers, dispatching, steps in the main process, and clean-up."""

import json
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from itertools import islice
from pathlib import Path

import pytest
from support import ROOT
from support.dataloader2 import (
    InMain,
    Passing,
    Pausable,
    dispatched,
    in_workers,
    note,
    notes,
    numbers,
    read,
    wait_until,
    with_pid,
)
from support.holdings import holdings

from headrace._loader.workers.host import stack_of
from headrace.dataloader2 import DataLoader2, MultiProcessingReadingService
from headrace.dataloader2.random import SeedGenerator
from headrace.datapipes.iter import SHARDING_PRIORITIES, IterDataPipe

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these fork, and look in /proc")


def sharded(pipe):
    return pipe.sharding_filter()


each_split = pytest.mark.parametrize("split", [sharded, dispatched])


@pytest.fixture
def new_children():
    before = set(multiprocessing.active_children())
    return lambda: set(multiprocessing.active_children()) - before


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_lambdas_run_in_persistent_daemon_workers_under_each_start_method(method):
    pipe = dispatched(numbers(6).map(lambda n: -n)).zip(numbers(6).shuffle().sharding_filter())
    with in_workers(
        pipe.map(lambda pair: (*pair, os.getpid(), multiprocessing.current_process().daemon)),
        multiprocessing_context=method,
        worker_init_fn=lambda pipe, info: pipe.map(lambda row: (*row, info.worker_id)),
    ) as loader:
        first, second = (list(zip(*loader, strict=True)) for _ in range(2))
    dealt, shuffled, pids, daemons, workers = first
    assert dealt == (0, -1, -2, -3, -4, -5) and sorted(shuffled) == list(range(6))
    assert pids == second[2] == pids[:2] * 3 and len({*pids, os.getpid()}) == 3
    assert all(daemons) and workers == (0, 1) * 3


@pytest.mark.parametrize("prefetch", [(0, 0), (1, 0), (0, 7), (500, 500)])
def test_output_is_in_strict_rotation_and_skips_finished_workers(prefetch):
    pipe = numbers(60).sharding_filter().filter(lambda n: n % 3 > 0 or n < 6)
    loader = in_workers(pipe, 3, worker_prefetch_cnt=prefetch[0], main_prefetch_cnt=prefetch[1])
    assert read(loader) == [n for n in range(60) if n % 3 or n < 6]


@each_split
@pytest.mark.parametrize("length", [0, 1])
def test_there_may_be_fewer_items_than_workers(split, length):
    assert read(in_workers(split(numbers(length)), 3)) == list(range(length))


@pytest.mark.parametrize("pipe", [numbers(2), numbers(2).sharding_filter(SHARDING_PRIORITIES.DISTRIBUTED)])
def test_without_a_sharding_point_each_item_comes_once(pipe):
    with in_workers(pipe) as loader:
        assert list(loader) == list(loader) == [0, 1]


def test_workers_that_add_a_sharding_point_agree_on_the_shuffle_and_resume():
    with in_workers(numbers(40).shuffle().map(with_pid).shuffle(buffer_size=3)) as loader:
        first, items = list(loader), iter(loader)
        head, state, rest = [next(items) for _ in range(5)], loader.state_dict(), list(items)
    resumed = read(DataLoader2.from_state(state, MultiProcessingReadingService(2)))
    assert [number for number, _ in resumed] == [number for number, _ in rest]
    assert sorted(dict(first)) == sorted(number for number, _ in head + rest) == list(range(40))
    assert dict(first) != dict(head + rest)


def test_workers_that_add_a_sharding_point_agree_on_a_random_filter_above_it():
    pairs = read(in_workers(numbers(200).filter(lambda _: random.random() < 0.5).enumerate()))
    kept = [number for _, number in pairs]
    assert kept == sorted(set(kept)) and len(kept) > 50


class Lines(IterDataPipe):
    def __init__(self, path, change=str.strip):
        self.paths, self.change = [path], change

    def __iter__(self):
        for path in self.paths:
            yield from self.lines(path)

    def lines(self, path):
        with open(path) as file:
            return [self.change(line) for line in file]


class Drawing(Lines):
    def lines(self, path):
        return [random.random()]


@pytest.mark.parametrize("pipe", [Passing(numbers(2).shuffle()), Lines(__file__).batch(2)])
def test_a_loop_of_the_users_that_is_seen_to_divide_nothing_is_refused(pipe):
    with pytest.raises(RuntimeError, match="each of the 2 workers would yield every item"):
        read(in_workers(pipe))


@pytest.mark.parametrize("pipe", [Drawing(""), Lines(__file__, lambda _: os.getpid()).header(1)])
def test_a_loop_of_the_users_that_may_differ_by_worker_is_left_undivided_with_one_warning(pipe):
    with pytest.warns(UserWarning, match="no sharding_filter") as caught, in_workers(pipe) as loader:
        assert len(set(loader)) == len(set(loader)) == 2
    assert [each.category for each in caught].count(UserWarning) == 1


def test_sharding_twice_is_refused():
    with pytest.raises(RuntimeError, match="Sharding twice"):
        read(in_workers(numbers().sharding_filter().sharding_filter()))


def test_a_users_pipe_can_shard_itself():
    class Own(IterDataPipe):
        def apply_sharding(self, count, number):
            self.items = range(number, 5, count)

        def __iter__(self):
            return iter(self.items)

    assert read(in_workers(Own())) == [0, 1, 2, 3, 4]


def test_init_comes_once_after_sharding_and_reset_each_epoch_after_seeding():
    def init(pipe, info):
        seen = (info.num_workers, info.worker_id, pipe.groups)
        return pipe.map(lambda _: seen)

    def reset(pipe, info, seeds):
        drawn = (seeds.generate_shared_seed(), seeds.generate_seed(), random.random())
        return pipe.map(lambda seen: (seen, drawn))

    with in_workers(numbers(2).sharding_filter(), worker_init_fn=init, worker_reset_fn=reset) as loader:
        loader.seed(3)
        rows = [*loader, *loader]
        loader.seed(3)
        assert list(loader) == rows[:2]
    assert [seen for seen, _ in rows] == [(2, 0, {3: (2, 0)}), (2, 1, {3: (2, 1)})] * 2
    shared, own, global_draws = zip(*(drawn for _, drawn in rows), strict=True)
    assert SeedGenerator(3).generate_shared_seed() == shared[0] == shared[1] != shared[2] == shared[3]
    assert len(set(own)) == len(set(global_draws)) == 4


def test_numpy_is_seeded_for_each_worker_and_epoch():
    generator = pytest.importorskip("numpy.random")
    pipe = numbers(2).sharding_filter().map(lambda _: generator.random())
    with in_workers(pipe) as loader:
        loader.seed(0)
        draws = [*loader, *loader]
        generator.random()
        loader.seed(0)
        assert len(set(draws)) == 4 and list(loader) == draws[:2]


def test_workers_shuffle_alike_above_the_sharding_point_and_differently_below():
    assert sorted(read(in_workers(numbers(60).shuffle().sharding_filter(), 3))) == list(range(60))
    below = read(in_workers(numbers(60).sharding_filter().shuffle().map(lambda n: n // 2)))
    assert below[::2] != below[1::2] and sorted(below[::2]) == sorted(below[1::2])


def fail_at_five(error, number):
    if number == 5:
        raise error
    return number


@pytest.mark.parametrize(
    ("split", "where"), [(sharded, "worker process 2"), (dispatched, "dispatching process")]
)
@pytest.mark.parametrize(
    "error", [ValueError("bad"), KeyError("bad"), UnicodeDecodeError("x", b"", 0, 1, "bad")]
)
def test_an_error_keeps_its_type_and_place_and_says_where_it_was_raised(split, where, error, new_children):
    fail = partial(fail_at_five, error)
    items = iter(
        in_workers(split(numbers()).map(fail) if split is sharded else split(numbers().map(fail)), 3)
    )
    assert list(islice(items, 5)) == [0, 1, 2, 3, 4]
    expected = f"(?s)Caught {type(error).__name__} in {where}.\nOriginal Traceback.*fail_at_five.*bad"
    with pytest.raises(type(error), match=expected):
        next(items)
    assert new_children() == set()


def test_an_error_in_the_init_function_arrives():
    with pytest.raises(ZeroDivisionError, match="Caught ZeroDivisionError in worker process 0"):
        read(in_workers(numbers(), worker_init_fn=lambda pipe, info: 1 / 0))


def die_at_five(number):
    if number == 5:
        os.kill(os.getpid(), signal.SIGKILL)
    return number


@pytest.mark.parametrize(
    ("pipe", "message"),
    [
        (numbers().sharding_filter().map(die_at_five), "worker 1 .* killed by signal 9"),
        (dispatched(numbers()).map(die_at_five), "worker 1 .* killed by signal 9"),
        (dispatched(numbers().map(die_at_five)), "dispatching process has died"),
    ],
)
def test_a_death_is_an_error(pipe, message, new_children):
    with pytest.raises(RuntimeError, match=message):
        list(in_workers(pipe))
    assert new_children() == set()


def test_a_dispatcher_that_died_between_epochs_is_an_error(new_children):
    loader = in_workers(dispatched(numbers(2).map(with_pid)))
    (_, pid), _ = loader
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(RuntimeError, match="dispatching process was killed by signal 9"):
        list(loader)
    assert new_children() == set()


def test_what_is_above_a_dispatcher_runs_once_in_one_process_and_is_dealt_in_turn(tmp_path):
    log = tmp_path / "log"
    above = numbers(100).map(lambda n: note(log, n) or with_pid(n))
    pipe = dispatched(above.sharding_filter()).sharding_filter()
    with in_workers(
        pipe, 3, worker_init_fn=lambda pipe, info: pipe.map(lambda row: (*row, info[1]))
    ) as loader:
        rows = [*loader, *loader]
    assert [(n, worker) for n, _, worker in rows] == [(n, n % 3) for n in range(100)] * 2
    assert len({pid for _, pid, _ in rows} - {os.getpid()}) == 1
    assert notes(log) == [str(n) for n in range(100)] * 2


def two_dispatchers():
    return dispatched(numbers(7)).zip(dispatched(numbers(7)))


def shared_upstream():
    first, second = numbers(7).fork(2)
    return dispatched(first).zip(second.sharding_filter())


@pytest.mark.parametrize("build", [two_dispatchers, shared_upstream])
def test_the_cut_moves_down_to_where_the_branches_meet(build):
    rows = read(in_workers(build().map(with_pid)))
    assert [pair for pair, _ in rows] == [(n, n) for n in range(7)]
    assert len({pid for _, pid in rows}) == 2


def test_the_dispatched_part_is_seeded_anew_each_epoch_even_after_a_break():
    with in_workers(dispatched(Passing(numbers(90).shuffle()).prefetch(3)), 3) as loader:
        loader.seed(1)
        first, second = list(loader), list(loader)
        loader.seed(1)
        assert next(iter(loader)) == first[0]
        assert list(loader) == second != first and sorted(second) == list(range(90))


def test_workers_may_read_their_share_of_a_dispatcher_several_times():
    assert sorted(read(in_workers(dispatched(Passing(numbers(7))).cycle(3)))) == sorted([*range(7)] * 3)


def test_a_dispatcher_is_a_marker_for_multiprocessing_only():
    assert len(dispatched(numbers(3))) == 3 and read(DataLoader2(dispatched(numbers(3)))) == [0, 1, 2]
    for group in (None, SHARDING_PRIORITIES.DISTRIBUTED):
        with pytest.raises(NotImplementedError):
            numbers().sharding_round_robin_dispatch(group)


@each_split
def test_a_non_replicable_step_and_all_below_it_run_in_the_main_process(split):
    rows = read(in_workers(InMain(split(numbers(5)).map(with_pid)).sharding_filter().map(with_pid)))
    assert [n for (n, _), _ in rows] == [0, 1, 2, 3, 4]
    assert {pid for _, pid in rows} == {os.getpid()} and len(
        {pid for (_, pid), _ in rows} - {os.getpid()}
    ) == 2


def test_a_non_replicable_step_above_a_dispatcher_runs_there():
    assert read(in_workers(dispatched(InMain(numbers(5))))) == [0, 1, 2, 3, 4]


def test_each_pass_over_the_workers_in_one_epoch_has_its_own_order():
    items = read(in_workers(InMain(numbers(20).shuffle().sharding_filter()).cycle(2)))
    assert items[:20] != items[20:] and sorted(items[:20]) == sorted(items[20:]) == list(range(20))


def test_only_one_replicable_branch_is_supported():
    with pytest.raises(RuntimeError, match="only one replicable branch"):
        read(in_workers(InMain(numbers()).zip(numbers())))
    branch = numbers(500).sharding_filter()
    with pytest.raises(RuntimeError, match="iterator has been invalidated"):
        read(in_workers(InMain(branch).zip(branch)))


def test_a_prefetch_left_waiting_by_a_break_does_not_take_from_the_next_epoch(tmp_path):
    def held_up(number):
        wait_until(lambda: number != 1 or (tmp_path / "released").exists())
        return number

    def prefetches():
        return [each for each in set(threading.enumerate()) - others if each.name == "headrace-prefetch"]

    def release_once_the_next_epoch_reads():
        wait_until(lambda: len(prefetches()) == 2)
        (tmp_path / "released").touch()

    others = set(threading.enumerate())
    with in_workers(InMain(numbers().sharding_filter().map(held_up)).prefetch(2)) as loader:
        assert next(iter(loader)) == 0
        wait_until(lambda: "in select" in stack_of(prefetches()[0].ident))
        threading.Thread(target=release_once_the_next_epoch_reads, daemon=True).start()
        assert list(loader) == list(range(10))


@pytest.mark.parametrize(("split", "processes"), [(sharded, 2), (dispatched, 1)])
def test_pause_and_resume_reach_the_pipes_where_they_run(split, processes, tmp_path):
    log = tmp_path / "log"
    with in_workers(split(Pausable(numbers(), log))) as loader:
        list(islice(loader, 2))
        loader._pause()
        wait_until(lambda: len(notes(log)) >= processes)
        assert list(loader) == list(range(10))
    methods, pids = zip(*map(str.split, notes(log)), strict=True)
    assert methods == ("pause",) * processes + ("resume",) * processes
    assert len(set(pids) - {str(os.getpid())}) == processes


@each_split
@pytest.mark.parametrize("ending", ["shutdown", "paused", "dropped", "unread"])
def test_no_process_thread_or_descriptor_is_left(split, ending, patient):
    before = holdings()
    loader = in_workers(InMain(split(numbers(10_000).prefetch(2))).prefetch(2))
    list(islice(loader, 0 if ending == "unread" else 3))
    if ending == "paused":
        loader._pause()
    if ending == "dropped":
        del loader
    else:
        loader.shutdown()
    assert not holdings() - before


def test_shutdown_does_not_wait_for_a_stuck_step_even_from_a_signal_handler():
    before = holdings()
    loader = in_workers(
        numbers().sharding_filter().map(lambda n: n and time.sleep(1000)),
        worker_prefetch_cnt=0,
        main_prefetch_cnt=0,
    )
    items = iter(loader)
    next(items)
    previous = signal.signal(signal.SIGUSR1, lambda *_: loader.shutdown())

    def interrupt_the_wait(trainer):
        wait_until(lambda: "in select" in stack_of(trainer))
        signal.pthread_kill(trainer, signal.SIGUSR1)

    interrupter = threading.Thread(target=interrupt_the_wait, args=[threading.get_ident()], daemon=True)
    try:
        with pytest.raises(RuntimeError, match="was shut down"):
            interrupter.start()
            next(items)
    finally:
        interrupter.join()
        signal.signal(signal.SIGUSR1, previous)
    assert not holdings() - before


TRAINER = """
import json, multiprocessing, sys, time
from support.dataloader2 import dispatched, in_workers, numbers

pipe = dispatched(numbers().map(lambda n: n > 3 and time.sleep(1000)))
items = iter(in_workers(pipe, multiprocessing_context=sys.argv[1], worker_prefetch_cnt=0, main_prefetch_cnt=0))
next(items)
print(json.dumps([child.pid for child in multiprocessing.active_children()]), flush=True)
sys.stdin.read()
"""


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


@pytest.mark.parametrize(("method", "killed"), [("fork", True), ("spawn", True), ("fork", False)])
def test_the_processes_end_with_the_trainer(method, killed):
    command, pipe = [sys.executable, "-c", TRAINER, method], subprocess.PIPE
    with subprocess.Popen(command, cwd=ROOT / "tests", stdin=pipe, stdout=pipe, stderr=pipe) as trainer:
        pids = json.loads(trainer.stdout.readline())
        if killed:
            trainer.kill()
        assert trainer.communicate() == (b"", b"")
    assert len(pids) == 3
    wait_until(lambda: all(map(has_ended, pids)))


def test_one_service_serves_two_loaders_at_once():
    service = MultiProcessingReadingService(2)
    with DataLoader2(dispatched(numbers(5)), None, service) as first:
        items = iter(first)
        assert read(DataLoader2(dispatched(numbers(3)), None, service)) == [0, 1, 2]
        assert list(items) == [0, 1, 2, 3, 4]


def test_a_shuffle_above_a_users_own_sharding_point_is_alike_in_all_workers():
    class EveryNth(IterDataPipe):
        def __init__(self, source):
            self.source = source

        def apply_sharding(self, count, number):
            self.share = number, None, count

        def __iter__(self):
            yield from islice(self.source, *self.share)

    with DataLoader2(
        EveryNth(numbers(40).shuffle()), reading_service=MultiProcessingReadingService(2)
    ) as loader:
        assert sorted(loader) == list(range(40))
