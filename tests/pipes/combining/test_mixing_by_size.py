"""``hr.mix(by=)``: weights that count tokens."""

import json
import random
from collections import UserDict
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace as hr
from headrace.datapipes.iter import IterableWrapper
from headrace.testing import check_resume


def documents(source, typical, count=400):
    """Lognormal lengths. Each token is the number of its source."""
    lengths = random.Random(source)
    sizes = [1 + int(typical * lengths.lognormvariate(0, 0.8)) for _ in range(count)]
    return IterableWrapper(sizes).shuffle().map(lambda size: np.full(size, source))


def numbered(weights, **options):
    """An item is its source, its number there and its size."""
    sources = [IterableWrapper([(s, n, (n * 7 + s) % (3 + 4 * s)) for n in range(30)]) for s in range(3)]
    return hr.mix(dict(zip(sources, weights, strict=True)), by=lambda item: item[2], **options)


@pytest.mark.parametrize("lanes", [1, 8])
def test_a_thousand_rows_have_the_weights_in_tokens(lanes):
    weights = {documents(0, 300): 60, documents(1, 2500): 30, documents(2, 25): 10}
    rows = hr.mix(weights, by=len, until="forever").pack_tokens(2048)
    tokens = np.concatenate(list(islice(hr.Loader(rows, seed=1, lanes=lanes), 1000)))
    assert np.bincount(tokens) / len(tokens) == pytest.approx([0.6, 0.3, 0.1], abs=0.01)


def test_every_item_comes_once_and_each_source_keeps_its_order():
    items = check_resume(lambda: numbered([1, 5, 2]))
    assert [[n for s, n, _ in items if s == source] for source in range(3)] == [list(range(30))] * 3
    assert len(numbered([1, 5, 2])) == 90


def test_the_first_source_to_run_out_can_end_it():
    items = check_resume(lambda: numbered([9, 1, 0], until="first"))
    assert [n for s, n, _ in items if s == 0] == list(range(30))
    assert {s for s, _, _ in items} == {0, 1} and len(items) < 35


@given(
    st.lists(st.tuples(st.integers(0, 25), st.lists(st.integers(0, 3), min_size=3, max_size=3)), max_size=4)
)
def test_new_weights_at_a_resume_lose_and_repeat_nothing(stops):
    seen, state = [], None
    for count, weights in [*((count, w) for count, w in stops if any(w)), (None, [1, 1, 1])]:
        loader = hr.Loader(numbered([w or 1e-9 for w in weights]).shuffle(buffer_size=3), seed=2, lanes=2)
        if state:
            loader.load_state_dict(json.loads(json.dumps(state)))
        seen += islice(loader, count)
        state = loader.state_dict()
        if len(seen) == 90:
            break
    assert sorted(seen) == sorted(numbered([1, 1, 1]))


def test_new_weights_hold_from_the_resume_on_with_no_catching_up():
    def loader(weights):
        sources = documents(0, 10), documents(1, 100)
        return hr.Loader(hr.mix(dict(zip(sources, weights, strict=True)), by=len, until="forever"), seed=0)

    before, after = loader([1, 0]), loader([1, 3])
    assert {ids[0] for ids in islice(before, 2000)} == {0}
    after.load_state_dict(before.state_dict())
    assert np.concatenate(list(islice(after, 1000))).mean() == pytest.approx(0.75, abs=0.01)


def test_sizes_may_be_fractions_or_numpy_scalars():
    sources = {IterableWrapper([np.float32(0.25)] * 40): 1, IterableWrapper([np.int64(2)] * 5): 1}
    assert check_resume(lambda: hr.mix(sources, by=abs))[:19].count(2) == 2


@pytest.mark.parametrize(
    ("item", "by", "message"),
    [
        ({"input_ids": [1, 2, 3]}, len, "1 keys of a dict.*input_ids"),
        ("a", str, "must return a number"),
        (-1, int, "not negative, not -1"),
        (float("nan"), abs, "finite"),
    ],
)
def test_a_size_that_is_none_is_refused(item, by, message):
    with pytest.raises(hr.HeadraceError, match=message):
        list(hr.mix({IterableWrapper([item]): 1}, by=by))


def test_an_endless_source_of_empty_items_is_an_error_and_no_hang(monkeypatch):
    monkeypatch.setattr("headrace._pipes.combining.mix_by_size._MOST_EMPTY_ITEMS", 50)
    pipe = hr.mix({IterableWrapper(["ab"]): 1, IterableWrapper([""]): 1}, by=len, until="forever")
    with pytest.raises(hr.HeadraceError, match="Source 1 of a mix gave 50 items of size 0"):
        list(islice(pipe, 100))


def test_an_item_that_cannot_be_measured_can_be_skipped():
    assert check_resume(lambda: hr.mix({IterableWrapper(["a", None, "b"]): 1}, by=len).skip_errors(1)) == [
        "a",
        "b",
    ]


def test_a_checkpoint_is_refused_under_another_measure():
    source = IterableWrapper(["a", "bb"])
    with pytest.raises(hr.CheckpointError):
        hr.Loader(hr.mix({source: 1}, by=len)).load_state_dict(hr.Loader(hr.mix({source: 1})).state_dict())


@pytest.mark.parametrize("record", [UserDict(input_ids=[1, 2, 3]), ("a.txt", b"a line")])
def test_len_never_counts_the_fields_of_a_record(record):
    with pytest.raises(ValueError, match="Say what to measure"):
        list(hr.mix({IterableWrapper([(1, 2), record]): 1}, by=len))
