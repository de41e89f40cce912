"""Under torch's DataLoader each item arrives once, in a new order each epoch."""

import json
import os
import subprocess
import sys
import warnings
from dataclasses import dataclass
from functools import partial

import pytest
from support import ROOT
from support.dataloader2 import note, notes

from headrace.datapipes.iter import IterableWrapper
from headrace.datapipes.map import SequenceWrapper

torch = pytest.importorskip("torch")
data = torch.utils.data
theirs = data.datapipes.iter
pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore:.*multi-threaded|This DataLoader will")]

ITEMS = list(range(40))
SHIFTED = [item + 100 for item in ITEMS]
WORKERS = {
    "none": {},
    "forked": {"num_workers": 2, "multiprocessing_context": "fork"},
    "persistent": {"num_workers": 2, "multiprocessing_context": "fork", "persistent_workers": True},
}


@dataclass  # and so not hashable
class TorchTwice(data.IterDataPipe):
    source: object

    def __iter__(self):
        for _ in range(2):
            yield from self.source


def load(pipe, workers="forked", **options):
    return data.DataLoader(pipe, batch_size=None, **WORKERS[workers], **options)


def start(*arguments):
    program = ROOT / "tests" / "support" / "torch_program.py"
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    return subprocess.Popen(
        [sys.executable, program, *map(str, arguments)], stdout=subprocess.PIPE, env=os.environ | loopback
    )


def findings(*programs):
    try:
        return [json.loads(program.communicate(timeout=100)[0]) for program in programs]
    finally:
        for program in programs:
            program.kill()


def assert_two_shuffled_epochs(epochs, items):
    first, second = epochs
    assert sorted(first) == sorted(second) == items
    assert len({tuple(first), tuple(second), tuple(items)}) == 3


