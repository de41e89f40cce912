"""Under a Loader, what a function draws on the global generators depends on its item's position alone."""

import json
import math
import operator
import random
import subprocess
import sys
import threading
from functools import partial
from itertools import islice

import numpy
import pytest

import headrace as hr
from headrace._core.draws import generators
from headrace._core.draws.bytecode import cannot_draw, draws_in
from headrace._core.errors import UsageError
from headrace._core.marks import progress
from headrace.datapipes.iter import IterableWrapper
from headrace.datapipes.map import MapDataPipe, SequenceWrapper


def numbers(count=24):
    return IterableWrapper(range(count))


def noisy(item):
    return item, random.random(), random.gauss(0, 1), numpy.random.rand(), numpy.random.randn()


def coin(_):
    return random.random() < 0.5


def some(item):
    for _ in range(random.randrange(3)):
        yield item, numpy.random.rand()


class Augmented(MapDataPipe):
    def __len__(self):
        return 24

    def __getitem__(self, index):
        return noisy(index)


class Deep:
    """Nothing in its own code names a draw."""

    def __init__(self, *steps):
        self.steps = steps

    def __call__(self, item):
        return all(step(item) for step in self.steps)


def halves(pipe):
    first, second = pipe.demux(2, lambda _: random.randrange(2))
    return first.concat(second)


PIPES = {
    "map": lambda: numbers().map(noisy),
    "columns": lambda: numbers().enumerate().map(noisy, input_col=1),
    "rng": lambda: numbers().map(lambda item, rng: (noisy(item), rng.random()), rng="python"),
    "now and then": lambda: numbers().map(lambda item: noisy(item) if item > 15 else item),
    "filter": lambda: numbers().filter(coin),
    "filter above a shuffle": lambda: numbers().filter(coin).map(abs).shuffle(buffer_size=4),
    "map read by a filter": lambda: (
        numbers().map(noisy).filter(lambda row: row[1] < 0.5).shuffle(buffer_size=4)
    ),
    "flatmap": lambda: numbers().flatmap(some),
    "shuffled_flatmap": lambda: numbers().shuffled_flatmap(some, buffer_size=3),
    "interleave": lambda: numbers(5).flatmap(lambda _: range(4)).map(noisy).interleave(2),
    "map_batches": lambda: numbers().map_batches(lambda batch: random.sample(batch, len(batch) - 1), 4),
    "collate": lambda: numbers().batch(3).collate(collate_fn=lambda batch: noisy(sum(batch))),
    "demux": lambda: halves(numbers()),
    "groupby": lambda: numbers(40).groupby(
        lambda _: random.randrange(2), group_size=2, guaranteed_group_size=1
    ),
    "map pipe": lambda: SequenceWrapper(range(24)).map(noisy).shuffle(),
    "user's map pipe": lambda: Augmented().to_iter_datapipe(),
    "zip_with_map": lambda: numbers().zip_with_map(Augmented(), abs),
}


@pytest.mark.parametrize("lanes", [1, 3])
@pytest.mark.parametrize("name", PIPES)
def test_a_resume_at_any_position_draws_as_the_unbroken_run(name, lanes):
    def loader():
        return hr.Loader(PIPES[name](), seed=1, lanes=lanes)

    unbroken, items, states = loader(), [], []
    for item in unbroken:
        noisy("the trainer draws too")
        items.append(item)
        states.append(json.dumps(unbroken.state_dict()))
    assert list(unbroken) != items
    for given, state in enumerate(states[:-1], 1):
        resumed = loader()
        resumed.load_state_dict(json.loads(state))
        assert list(resumed) == items[given:]


def test_draws_differ_between_samples_lanes_steps_epochs_and_libraries():
    loader = hr.Loader(numbers(300).sharding_filter().map(noisy).map(noisy), seed=1, lanes=3)
    draws = [draw for _ in range(2) for first, *second in loader for draw in (*first[1:], *second)]
    assert len({*draws}) == len(draws) == 2 * 300 * 8


def test_draws_are_uniform_and_unrelated_to_their_neighbours():
    pipe = numbers(5000).map(lambda _: [random.random(), random.random(), *numpy.random.rand(400)[::133]])
    draws = numpy.array(list(hr.Loader(pipe, seed=1)))
    assert abs(draws.mean(0) - 0.5).max() < 0.02
    assert abs(numpy.corrcoef(numpy.hstack([draws[1:], draws[:-1]]).T) - numpy.eye(12)).max() < 0.06


