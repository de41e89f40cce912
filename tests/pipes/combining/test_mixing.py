"""``hr.mix``: its draws, its endings, and weights that change at a resume."""

import json
import pickle
import random
from collections import Counter
from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.dataloader2 import Passing
from support.pipes import NO_LENGTH, resumed, slots_in

import headrace as hr
from headrace._core.cursor import Cursor, Run
from headrace._core.graph import Graph
from headrace.datapipes.iter import IterableWrapper, IterDataPipe
from headrace.datapipes.map import SequenceWrapper


def numbers(source, count):
    """The thousands of a number tell its source."""
    return IterableWrapper(range(1000 * source, 1000 * source + count))


def mixed(weights, counts=(30, 20, 9), **options):
    return hr.mix({numbers(n, counts[n]): weight for n, weight in enumerate(weights)}, **options)


def of(source, items):
    return [item % 1000 for item in items if item // 1000 == source]


def resuming(pipe, state, **options):
    loader = hr.Loader(pipe, **options)
    loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


def stopped(pipe, count, **options):
    with hr.Loader(pipe, seed=1, **options) as loader:
        return list(islice(loader, count)), loader.state_dict()


def test_every_item_comes_once_and_each_source_keeps_its_order():
    pipe = mixed([1, 5, 2])
    items = resumed(pipe, every=4)
    assert [of(n, items) for n in range(3)] == [list(range(count)) for count in (30, 20, 9)]
    assert len(pipe) == len(items) == 59


def test_the_shares_follow_the_weights():
    loader = hr.Loader(mixed([6, 3, 1], until="forever"), seed=0)
    counts = Counter(item // 1000 for item in islice(loader, 20_000))
    assert [counts[n] / 20_000 for n in range(3)] == pytest.approx([0.6, 0.3, 0.1], abs=0.012)


def test_the_seed_and_epoch_decide_the_order():
    loader = hr.Loader(mixed([1, 1, 1]), seed=3)
    first = list(loader)
    assert list(loader) != first == list(hr.Loader(mixed([2, 2, 2]), seed=3))
    assert list(hr.Loader(mixed([1, 1, 1]), seed=4)) != first


def test_a_plain_pass_is_seeded_like_a_shuffle():
    pipe = mixed([1, 1, 1])
    assert list(pipe.set_seed(5)) == list(pipe.set_seed(5)) != list(pipe)
    random.seed(0)
    assert list(pipe) != list(pipe)


def test_first_ends_when_a_source_runs_out():
    pipe = mixed([1, 1, 1], until="first")
    items = resumed(pipe, every=3)
    assert of(2, items) == list(range(9))
    assert len(of(0, items)) < 30
    with pytest.raises(TypeError, match=NO_LENGTH):
        len(pipe)


def test_forever_shuffles_each_pass_of_a_source_anew():
    pipe = hr.mix({numbers(0, 8).shuffle(): 3, numbers(1, 3): 1}, until="forever")
    items = of(0, resumed(pipe.header(50), every=5))
    assert sorted(items[:8]) == sorted(items[8:16]) == list(range(8))
    assert items[:8] != items[8:16]


def test_an_empty_source_of_an_endless_mix_is_an_error_unless_its_weight_is_zero():
    with pytest.raises(ValueError, match="Source 1 of a mix gave no items.*the weight 0"):
        list(islice(mixed([1, 99], (2, 0), until="forever"), 5))
    assert list(islice(mixed([1, 0], (2, 0), until="forever"), 5)) == [0, 1, 0, 1, 0]


def test_a_run_of_the_first_order_only_ends_its_epoch_without_an_empty_source():
    def start(**options):
        pipe = mixed([1, 99], (2, 0), until="forever")
        return list(islice(Cursor(pipe, Run(Graph(pipe), 0, order=1, **options)).start(), 3))

    with pytest.warns(UserWarning, match="ends without it"):
        assert start(resumed=True) == [0, 1, 0]
    with pytest.raises(ValueError, match="gave no items"):
        start()


@pytest.mark.parametrize("until", ["first", "forever"])
def test_a_lane_with_no_share_of_a_source_is_an_error(until):
    with pytest.raises(ValueError, match="gave no items in one lane.*fewer lanes"):
        stopped(mixed([1, 1], (40, 1), until=until), 60, lanes=2)


def test_a_source_with_weight_zero_is_not_read():
    pipe = hr.mix({numbers(0, 3): 1, IterableWrapper([0]).map(lambda zero: 1 / zero): 0})
    assert (resumed(pipe), len(pipe)) == ([0, 1, 2], 3)


def test_map_pipes_are_sources_and_each_lane_loads_only_its_own():
    loaded = []
    pipe = hr.mix({SequenceWrapper(range(6)).map(lambda n: loaded.append(n) or n): 1, numbers(1, 2): 1})
    assert sorted(hr.Loader(pipe, lanes=3)) == [*range(6), 1000, 1001]
    assert sorted(loaded) == list(range(6))


def test_lanes_divide_the_sources_above_a_shuffle_or_flatmap():
    calls = []
    source = numbers(0, 30).filter(lambda n: True).map(lambda n: calls.append(n) or n)
    for pipe in (hr.mix({source: 1}).shuffle(), hr.mix({source: 1}).flatmap(lambda n: [n])):
        calls.clear()
        assert sorted(hr.Loader(pipe, lanes=3)) == sorted(calls) == list(range(30))


@pytest.mark.parametrize(
    ("weights", "error", "message"),
    [
        ({}, ValueError, "above 0"),
        ({numbers(0, 1): 0}, ValueError, "above 0"),
        ({numbers(0, 1): -1}, ValueError, "not negative"),
        ({numbers(0, 1): float("nan")}, ValueError, "finite"),
        ({numbers(0, 1): float("inf")}, ValueError, "finite"),
        ({numbers(0, 1): "1"}, TypeError, "must be a number"),
        ({(1, 2): 1}, TypeError, "IterableWrapper"),
        ([numbers(0, 1)], TypeError, "dict"),
    ],
)
def test_bad_arguments_are_refused(weights, error, message):
    with pytest.raises(error, match=message) as caught:
        hr.mix(weights)
    assert isinstance(caught.value, hr.HeadraceError)


def test_an_unknown_ending_is_refused():
    with pytest.raises(ValueError, match="'all', 'first', 'forever'"):
        mixed([1], until="cycle")


def test_it_pickles_during_a_pass():
    pipe = mixed([1, 1])
    next(iter(pipe))
    assert sorted(pickle.loads(pickle.dumps(pipe))) == sorted(pipe)


def test_an_error_below_names_the_file_of_the_item(tmp_path):
    for name, text in (("a", "1\n2\n"), ("b", "3\n0\n")):
        (tmp_path / name).write_text(text)
    pipe = hr.mix({hr.files(tmp_path / name).parse_jsonl(): 1 for name in "ab"})
    with pytest.raises(ZeroDivisionError, match="b, line 2"):
        list(pipe.map(lambda n: 1 / n))


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"lanes": 3}])
def test_new_weights_hold_from_the_next_item(options):
    before, state = stopped(mixed([1, 1], (900, 900)), 101, **options)
    with resuming(mixed([0, 1], (900, 900)), state, **options) as loader:
        after = list(loader)
        assert of(0, after) == []
        assert sorted(of(1, before + after)) == list(range(900))
        assert len(list(loader)) == 900


