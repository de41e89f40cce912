"""Loaders on real gloo ranks. Each ``job`` runs on every rank, and the test compares what they return."""

import json
import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections import Counter
from contextlib import suppress
from itertools import chain, islice, product

import cloudpickle
import pytest
from support.pipes import queues_in

import headrace as hr
from headrace.datapipes.iter import IterableWrapper

torch = pytest.importorskip("torch")
distributed = torch.distributed
pytestmark = [pytest.mark.torch, pytest.mark.skipif(sys.platform != "linux", reason="forks, and reads /proc")]
cloudpickle.register_pickle_by_value(sys.modules[__name__])

POLICIES = ["drop", "pad", "share", "keep"]
SHAPES = [(9, 3), (0, 5), (2, 11, 5), (7, 0, 1), (0, 0, 8), (0, 0)]


def numbers(length=24):
    return IterableWrapper(range(length))


def shares(sizes):
    return [list(range(rank, size * len(sizes), len(sizes))) for rank, size in enumerate(sizes)]


def lopsided(sizes):
    """A filter leaves each rank its part of ``shares(sizes)``, if the ranks divide the lanes."""
    return numbers(36).sharding_filter().filter(set(flat(shares(sizes))).__contains__)


def flat(lists):
    return list(chain.from_iterable(lists))


def quietly(items):
    with warnings.catch_warnings(action="ignore"):
        return list(items)


def resumed(state, pipe, **options):
    loader = hr.Loader(pipe, **options)
    loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


def steps_and_states(loader):
    """Return an epoch's items, and the checkpoints from before the first to after the last."""
    items, states = iter(loader), [loader.state_dict()]
    return quietly(states.append(loader.state_dict()) or item for item in items), states


def message_of(action):
    with pytest.raises(hr.HeadraceError) as caught:
        action()
    return str(caught.value)


def wait_for_ranks(folder, rank, count):
    """A barrier that needs no group: a rank's exit must not be what frees the others."""
    folder.mkdir(exist_ok=True)
    (folder / str(rank)).touch()
    while len(os.listdir(folder)) < count:
        time.sleep(0.01)


@pytest.mark.parametrize(("world_size", "workers"), [(3, 0), (2, 2)])
def test_every_item_comes_once_wherever_the_shuffle_is_and_however_it_is_seeded(launch, world_size, workers):
    def job(rank):
        torch.manual_seed(rank)
        pipes = [
            numbers().shuffle().sharding_filter(),
            numbers().sharding_filter().shuffle(),
            numbers().shuffle(),
        ]
        runs = []
        for pipe, seed, uneven in product(pipes, [None, 5 + rank], ["drop", "keep"]):
            with hr.Loader(pipe, workers=workers, seed=seed, uneven=uneven) as loader:
                runs.append((loader.state_dict()["seed"], list(loader), list(loader)))
        return runs

    for run in zip(*launch(world_size, job), strict=True):
        seeds, first, second = zip(*run, strict=True)
        assert len(set(seeds)) == 1
        assert sorted(flat(first)) == sorted(flat(second)) == list(range(24))
        assert first != second


def test_ranks_are_found_or_given_and_take_the_first_ranks_lanes(launch):
    def job(rank):
        found = hr.Loader(numbers(6), workers=rank, start_method="thread")
        given = hr.Loader(numbers(6), rank=rank, world_size=2)
        alone = [] if rank else list(hr.Loader(numbers(3), world_size=1))
        other = [] if rank else list(hr.Loader(numbers(6), rank=0, world_size=2, seed=0, uneven="keep"))
        return list(found), list(given), alone, other

    assert launch(2, job) == [([0, 2, 4], [0, 2, 4], [0, 1, 2], [0, 2, 4]), ([1, 3, 5], [1, 3, 5], [], [])]