def test_lanes_agree_above_the_sharding_point_on_any_workers():
    pipe = numbers(400).filter(coin).sharding_filter().map(noisy)
    items = list(hr.Loader(pipe, seed=1, lanes=4))
    assert [item[0] for item in items] == [item[0] for item in hr.Loader(pipe, seed=1)]
    with hr.Loader(pipe, seed=1, lanes=4, workers=2) as loader:
        head = list(islice(loader, 50))
        state = loader.state_dict()
    with hr.Loader(pipe, lanes=4, workers=1) as loader:
        loader.load_state_dict(state)
        assert head + list(loader) == items


def test_an_index_draws_by_global_position(tmp_path):
    (tmp_path / "a.txt").write_text("".join(f"{number}\n" for number in range(24)))
    lines = hr.files(tmp_path / "a.txt").readlines(decode=True, return_path=False).indexed()
    pipe = lines.map(noisy).shuffle().map(noisy).batch(2)
    alone = [item for batch in hr.Loader(pipe, seed=1) for item in batch]
    for rank in range(3):
        loader = hr.Loader(pipe, seed=1, rank=rank, world_size=3, uneven="keep")
        assert [item for batch in loader for item in batch] == alone[rank::3]


@pytest.fixture(params=["in place", "by their methods", "PCG64"])
def way(request, monkeypatch):
    bits = numpy.random.get_bit_generator()
    python, numpys = (
        next(each for each in generators.GENERATORS if isinstance(each, kind))
        for kind in (generators.PythonGenerator, generators.NumpyGenerator)
    )
    assert python.memory is not None and numpys.bits is bits  # or this version has lost the fast way
    if request.param == "by their methods":
        monkeypatch.setattr(python, "memory", None)
        monkeypatch.setattr(numpys, "bits", None)
    elif request.param == "PCG64":
        numpy.random.set_bit_generator(numpy.random.PCG64(0))
    yield
    numpy.random.set_bit_generator(bits)


def test_the_trainers_generators_are_left_alone(way):
    def trained(items):
        random.seed(0)
        numpy.random.seed(0)
        return [noisy(None) for _ in items]  # each leaves a spare normal number, or takes one

    def fails(item):
        return noisy(item) if item % 3 else random.random() / 0

    loader = hr.Loader(numbers().map(fails).skip_errors(8).flatmap(some), seed=1)
    draws = trained(loader)
    assert draws == trained(draws) != []


def test_a_seed_gives_the_same_draws_in_every_release(way):
    first = next(iter(hr.Loader(numbers().map(noisy), seed=1)))
    assert first == pytest.approx((0, 0.808948, -1.936314, 0.77621, 0.915641), abs=1e-6)


def test_a_generator_function_keeps_its_own_seed_and_its_errors_place():
    def tokens(item):
        random.seed(item)
        yield from (random.random() for _ in range(100))
        raise ValueError

    expected = [draw() for draw in (random.Random(0).random, random.Random(1).random) for _ in range(100)]
    assert list(hr.Loader(numbers(2).flatmap(tokens).skip_errors(2))) == expected


def test_a_plain_pass_draws_on_the_generators_as_they_are():
    random.seed(3)
    expected = [random.random() for _ in range(3)]
    random.seed(3)
    assert list(numbers(3).map(lambda _: random.random())) == expected


LAZY = """
import sys, headrace as hr
def late(item):
    if item >= 3:
        import {0}
        return float({1})
loader = lambda: hr.Loader(hr.datapipes.iter.IterableWrapper(range(6)).map(late), seed=1)
assert "{0}" not in sys.modules
first = list(loader())
assert first == list(loader()) and len(set(first)) == 4
"""


@pytest.mark.parametrize(
    "library",
    [("numpy", "numpy.random.rand()"), pytest.param(("torch", "torch.rand(())"), marks=pytest.mark.torch)],
)
def test_a_library_may_be_imported_by_the_call_that_first_draws(library):
    pytest.importorskip(library[0])
    assert subprocess.run([sys.executable, "-c", LAZY.format(*library)], timeout=100).returncode == 0


@pytest.mark.torch
def test_torch_draws_alike_in_workers_and_is_left_alone():
    torch = pytest.importorskip("torch")

    pipe = numbers().sharding_filter().map(lambda _: (torch.randn(()).item(), torch.rand(()).item()))
    before = torch.get_rng_state()
    items = list(hr.Loader(pipe, seed=1, lanes=2))
    assert torch.get_rng_state().equal(before) and len({*items}) == 24
    with hr.Loader(pipe, seed=1, workers=2) as loader:
        assert list(loader) == items
    for keep in (lambda _: torch.rand(()).item() < 0.5, lambda _: torch.empty(()).uniform_().item() < 0.5):
        with pytest.raises(UsageError, match="rng="):
            list(hr.Loader(numbers().filter(Deep(keep)).prefetch(), seed=1))


SCALE, TABLE, LATER = 2, [noisy], None


