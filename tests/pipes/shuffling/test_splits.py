"""A shuffle that decides a split gives one order, in every epoch and loader."""

import random

import pytest
from support.dataloader2 import dispatched, in_workers, read

import headrace as hr
from headrace.dataloader2 import DataLoader2, InProcessReadingService
from headrace.dataloader2.adapter import Shuffle
from headrace.datapipes.iter import IterableWrapper, IterDataPipe, SampleMultiplexer
from headrace.datapipes.map import SequenceWrapper
from headrace.testing import check_resume

ITEMS = list(range(40))


def numbers():
    return IterableWrapper(ITEMS)


def at_random(pipe):
    return pipe.random_split({"train": 30, "valid": 10}, seed=0, total_length=40)


def by_header(pipe):
    return pipe.enumerate().filter(lambda pair: pair[0] >= 10).map(lambda pair: pair[1]), pipe.header(10)


class Scrambled(IterDataPipe):
    seed = None

    def __init__(self, source):
        self.source = source

    def set_seed(self, seed):
        self.seed = seed

    def __iter__(self):
        return iter(random.Random(self.seed).sample(list(self.source), 40))


def counted_once(pipe):
    assert sum(1 for _ in pipe) == 40
    return pipe


def nested():
    rest, valid = at_random(numbers().shuffle().sharding_filter())
    first, second = rest.shuffle().random_split({"a": 10, "b": 20}, seed=1)
    return first.concat(second), valid


SPLITS = {
    "random_split": lambda: at_random(numbers().shuffle()),
    "two buffers": lambda: at_random(numbers().shuffle(buffer_size=9).map(int).shuffle(buffer_size=5)),
    "map pipe": lambda: at_random(SequenceWrapper(ITEMS).shuffle()),
    "mix": lambda: at_random(hr.mix({IterableWrapper(ITEMS[:20]): 1, IterableWrapper(ITEMS[20:]): 1})),
    "made in the run": lambda: at_random(numbers().batch(8).flatmap(lambda b: IterableWrapper(b).shuffle())),
    "a user's": lambda: at_random(Scrambled(numbers()).sharding_filter()),
    "sharded above": lambda: at_random(numbers().shuffle().sharding_filter().shuffle()),
    "nested": nested,
    "cached": lambda: at_random(counted_once(numbers().shuffle().in_memory_cache())),
    "set": lambda: at_random(IterableWrapper(set(ITEMS))),
    "multiplexer": lambda: at_random(
        SampleMultiplexer({IterableWrapper(ITEMS[:20]): 1, IterableWrapper(ITEMS[20:]): 1})
    ),
    "header": lambda: by_header(numbers().shuffle().set_seed(0)),
    "header of two": lambda: by_header(numbers().shuffle().shuffle(buffer_size=5).set_seed(0).map(int)),
}


def on_ranks(pipe):
    ranks = [hr.Loader(pipe, seed=5, rank=rank, world_size=2, uneven="keep") for rank in range(2)]
    return [item for loader in ranks for item in loader]


def second_epoch(loader):
    list(loader)
    return list(loader)


READERS = [
    list,
    lambda pipe: second_epoch(hr.Loader(pipe.shuffle(), seed=1)),
    lambda pipe: list(hr.Loader(pipe, seed=2, lanes=3)),
    on_ranks,
    lambda pipe: second_epoch(DataLoader2(pipe)),
    lambda pipe: read(DataLoader2(pipe, Shuffle(False), InProcessReadingService())),
    lambda pipe: list(set(pipe.cycle(2))),
]


@pytest.mark.parametrize("name", SPLITS)
def test_every_epoch_and_loader_makes_the_same_split(name):
    train, valid = SPLITS[name]()
    held_out = sorted(SPLITS[name]()[1])
    assert len(held_out) == 10 and held_out != ITEMS[:10]
    for reader in READERS:
        assert sorted(reader(valid)) == held_out
        assert sorted(reader(train) + held_out) == ITEMS


def test_a_split_below_a_sharding_filter_resumes_and_knows_its_length_in_lanes():
    def loader():
        return hr.Loader(SPLITS["sharded above"]()[0], seed=0, lanes=4)

    first, second = loader(), loader()
    items = iter(first)
    head = [next(items) for _ in range(7)]
    second.load_state_dict(first.state_dict())
    rest = list(items)
    assert list(second) == rest
    assert len(head + rest) == len(first) == 30


def test_the_split_is_that_of_the_seeds_first_pass_also_if_its_other_half_is_built_later():
    shuffled = numbers().shuffle().set_seed(0)
    valid, order = shuffled.header(10), list(shuffled)
    assert check_resume(lambda: valid) == order[:10]
    assert list(by_header(shuffled)[0]) == order[10:]
    assert list(shuffled) != order


@pytest.mark.parametrize(
    "pipe",
    [
        numbers().shuffle().header(10),
        numbers().shuffle().set_seed(0).enumerate(),
        numbers().shuffle().set_seed(0).cycle().header(10),
        numbers().shuffle().set_seed(0).shuffle().header(10),
        at_random(numbers().shuffle())[0].shuffle(),
        at_random(numbers().map(lambda _, rng: rng.random(), rng="python"))[0],
    ],
)
def test_what_decides_no_split_is_new_in_each_epoch(pipe):
    for loader in hr.Loader(pipe, seed=0), DataLoader2(pipe):
        assert list(iter(loader)) != list(iter(loader))


def test_a_header_of_each_lanes_share_is_refused_as_a_split():
    for half in by_header(numbers().shuffle().set_seed(0).sharding_filter()):
        with pytest.raises(hr.HeadraceError, match="Move the sharding step below the split"):
            list(hr.Loader(half, lanes=2))


def test_a_split_of_what_is_dispatched_is_refused():
    with pytest.raises(RuntimeError, match="Move the sharding step below the split"):
        read(in_workers(at_random(dispatched(numbers().shuffle()))[0]))


def test_a_seeded_multiplexer_is_split_as_its_first_pass_is():
    def mixed():
        return SampleMultiplexer({IterableWrapper(ITEMS[:20]): 1, IterableWrapper(ITEMS[20:]): 2}, seed=3)

    def part(pipe):
        return pipe.random_split({"a": 1, "b": 1}, seed=0, target="b")

    expected, held_out = list(part(IterableWrapper(list(mixed())))), part(mixed())
    assert list(held_out) == list(held_out) == list(hr.Loader(held_out, seed=7)) == expected
    check_resume(lambda: part(mixed()))