def test_an_endless_mix_goes_on_in_each_sources_pass_with_new_weights():
    def build(weights):
        sources = numbers(0, 7).shuffle(), numbers(1, 5).shuffle()
        return hr.mix(dict(zip(sources, weights, strict=True)), until="forever").prefetch(3)

    before, state = stopped(build([3, 1]), 40)
    items = [*before, *islice(resuming(build([1, 3]), state), 100)]
    unbroken, _ = stopped(build([1, 1]), 300)
    for source in range(2):
        assert of(source, items) == of(source, unbroken)[: len(of(source, items))]


def test_a_paused_source_goes_on_where_it_was():
    first, state = stopped(mixed([1, 1]), 11)
    loader = resuming(mixed([0, 1]), state)
    second = list(islice(loader, 5))
    third = list(resuming(mixed([1, 1]), loader.state_dict()))
    assert of(0, first + second + third) == list(range(30))


def test_a_mix_that_had_ended_stays_so_for_the_shuffle_that_drains_it():
    before, state = stopped(mixed([1, 0]).shuffle(buffer_size=8), 26)
    assert sorted([*before, *resuming(mixed([1, 1]).shuffle(buffer_size=8), state)]) == list(range(30))


def test_a_change_survives_a_worker_that_fails_soon_after_it():
    def build(weights, bad=None):
        return mixed(weights, (300, 300)).shuffle(buffer_size=5).map(lambda n: 1 / 0 if n == bad else n)

    items, state = stopped(build([1, 0]), 20)
    with resuming(build([1, 9], bad=1040), state, workers=1, start_method="thread") as loader:
        with pytest.raises(ZeroDivisionError):
            for item in loader:
                items.append(item)
    assert sorted([*items, *resuming(build([5, 1]), loader.state_dict())]) == sorted(build([1, 1]))


def test_a_change_is_refused_where_a_cache_repeats_the_mix():
    before, state = stopped(mixed([1, 1]).in_memory_cache(), 9, lanes=2)
    loader = resuming(mixed([1, 2]).in_memory_cache(), state)
    with pytest.raises(hr.CheckpointError, match="in_memory_cache"):
        list(loader)
    assert len({*before, *resuming(mixed([1, 1]).in_memory_cache(), loader.state_dict())}) == 50