def test_only_functions_that_are_known_not_to_draw_go_unseeded():
    plain = [int, len, str.split, json.loads, operator.itemgetter(0), partial(operator.add, 1)]
    plain += [lambda x: x * SCALE, lambda x: x["a"].lower().split(), lambda x: len(x) > 3]
    plain += [lambda file: file.read()]
    plain += [lambda x: numpy.sqrt(numpy.array(x, numpy.float32)).sum(), lambda x: json.loads(x)["a"]]
    others = [numpy.random.ranf, lambda x: numpy.random.rand(x), numpy.vectorize(noisy)]
    others += [noisy, coin, some, random.choice, numpy.random.rand, Deep(), partial(map, noisy), math]
    others += [lambda f: f(), lambda x: x.sample(), lambda i: TABLE[i](i), lambda x: LATER(x)]
    others += [lambda x: [coin(y) for y in x], lambda x, f=coin: sorted(x, key=f), lambda x: x["f"](1)]
    others += [lambda x: random.random(), lambda x: (x or math.sqrt)(1), lambda x: max(math.pi, x())]
    others += [lambda x: (x if x else math.sqrt)(1), lambda x: json.loads(x)(), lambda x: random.choice(*x)]
    assert [fn for fn in plain if not cannot_draw(fn)] == []
    assert [fn for fn in others if cannot_draw(fn)] == []


def test_a_generator_is_seen_in_a_variable_wherever_it_is_read():
    def passed_on(rng, items):
        return print(rng, items)

    def just_after_a_store(rng, items):
        return [rng.random() for _ in items]

    own = random.Random(0)
    for fn in (passed_on, just_after_a_store):
        assert draws_in(fn.__code__, {}, {"rng": own}, [own]) == [own]


def test_a_checkpoint_outlives_an_edit_that_makes_a_function_known_or_unknown():
    def loader(fn):
        return hr.Loader(numbers(60).filter(coin).map(fn).shuffle(buffer_size=4), seed=1)

    functions = [lambda x: x + 1, lambda x: x.__abs__() + 1]
    assert [*map(cannot_draw, functions)] == [True, False]
    for before, after in (functions, functions[::-1]):
        items = iter(first := loader(before))
        head, resumed = list(islice(items, 20)), loader(after)
        resumed.load_state_dict(first.state_dict())
        assert head + list(resumed) == list(loader(before))
    assert progress(((3, 4), {"calls": (0, 7)})) == progress((3, 4))


async def noisy_later(item):
    return item, random.random()


THREADS = {"workers": 2, "start_method": "thread"}
REFUSED = {
    "thread workers": (lambda: numbers().filter(coin), THREADS),
    "prefetch": (lambda: numbers().filter(coin).skip_errors(100).prefetch(), {}),
    "deep": (lambda: numbers().filter(Deep(lambda _: numpy.random.rand() < 0.5)).prefetch(), {}),
    "once": (lambda: numbers(500).filter(lambda item: item != 400 or coin(item)).prefetch(), {}),
    "flatmap": (lambda: numbers().flatmap(some).prefetch(), {}),
    "read by a filter": (lambda: numbers().threadpool_map(noisy).filter(lambda row: row[1] < 0.5), {}),
    "async": (lambda: numbers().async_map_batches(noisy_later, 4).filter(lambda row: row[1] < 0.5), {}),
    "beside a thread": (lambda: numbers().filter(coin).threadpool_map(noisy), {}),
    "resized": (lambda: numbers().map_batches(lambda batch: batch[random.randint(1, 2) :], 4), THREADS),
}


@pytest.mark.parametrize("name", REFUSED)
def test_draws_that_decide_the_items_among_threads_are_refused(name):
    make, options = REFUSED[name]
    with hr.Loader(make(), seed=1, **options) as loader, pytest.raises(UsageError, match=r"rng=\.\.\."):
        list(loader)


@pytest.mark.parametrize("options", [{}, THREADS])
def test_augmentation_works_among_threads(options):
    pipe = numbers().filter(Deep(bool)).map(noisy).threadpool_map(noisy).prefetch()
    with hr.Loader(pipe.map_batches(lambda batch: list(map(noisy, batch)), 4), seed=1, **options) as loader:
        assert sorted(item[0][0][0] for item in loader) == list(range(1, 24))


def test_a_filter_on_a_thread_is_not_blamed_for_the_trainers_draws():
    def keep(row):
        trainer = threading.Thread(target=TABLE[0], args=[row])
        trainer.start()
        trainer.join()
        return row[1] < 0.5

    pipe = numbers().map(lambda item, rng: (item, rng.random()), rng="python").filter(keep)
    assert list(hr.Loader(pipe.prefetch(), seed=1)) == list(hr.Loader(pipe.prefetch(), seed=1)) != []