def forked_and_zipped():
    left, right = IterableWrapper(ITEMS).shuffle().sharding_filter().fork(2)
    return left.zip_longest(right).map(lambda pair: sum(pair) // 2).prefetch(3)


GRAPHS = {
    "ours": lambda: IterableWrapper(ITEMS).shuffle().sharding_filter().map(lambda item: item),
    "fork": forked_and_zipped,
    "map pipe": lambda: SequenceWrapper(ITEMS).shuffle().sharding_filter(),
    "ours above": lambda: theirs.Mapper(IterableWrapper(ITEMS).shuffle().sharding_filter(), int),
    "ours below": lambda: theirs.IterableWrapper(ITEMS).shuffle().sharding_filter().header(99),
    "wrapped": lambda: IterableWrapper(theirs.IterableWrapper(ITEMS).shuffle().sharding_filter()),
}


@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize("graph", GRAPHS)
def test_each_item_arrives_once_in_a_new_order(graph, workers):
    loader = load(GRAPHS[graph](), workers)
    assert_two_shuffled_epochs([list(loader), list(loader)], ITEMS)


@pytest.mark.parametrize(
    "build",
    [
        lambda: IterableWrapper(ITEMS).shuffle().sharding_filter().cycle(2),
        lambda: IterableWrapper(ITEMS).shuffle().cycle(2).sharding_filter(),
        lambda: theirs.IterableWrapper(ITEMS).shuffle().sharding_filter().cycle(2),
        lambda: TorchTwice(IterableWrapper(ITEMS).shuffle().sharding_filter()),
    ],
)
def test_workers_stay_disjoint_in_later_passes_of_a_cycle(build):
    items = list(load(build()))
    assert_two_shuffled_epochs([items[:40], items[40:]], ITEMS)


def test_spawned_workers_when_headrace_is_imported_first():
    (found,) = findings(start("headrace_first"))
    assert_two_shuffled_epochs(found.pop("spawn"), SHIFTED)
    assert found == {"light": True, "extra name": ["a", "b"], "loader": "SourceFileLoader"}


def test_two_ranks_divide_the_items_when_torch_is_imported_first(tmp_path):
    pytest.importorskip("torchdata")
    first, second = findings(*(start("rank", number, tmp_path / "meeting") for number in range(2)))
    assert list(first) == ["0", "2", "stateful"]
    for way in first:
        assert_two_shuffled_epochs([a + b for a, b in zip(first[way], second[way], strict=True)], SHIFTED)


def test_workers_divide_the_items_under_a_torch_without_datapipes():
    ((fresh, persistent),) = findings(start("without_datapipes"))
    assert_two_shuffled_epochs(fresh, SHIFTED)
    assert_two_shuffled_epochs(persistent, SHIFTED)


def print_warnings(worker):
    warnings.simplefilter("always")
    warnings.showwarning = lambda message, *_: os.write(2, str(message).encode())


UNSHARDED = {
    "ours": lambda: IterableWrapper(ITEMS).shuffle().map(int),
    "map pipe": lambda: SequenceWrapper(ITEMS).shuffle(),
    "made in the run": lambda: IterableWrapper([ITEMS]).flatmap(lambda all: IterableWrapper(all).shuffle()),
    "ours above": lambda: theirs.Mapper(IterableWrapper(ITEMS).shuffle(), int),
    "ours below": lambda: theirs.IterableWrapper(ITEMS).shuffle().header(99),
    "collated": lambda: IterableWrapper(ITEMS).shuffle().batch(1).collate(data.default_collate).map(int),
}


@pytest.mark.parametrize(
    ("graph", "workers"), [*((name, "forked") for name in UNSHARDED), ("ours", "persistent")]
)
def test_without_a_sharding_point_each_item_arrives_once(graph, workers):
    loader = load(UNSHARDED[graph](), workers, worker_init_fn=torch.manual_seed)
    assert_two_shuffled_epochs([list(loader), list(loader)], ITEMS)


def test_without_a_sharding_point_each_item_is_made_once(tmp_path):
    list(load(IterableWrapper(ITEMS).map(partial(note, tmp_path / "log")).map(str)))
    assert sorted(map(int, notes(tmp_path / "log"))) == ITEMS


def test_without_a_sharding_point_workers_agree_on_a_random_filter():
    pairs = load(IterableWrapper(range(200)).filter(lambda _: torch.rand(()).item() < 0.5).enumerate())
    kept = [number for _, number in pairs]
    assert kept == sorted(set(kept)) and len(kept) > 50


def is_mine(item):
    return item % 2 == data.get_worker_info().id


class Halving(data.IterableDataset):
    def __iter__(self):
        return filter(is_mine, ITEMS)


def halve(worker):
    (source,) = data.graph_settings.get_all_graph_pipes(
        data.graph.traverse_dps(data.get_worker_info().dataset)
    )[-1:]
    source.iterable = ITEMS[worker::2]


@pytest.mark.parametrize(
    "pipe", [IterableWrapper(ITEMS).filter(lambda item: is_mine(item)), IterableWrapper(Halving())]
)
def test_a_pipe_that_divides_its_items_itself_is_left_to(pipe):
    assert sorted(load(pipe)) == ITEMS


def test_a_worker_init_fn_that_divides_the_items_is_left_to():
    with warnings.catch_warnings(action="ignore"):
        assert sorted(load(IterableWrapper(ITEMS), worker_init_fn=halve)) == ITEMS


@pytest.mark.parametrize("below", [TorchTwice, lambda pipe: theirs.Zipper(pipe, pipe.map(str))])
def test_a_pipe_that_is_seen_to_divide_nothing_is_refused(below):
    with pytest.raises(RuntimeError, match="each of the 2 workers would yield every item"):
        list(load(below(IterableWrapper("a"))))


def test_a_pipe_that_might_divide_its_items_is_left_to_with_one_warning(capfd):
    assert sorted(load(TorchTwice(IterableWrapper("a")), worker_init_fn=print_warnings)) == list("aaaa")
    assert capfd.readouterr().err.count("no sharding_filter") == 1


def test_the_shuffle_argument_does_not_switch_on_a_shuffle_above_a_split():
    train, _ = at_random(IterableWrapper(ITEMS).shuffle().set_shuffle(False))
    with pytest.raises(RuntimeError, match="Shuffle the split itself"):
        load(train, "none", shuffle=True)
    assert sorted(load(train.shuffle(), "none", shuffle=True)) == list(train)


def by_header(pipe):
    return pipe.enumerate().filter(lambda pair: pair[0] >= 10).map(lambda pair: pair[1]), pipe.header(10)


def at_random(pipe):
    return pipe.sharding_filter().random_split({"train": 30, "valid": 10}, seed=0)


@pytest.mark.parametrize("split", [by_header, at_random])
def test_a_split_below_a_shuffle_is_the_same_in_each_epoch_whatever_the_shuffle_argument(split):
    shuffled = IterableWrapper(ITEMS).shuffle().set_seed(0)
    held_out = sorted(split(shuffled)[1])
    assert sorted(load(split(shuffled)[1], "none", shuffle=False)) == held_out != ITEMS[:10]
    loader = load(split(shuffled)[0].shuffle(), shuffle=True)
    assert_two_shuffled_epochs([list(loader), list(loader)], sorted({*ITEMS} - {*held_out}))


def test_the_loaders_shuffle_argument_switches_shuffles():
    pipe = IterableWrapper(ITEMS).shuffle().sharding_filter()
    assert list(load(pipe, shuffle=False)) == ITEMS
    assert list(load(pipe, shuffle=True)) != ITEMS


def test_sharding_twice_is_refused():
    with pytest.raises(RuntimeError, match="Sharding twice"):
        list(load(IterableWrapper(ITEMS).sharding_filter().map(int).sharding_filter(), "none"))


@pytest.mark.parametrize("read", [lambda pipe: pipe, load], ids=["plain", "workers"])
def test_manual_seed_makes_a_pass_repeatable(read):
    def order(seed):
        torch.manual_seed(seed)
        return list(read(IterableWrapper(ITEMS).shuffle().sharding_filter()))

    assert order(1) == order(1) != order(2)


def test_a_map_pipe_is_a_dataset():
    pipe = SequenceWrapper(ITEMS).map(lambda item: item + 100)
    loader = data.DataLoader(pipe, batch_size=8, shuffle=True, **WORKERS["forked"])
    assert_two_shuffled_epochs([torch.cat(list(loader)).tolist() for _ in range(2)], SHIFTED)
    assert isinstance(pipe, data.Dataset)
    assert not isinstance(pipe, data.IterableDataset)
    assert list(data.Subset(pipe + pipe, [1, 42])) == [101, 102]


def test_collate_gives_tensors():
    (batch,) = IterableWrapper([{"x": 1.5, "y": 1}, {"x": 2.5, "y": 2}]).batch(2).collate()
    assert torch.equal(batch["y"], torch.tensor([1, 2]))
    assert batch["x"].tolist() == [1.5, 2.5]


@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize("twice", [lambda pipe: pipe.cycle(2), TorchTwice])
def test_workers_draw_alike_in_a_seeded_map_above_the_sharding_filter(twice, workers):
    drawn = IterableWrapper(ITEMS).map(lambda item, rng: (rng.random(), item), rng="python")
    loader = load(twice(drawn.batch(40).flatmap(sorted).sharding_filter()), workers)
    first, second = ([item for _, item in loader] for _ in range(2))
    assert_two_shuffled_epochs([first[:40], first[40:]], ITEMS)
    assert_two_shuffled_epochs([first[:40], second[:40]], ITEMS)
