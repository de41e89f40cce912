"""With no buffer_size, a listing or a sequence is permuted whole."""

import json
import pickle
from itertools import count, islice

import pytest

import headrace as hr
from headrace._core.cursor import Cursor, Run
from headrace._core.graph import Graph
from headrace.datapipes.iter import FileLister, IterableWrapper, IterDataPipe

LONG = 12_000


def numbers(length=LONG):
    return IterableWrapper(range(length))


def is_even(number):
    return number % 2 == 0


def halved(pipe):
    shard = pipe.sharding_filter()
    shard.apply_sharding(2, 0)
    return shard


def head_and_rest(build, most=None):
    """Return the first 100 items, having checked that a checkpoint after them gives what follows."""
    loader, other = hr.Loader(build(), seed=1), hr.Loader(build())
    items = iter(loader)
    head = list(islice(items, 100))
    other.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    rest = list(islice(items, most))
    assert list(islice(other, most)) == rest
    return head, rest


WHOLE = {
    "range": (numbers, range(LONG)),
    "list": (lambda: IterableWrapper(list(range(LONG))), range(LONG)),
    "set": (lambda: IterableWrapper(dict.fromkeys(range(LONG)).keys(), deepcopy=False), range(LONG)),
    "filter": (lambda: numbers(2 * LONG).filter(is_even), range(0, 2 * LONG, 2)),
    "long filter": (lambda: numbers(100_002).filter(is_even).skip_errors(1), range(0, 100_002, 2)),
    "shard": (lambda: halved(numbers(2 * LONG)), range(0, 2 * LONG, 2)),
    "filter, shard": (lambda: halved(numbers(4 * LONG).filter(is_even)), range(0, 4 * LONG, 4)),
    "concat": (lambda: numbers(5).concat(numbers(0), IterableWrapper(range(5, LONG))), range(LONG)),
    "header": (lambda: numbers(10**9).header(LONG), range(LONG)),
}


@pytest.mark.parametrize("name", WHOLE)
def test_the_last_items_may_come_first_and_each_comes_once(name):
    source, expected = WHOLE[name]
    head, rest = head_and_rest(lambda: source().shuffle())
    assert sorted(head + rest) == list(expected)
    assert max(head) > expected[-len(expected) // 10]


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    root = tmp_path_factory.mktemp("tree")
    for label in range(60):
        (root / f"{label:02}").mkdir()
        for number in range(200):
            (root / f"{label:02}" / str(number)).write_bytes(b"x")
    return root


def name_of(file):
    return file[0]


@pytest.mark.parametrize("listed", [hr.files, lambda root: FileLister(root, recursive=True).open_files("b")])
def test_the_first_batches_of_a_tree_hold_its_last_classes(tree, listed):
    head, rest = head_and_rest(lambda: listed(tree).shuffle().map(name_of))
    assert len({*head, *rest}) == len(head + rest) == LONG
    assert max(name.split("/")[-2] for name in head) > "55"


def test_a_resume_is_refused_if_a_file_has_gone(tree):
    def start(saved):
        pipe = hr.files(tree).shuffle()
        cursor = Cursor(pipe, Run(Graph(pipe), 0), saved)
        next(cursor.start())
        return cursor.save()

    (extra := tree / "extra").write_text("x")
    mark = start(None)
    extra.unlink()
    with pytest.raises(hr.CheckpointError, match="has changed since the checkpoint"):
        start(mark)


@pytest.mark.parametrize("step", [lambda pipe: pipe, lambda pipe: pipe.filter(is_even), halved])
def test_a_billion_numbers_start_and_resume_at_once(step):
    head, _ = head_and_rest(lambda: step(numbers(10**9)).shuffle(), most=100)
    assert max(head) > 9 * 10**8


class Counting(IterDataPipe):
    def __iter__(self):
        return count()


BUFFERED = {
    "few": lambda: numbers(10_000),
    "few that pass": lambda: numbers(2 * LONG).filter(lambda number: number % 5 == 0),
    "map": lambda: numbers().map(str),
    "cycle": lambda: numbers().cycle(),
    "iterator": lambda: IterableWrapper(iter(range(10**9))),
    "a user's": lambda: Counting().filter(is_even),
    "too many to hold": lambda: halved(numbers(10**9).filter(is_even)),
}


@pytest.mark.parametrize("name", BUFFERED)
def test_other_inputs_have_the_order_of_a_buffer_of_10000(name):
    default, given = BUFFERED[name]().shuffle(), BUFFERED[name]().shuffle(buffer_size=10000)
    assert list(islice(default.set_seed(0), 200)) == list(islice(given.set_seed(0), 200))
    assert default._settings() == given._settings() == {"buffer_size": 10000}


def test_a_size_that_is_given_or_assigned_is_kept_also_by_a_copy():
    assigned = numbers().shuffle()
    assigned.buffer_size = 10
    for pipe, most in (numbers().shuffle(buffer_size=10000), 10_100), (assigned, 110):
        assert max(islice(pickle.loads(pickle.dumps(pipe)), 100)) < most


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("length", [50, LONG])
def test_the_step_tells_its_order_of_positions(order, length):
    pipe = numbers(length).shuffle()
    cursor = Cursor(pipe, Run(Graph(pipe), 3, order=order))
    items = list(cursor.start())
    assert list(pipe._positions(cursor, length, 7)) == items[7:]
    assert (max(items[:100]) > 10_100) == (order == 2 and length == LONG)


def test_a_shuffle_that_a_users_pipe_makes_is_whole_too():
    class Mixing(IterDataPipe):
        def __init__(self, source):
            self.source = source

        def __iter__(self):
            yield from self.source.shuffle()

    head, _ = head_and_rest(lambda: Mixing(numbers(10**9).filter(is_even)), most=100)
    assert max(head) > 9 * 10**8


def test_explain_says_which_shuffles_are_whole():
    assert "the whole listing" in str(hr.explain(numbers(10**9).shuffle()))
    assert "up to 10,000 items" in str(hr.explain(numbers().map(str).shuffle()))


def test_the_streams_of_a_long_list_are_fresh_in_each_pass(tmp_path):
    (tmp_path / "a").write_bytes(b"a")
    files = [*hr.files(tmp_path / "a")] * 10_001
    pipe = IterableWrapper(files, deepcopy=False).shuffle()
    for _ in range(2):
        assert [stream.read() for _, stream in islice(pipe, 2)] == [b"a", b"a"]