def test_without_a_process_group_several_ranks_need_a_seed_and_keep(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "3")
    for options in ({}, {"seed": 0}, {"uneven": "keep"}, {"seed": 0, "uneven": "share"}):
        assert "pass seed= and uneven='keep'" in message_of(
            lambda options=options: iter(hr.Loader(numbers(), **options))
        )
    assert list(hr.Loader(numbers(7), seed=0, uneven="keep")) == [1, 4]
    assert list(hr.Loader(numbers(3), world_size=1)) == [0, 1, 2]
    assert "also pass rank" in message_of(lambda: hr.Loader(numbers(), world_size=2))
    assert "not 3" in message_of(lambda: hr.Loader(numbers(), rank=3))


@pytest.mark.parametrize("sizes", SHAPES, ids=str)
def test_each_policy_loses_and_repeats_just_what_it_says(launch, sizes):
    def job(rank):
        outcomes = {}
        for uneven, workers in product(POLICIES, [0, 1]):
            with hr.Loader(lopsided(sizes), uneven=uneven, workers=workers) as loader:
                for _ in range(2):
                    with warnings.catch_warnings(record=True, action="always") as caught:
                        outcome = list(loader), loader.dropped, [str(each.message) for each in caught]
                    assert outcomes.setdefault(uneven, outcome) == outcome
        return outcomes

    own, results = shares(sizes), launch(len(sizes), job)
    for rank, outcomes in enumerate(results):
        assert outcomes["keep"] == (own[rank], 0, [])
        assert outcomes["pad"] == (((own[rank] or sorted(flat(own))) * 11)[: max(sizes)], 0, [])
        items, dropped, said = outcomes["drop"]
        assert (items, dropped) == (own[rank][: min(sizes)], sizes[rank] - min(sizes))
        expected = [f"Rank {rank} dropped {dropped} of its items"] if dropped else []
        assert [text.partition(",")[0] for text in said] == expected
    shared, dropped, _ = zip(*(outcomes["share"] for outcomes in results), strict=True)
    assert {len(items) for items in shared} == {sum(sizes) // len(sizes)}
    assert Counter(flat(shared)) <= Counter(flat(own))
    assert sum(dropped) == sum(sizes) % len(sizes)


@pytest.mark.parametrize("world_size", [2, 3])
def test_len_is_the_number_of_steps(launch, world_size):
    def job(rank):
        for uneven, length, lanes in product(POLICIES, [1, 13], [1, 4]):
            loader = hr.Loader(numbers(length).batch(2), uneven=uneven, lanes=lanes)
            assert len(loader) == len(quietly(loader)), (uneven, length, lanes)

    launch(world_size, job)


def test_share_hands_over_tensors_arrays_and_lambdas_intact(launch):
    def job(rank):
        def make(n):
            return torch.full((50_000,), n), torch.arange(n, n + 3).numpy(), lambda: n

        seen = []
        for tensor, array, function in hr.Loader(lopsided((4, 0)).map(make), uneven="share"):
            tensor += 1
            array += 1
            seen.append((tensor.unique().tolist(), array.tolist(), function()))
        return seen

    assert sorted(flat(launch(2, job))) == [([n + 1], [n + 1, n + 2, n + 3], n) for n in (0, 2, 4, 6)]


@pytest.mark.parametrize("uneven", POLICIES)
@pytest.mark.parametrize(
    ("sizes", "lanes", "workers"), [((9, 3), 4, 2), ((7, 0, 2), 3, 0), ((2, 9, 5), 4, 0)], ids=str
)
def test_a_checkpoint_at_any_step_resumes_to_the_same_batches(launch, uneven, sizes, lanes, workers):
    def job(rank):
        pipe = lopsided(sizes).shuffle(buffer_size=3)
        with hr.Loader(pipe, uneven=uneven, lanes=lanes, workers=workers) as loader:
            items, states = steps_and_states(loader)
            after_the_end, next_epoch = loader.state_dict(), quietly(loader)
        with hr.Loader(pipe, uneven=uneven, workers=1 - bool(workers)) as again:
            for step, state in enumerate(states):
                again.load_state_dict(json.loads(json.dumps(state)))
                assert (quietly(again), quietly(again)) == (items[step:], next_epoch)
            again.load_state_dict(after_the_end)
            assert quietly(again) == next_epoch

    launch(len(sizes), job)


@pytest.mark.parametrize("uneven", POLICIES)
@pytest.mark.parametrize(
    ("sizes", "lanes", "world_size"), [((9, 3), 2, 3), ((7, 0, 2), 3, 2), ((2, 9, 5), 6, 2)], ids=str
)
def test_another_world_size_loses_and_repeats_nothing_but_padding(launch, uneven, sizes, lanes, world_size):
    pipe, everything = lopsided(sizes).shuffle(buffer_size=3), sorted(flat(shares(sizes)))
    old = launch(len(sizes), lambda rank: steps_and_states(hr.Loader(pipe, uneven=uneven, lanes=lanes)))
    steps = range(max(len(states) for _, states in old))
    checkpoints = [[states[min(step, len(states) - 1)] for _, states in old] for step in steps]

    def job(rank):
        loaders = (resumed(states, pipe, uneven=uneven) for states in checkpoints)
        return [(*steps_and_states(loader), loader.dropped) for loader in loaders]

    for step, new in enumerate(zip(*launch(world_size, job), strict=True)):
        before = flat(items[:step] for items, _ in old)
        left = sorted(set(everything) - set(before))
        assert sorted(resumed(checkpoints[step], pipe)) == left  # on one rank
        after, states, dropped = zip(*new, strict=True)
        assert uneven == "keep" or len(set(map(len, after))) == 1
        if uneven == "pad":
            assert set(flat(after)) >= set(left)
            assert len(flat(after)) == len(left) + sum(
                queue.repeating for state in states[0][1:] for queue in queues_in(state).values()
            )
        else:
            assert Counter(flat(after)) <= Counter(left)
            assert len(flat(after)) + sum(dropped) == len(left)
            assert uneven == "drop" or sum(dropped) < world_size
        if all(after):  # and once more, from checkpoints of the new ranks
            rest = resumed([each[1] for each in states], pipe)
            assert sorted(rest) == sorted(set(left) - {items[0] for items in after})


@pytest.mark.parametrize("uneven", POLICIES)
def test_one_rank_alone_can_ask_for_its_checkpoint_and_length(launch, tmp_path, uneven):
    def job(rank):
        loader = hr.Loader(numbers(), uneven=uneven, workers=1)
        items = iter(loader)
        first = next(items)
        if rank == 0:
            assert loader.state_dict()["marks"] and len(loader) == 12
        wait_for_ranks(tmp_path, rank, 2)
        return [first, *items]

    assert launch(2, job) == shares((12, 12))


@pytest.mark.parametrize(
    ("uneven", "sizes", "workers"),
    [("drop", (6, 6, 6), 0), ("pad", (6, 6, 1), 1), ("share", (6, 6, 0), 1)],
    ids=str,
)
def test_an_error_on_one_rank_is_raised_on_all_and_they_can_go_on(launch, tmp_path, uneven, sizes, workers):
    broken = tmp_path / "broken"
    broken.touch()

    def fragile(n):
        return 1 // 0 if n == 10 and broken.exists() else n

    def job(rank):
        loader, seen = hr.Loader(lopsided(sizes).map(fragile), uneven=uneven, workers=workers), []
        with pytest.raises((ZeroDivisionError, hr.HeadraceError)) as caught:
            seen.extend(loader)
        distributed.barrier()
        broken.unlink(missing_ok=True)
        loader.load_state_dict(loader.state_dict())
        assert seen + list(loader) == list(loader)
        return str(caught.value), len(seen)

    messages, steps = zip(*launch(3, job), strict=True)
    assert "by zero" in messages[1]
    assert all("raised an error on rank 1" in messages[rank] for rank in (0, 2))
    assert len(set(steps)) == 1


def test_an_error_in_the_very_first_padding_leaves_checkpoints_that_resume(launch):
    def job(rank):
        loader = hr.Loader(lopsided((2, 0)).map(lambda n: n // (1 - rank)), uneven="pad")
        with pytest.raises(ZeroDivisionError if rank else hr.HeadraceError):
            list(loader)
        return list(resumed(loader.state_dict(), lopsided((2, 0)).map(lambda n: n), uneven="pad"))

    assert launch(2, job) == [[0, 2], [0, 2]]


def test_an_error_while_an_epoch_begins_is_raised_on_all(launch, tmp_path):
    (tmp_path / "0.txt").write_text("a\nb\n")

    def job(rank):
        loader = hr.Loader(hr.files(tmp_path / f"{rank}.txt").readlines())
        message = message_of(lambda: iter(loader))
        wait_for_ranks(tmp_path / "told", rank, 2)
        return message

    first, second = launch(2, job)
    assert "raised an error on rank 1" in first and "1.txt" in second


def test_an_item_that_cannot_be_handed_over_fails_that_step_on_all_ranks(launch):
    def job(rank):
        loader = hr.Loader(lopsided((5, 5, 1)).map(lambda n: (n, threading.Lock())), uneven="share")
        message = message_of(lambda: list(loader))
        return message, loader.state_dict()

    messages, states = zip(*launch(3, job), strict=True)
    assert "uneven='share' cannot hand it to another rank" in messages[0]
    assert all("raised an error on rank 0" in message for message in messages[1:])
    rest = resumed(states, lopsided((5, 5, 1)).map(lambda n: n))
    assert sorted(rest) == [3, 4, 6, 7, 9, 10, 12, 13]


def test_an_error_among_the_dropped_items_only_ends_the_count(launch):
    def job(rank):
        loader = hr.Loader(lopsided((9, 2)).map(lambda n: 1 // 0 if n == 10 else n), uneven="drop")
        with warnings.catch_warnings(record=True, action="always") as caught:
            return list(loader), list(loader), {str(each.message)[:25] for each in caught}

    assert launch(2, job) == [([0, 2], [0, 2], {"Rank 0 dropped at least 3"}), ([1, 3], [1, 3], set())]


@pytest.mark.parametrize(
    ("uneven", "world_size", "workers"), [("drop", 2, 1), ("pad", 3, 1), ("share", 5, 1)]
)
def test_a_killed_rank_ends_the_others_with_an_error(launch, tmp_path, uneven, world_size, workers):
    def job(rank):
        with hr.Loader(numbers(), uneven=uneven, workers=workers) as loader:
            items = iter(loader)
            next(items)
            wait_for_ranks(tmp_path / "begun", rank, world_size)
            if rank == 1:
                os.kill(os.getpid(), signal.SIGKILL)
            messages = message_of(lambda: next(items)), message_of(lambda: iter(loader))
        wait_for_ranks(tmp_path / "told", rank, world_size - 1)
        return messages

    survivors = [messages for messages in launch(world_size, job, killed=[1]) if messages]
    assert len(survivors) == world_size - 1
    assert all("Another rank has died" in message for message in flat(survivors))


def test_ranks_that_disagree_are_refused(launch):
    def job(rank):
        def refusal(state=None, pipe=None, **options):
            loader = hr.Loader(numbers() if pipe is None else pipe, **{"seed": 0, **options})
            if state is not None:
                loader.load_state_dict(state)
            return message_of(lambda: iter(loader)).partition(", so")[0]

        loader = hr.Loader(numbers(), seed=0)
        _, states = steps_and_states(loader)
        other_seed, other_lanes = (hr.Loader(numbers(), seed=seed, lanes=4 - seed * 2) for seed in (1, 0))
        return [
            refusal(states[3] if rank else None),
            refusal(loader.state_dict() if rank else None),
            refusal(other_seed.state_dict() if rank else None),
            refusal(other_lanes.state_dict() if rank else None),
            refusal(pipe=IterableWrapper(list("abcdef")[rank::2])),
            refusal(uneven=POLICIES[rank]),
        ]

    names = ["checkpoint", "epoch", "seed", "lanes", "pipeline", "policy for uneven ranks"]
    assert launch(2, job) == [[f"Ranks 0 and 1 disagree on the {name}" for name in names]] * 2


def test_ranks_may_break_together_and_alternate_loaders_but_not_go_their_own_ways(launch):
    def job(rank):
        train, valid = hr.Loader(numbers(), seed=0), hr.Loader(numbers(4), seed=0)
        assert [(item, list(valid)) for item in islice(train, 2)] == [
            (rank + n, [rank, rank + 2]) for n in (0, 2)
        ]
        both = iter(train), iter(valid)
        return [
            message_of(lambda: next(both[rank])),
            message_of(lambda: [list(islice(train, 3 + rank)) for _ in range(2)]),
            message_of(lambda: hr.Loader(numbers()) if rank else iter(valid)),
        ]

    assert all("Ranks 0 and 1 are out of step" in message for message in flat(launch(2, job)))


def test_loaders_leak_nothing_and_end_with_the_process_group(launch, tmp_path):
    def usage():
        return len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))

    def gloo_threads():
        names = []
        for thread in os.listdir("/proc/self/task"):
            with suppress(OSError), open(f"/proc/self/task/{thread}/comm") as name:
                names.append(name.read())
        return sum("gloo" in name for name in names)

    def job(rank):
        multiprocessing.set_start_method("fork", force=True)  # a fork server would keep descriptors
        usages = []
        for turn in range(12):
            with hr.Loader(numbers(4), uneven=POLICIES[turn % 4], workers=turn % 2) as loader:
                list(loader)
            usages.append(usage())
        assert set(usages) == {usages[0]} and not multiprocessing.active_children()
        loader = hr.Loader(numbers(4))
        assert gloo_threads()
        distributed.barrier()
        distributed.destroy_process_group()
        while gloo_threads():
            time.sleep(0.01)
        assert "has been destroyed" in message_of(lambda: iter(loader))
        distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=rank, world_size=2)
        sys.left_open = items = iter(hr.Loader(numbers(), workers=1))
        first = next(items)
        distributed.barrier()
        distributed.destroy_process_group()
        return first

    assert launch(2, job, exit_fully=True) == [0, 1]


def test_checkpoints_from_different_steps_are_refused(launch):
    def job(rank):
        loader = hr.Loader(numbers(), seed=0)
        items = iter(loader)
        states = [loader.state_dict() for _ in islice(items, 3)]
        loader.load_state_dict(states[rank])
        return message_of(lambda: iter(loader)), states[rank]

    messages, states = zip(*launch(2, job), strict=True)
    assert all("disagree on the checkpoint" in message for message in messages)
    with pytest.raises(hr.CheckpointError, match="different runs or steps"):
        hr.Loader(numbers(), world_size=1).load_state_dict(list(states))


@pytest.mark.parametrize("uneven", POLICIES)
def test_ranks_share_an_index_by_position_and_one_checkpoint_resumes_more_of_them(launch, uneven, tmp_path):
    (tmp_path / "a.jsonl").write_text("".join(f"{number}\n" for number in range(25)))
    pipe = hr.files(tmp_path / "a.jsonl").parse_jsonl().indexed().shuffle().batch(2)
    order = flat(hr.Loader(pipe, seed=3))

    def first(rank):
        with hr.Loader(pipe, seed=3, workers=2 * rank, uneven=uneven) as loader:
            return *steps_and_states(loader), len(loader)

    (zero, states, length), (one, others, other_length) = launch(2, first)
    last = {"keep": [[order[24]], None], "pad": [[order[24]], order[1:4:2]]}.get(uneven, [None, None])
    assert [flat(zero[:6]), flat(one[:6])] == [order[0:24:2], order[1:24:2]]
    assert [(batches[6:] or [None])[0] for batches in (zero, one)] == last
    assert [length, other_length] == [len(zero), len(one)]
    assert states[3]["position"] == others[3]["position"] == 12

    def second(rank):
        return quietly(resumed(others[3], pipe, uneven=uneven))

    assert [flat(batches[:2]) for batches in launch(3, second)] == [order[12 + r : 24 : 3] for r in range(3)]
