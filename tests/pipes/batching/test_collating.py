"""Large arrays are stacked as they come. The result must be that of collating the finished batch."""

from collections import defaultdict

import numpy as np
import pytest

import headrace as hr
from headrace._pipes.batching.collate import default_collate
from headrace.datapipes.iter import IterableWrapper
from headrace.testing import _comparable, check_resume

pytestmark = pytest.mark.torch  # they also run without it


def large(n, dtype=np.float32):
    return np.full((3, 6000), n, dtype)


SAMPLES = {
    "array": large,
    "nested": lambda n: {
        "id": n,
        "name": str(n),
        "pair": (large(n), large(-n, np.int64)),
        "list": [large(n)],
    },
    "mixed dtypes": lambda n: large(n, np.float64 if n % 3 == 1 else np.float32),
    "mixed layouts": lambda n: large(n).T.copy().T if n % 2 else large(n),
}


def described(batch):
    if isinstance(batch, dict):
        return {key: described(value) for key, value in batch.items()}
    if isinstance(batch, (list, tuple)):
        return [described(value) for value in batch]
    return type(batch), getattr(batch, "dtype", None), _comparable(batch)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("kind", SAMPLES)
def test_the_batches_are_those_of_the_plain_way(kind, drop_last, workers):
    batches = IterableWrapper(range(8)).map(SAMPLES[kind]).batch(3, drop_last)
    with hr.Loader(batches.collate(), workers=workers) as loader:
        assert described(list(loader)) == described([default_collate(batch) for batch in batches])


def test_it_resumes_and_reports_unequal_shapes():
    pipe = IterableWrapper(range(7)).shuffle().map(large).batch(2).collate()
    assert sorted(np.concatenate(check_resume(pipe, key=lambda batch: batch[:, 0, 0].tolist()))) == list(
        range(7)
    )
    with pytest.raises(RuntimeError, match="equal size"):
        list(IterableWrapper([large(0), large(1)[1:]]).batch(2).collate())


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("shape", [(2, 3), (2, 1), (3, 6000)])
def test_flipped_views_are_stacked(shape, workers):
    image = np.arange(np.prod(shape)).reshape(shape)
    batches = IterableWrapper([1, -1, -1, 1, -1, -1]).map(lambda step: {"x": image[:, ::step]}).batch(2)
    expected = [[sample["x"].tolist() for sample in batch] for batch in batches]
    for pipe in batches.collate(), batches.map(default_collate), batches.collate(pad=0):
        with hr.Loader(pipe, workers=workers) as loader:
            assert [batch["x"].tolist() for batch in loader] == expected


def test_a_batch_size_far_above_the_items_reserves_nothing():
    (batch,) = IterableWrapper(range(2)).map(large).batch(10**9).collate()
    assert tuple(batch.shape) == (2, 3, 6000)


@pytest.mark.parametrize(
    ("poor", "rich", "name"),
    [
        ({"x": 1}, {"x": 1, "y": 2}, r"\['y'\]"),
        ({"x": large(1)}, {"x": large(1), "y": 2}, r"\['y'\]"),
        ({"a": {"x": 1}}, {"a": {"x": 1, "y": 2}}, r"\['a'\]\['y'\]"),
        ((0, [{}]), (0, [{"y": 2}]), r"\[1\]\[0\]\['y'\]"),
        (defaultdict(int), {"y": 2}, r"\['y'\]"),
    ],
)
def test_samples_with_different_keys_are_an_error(poor, rich, name):
    for batch, has, lacks in ([poor, poor, rich], 2, 0), ([rich, poor], 0, 1):
        for pipe in IterableWrapper(batch).batch(3), IterableWrapper([batch]):
            with pytest.raises(
                KeyError, match=f"sample {has} of the batch has {name} and sample {lacks} does"
            ):
                list(pipe.collate())


def test_the_order_of_keys_does_not_matter():
    batch = default_collate([{"x": 1, "y": 2}, {"y": 4, "x": 3}])
    assert {key: column.tolist() for key, column in batch.items()} == {"x": [1, 3], "y": [2, 4]}