@pytest.mark.parametrize("seed", range(20))
def test_copies_that_make_the_same_draws_agree_on_where_the_weights_change(seed):
    def build(weights):
        pipe = mixed(weights, (400, 400))
        pipe = pipe.sharding_filter() if is_divided_below else pipe
        return pipe.shuffle(buffer_size=4).prefetch(3) if seed % 3 == 0 else pipe

    rng, items, states = random.Random(seed), [], None
    is_divided_below, lanes = rng.choice([(True, 2), (True, 3), (False, 1), (False, 2)])
    for weights, count in (
        ([1, 0], rng.randint(1, 9)),
        ([1, 3], rng.randint(0, 9)),
        ([0, 1], 30),
        ([1, 1], None),
    ):
        size = rng.choice([n for n in (1, 2, 3) if not states or n != len(states)])
        options = {"lanes": lanes, "workers": rng.randint(0, 1), "start_method": "thread", "uneven": "keep"}
        loaders = [
            hr.Loader(build(weights), seed=0, rank=rank, world_size=size, **options) for rank in range(size)
        ]
        for loader in loaders:
            with loader:
                if states:
                    loader.load_state_dict(json.loads(json.dumps(states)))
                items += (taken := list(islice(loader, count)))
        states = [loader.state_dict() for loader in loaders]
        assert count != 30 or of(1, taken), "the new weights take hold"
    assert sorted(items) == sorted(mixed([1, 1], (400, 400)))


def test_a_change_is_refused_where_a_copy_of_the_mix_is_not_in_the_checkpoint():
    options = {"rank": 1, "world_size": 2, "uneven": "keep"}
    _, state = stopped(mixed([1, 1]).sharding_filter(), 9, **options)
    with pytest.raises(hr.CheckpointError, match="divided among lanes below the mix"):
        list(resuming(mixed([1, 2]).sharding_filter(), state, seed=0, **options))


def test_a_change_is_refused_in_a_mix_made_during_the_run():
    def build(weights):
        return IterableWrapper([0]).flatmap(lambda _: mixed(weights))

    _, state = stopped(build([1, 1]), 9)
    with pytest.raises(hr.CheckpointError, match="built before the run"):
        list(resuming(build([1, 2]), state))


def tokens(rows):
    return rows.flatmap(lambda row: [int(token) for token in row if token >= 0])


BELOW = {
    "shuffle": lambda pipe: pipe.shuffle(buffer_size=4),
    "prefetch": lambda pipe: pipe.prefetch(5),
    "batch": lambda pipe: pipe.batch(3).unbatch(),
    "concat": lambda pipe: tokens(pipe.map(lambda n: [n]).pack_tokens(4, pad=-1)),
    "best fit": lambda pipe: tokens(
        pipe.map(lambda n: [n]).pack_tokens(3, pad=-1, method="best_fit", buffer_size=7)
    ),
    "demux": lambda pipe: IterDataPipe.mux_longest(*pipe.demux(2, lambda n: n % 3 % 2)),
    "own": Passing,
    "twice": lambda pipe: pipe.cycle(2),
    # What lies above a source that is seldom drawn replays long after the first new item.
    "seldom": lambda pipe: hr.mix({pipe.map(int): 1, numbers(3, 25).sharding_filter(): 4}),
}
STAGE = st.fixed_dictionaries(
    {
        "weights": st.sampled_from([(1, 1, 1), (9, 1, 1), (1, 2, 30), (1, 9, 1)]),
        "workers": st.integers(0, 2),
        "ranks": st.integers(1, 2),
        "count": st.sampled_from([0, 0, 1, 1, 2, 3, 7, 15]),
    }
)


@settings(max_examples=2 * settings().max_examples)
@given(
    steps=st.lists(st.sampled_from(sorted(BELOW)), max_size=3),
    stages=st.lists(STAGE, min_size=2, max_size=5),
    lanes=st.sampled_from([1, 2, 4]),
    seed=st.integers(0, 99),
)
def test_nothing_is_lost_or_repeated_however_the_weights_change(steps, stages, lanes, seed):
    def build(weights):
        sources = (numbers(n, count).sharding_filter() for n, count in enumerate((50, 30, 12)))
        pipe = hr.mix({s.shuffle(buffer_size=2): w for s, w in zip(sources, weights, strict=True)})
        for step in steps:
            pipe = BELOW[step](pipe)
        return pipe

    expected = Counter(build((1, 1, 1)))
    items, states = Counter(), None
    for stage in stages:
        # Ranks must not come to share a lane, as they would if those that are left did not go round.
        ranks = 1 if (lanes_left(states) if states else lanes) % 2 else stage["ranks"]
        options = {"lanes": lanes, "workers": stage["workers"], "start_method": "thread", "uneven": "keep"}
        loaders = [
            hr.Loader(build(stage["weights"]), seed=seed, rank=rank, world_size=ranks, **options)
            for rank in range(ranks)
        ]
        for loader in loaders:
            with loader:
                if states:
                    loader.load_state_dict(json.loads(json.dumps(states)))
                if loader.epoch == 0:
                    items.update(islice(loader, None if stage is stages[-1] else stage["count"]))
        states = [loader.state_dict() for loader in loaders]
    assert items == expected


def lanes_left(states):
    per_rank = states[0]["lanes"] // len(states)
    return sum(per_rank if s["marks"] is None else len(slots_in(s)) for s in states if s["epoch"] == 0)
