"""``collate(pad=)``, and the error for ragged fields without it."""

import random
from collections import namedtuple

import numpy as np
import pytest

import headrace as hr
from headrace.datapipes.iter import IterableWrapper
from headrace.testing import check_resume

pytestmark = pytest.mark.torch  # they also run without it
Pair = namedtuple("Pair", "ids label")


def collated(samples, **options):
    (batch,) = IterableWrapper([samples]).collate(**options)
    return batch


def plain(batch):
    if isinstance(batch, dict):
        return {key: plain(value) for key, value in batch.items()}
    return (
        batch.tolist()
        if hasattr(batch, "tolist")
        else batch
        if isinstance(batch, str)
        else [*map(plain, batch)]
    )


def test_a_number_pads_every_array_and_list_of_numbers():
    samples = [
        {"audio": np.ones(2, "float32"), "ids": [5], "text": "a", "n": 1, "more": {"mask": [True]}},
        {"audio": np.ones(1, "float32"), "ids": [6, 7], "text": "bc", "n": 2, "more": {"mask": []}},
    ]
    batch = collated(samples, pad=0)
    assert plain(batch) == {
        "audio": [[1, 1], [1, 0]],
        "audio_lengths": [2, 1],
        "ids": [[5, 0], [6, 7]],
        "ids_lengths": [1, 2],
        "text": ["a", "bc"],
        "n": [1, 2],
        "more": {"mask": [[True], [False]], "mask_lengths": [1, 0]},
    }
    arrays = batch["audio"], batch["ids"], batch["ids_lengths"], batch["more"]["mask"]
    assert [str(np.asarray(array).dtype) for array in arrays] == ["float32", "int64", "int64", "bool"]
    assert {type(array) for array in arrays} == {type(collated([1]))}


def test_a_dict_pads_only_the_fields_that_it_names():
    samples = [
        {"x": [1], "y": {"z": [1]}, "w": np.ones(1)},
        {"x": [2, 3], "y": {"z": [2, 3]}, "w": np.ones(1)},
    ]
    batch = collated(samples, pad={"x": 0, "y": {"z": -100}}, lengths=False)
    assert plain(batch) == {"x": [[1, 0], [2, 3]], "y": {"z": [[1, -100], [2, 3]]}, "w": [[1], [1]]}


def test_outside_a_dict_a_padded_field_is_a_pair():
    assert plain(collated([[1], [2, 3]], pad=9)) == [[[1, 9], [2, 3]], [1, 2]]
    assert plain(collated([[1], [2, 3]], pad=9, lengths=False)) == [[1, 9], [2, 3]]
    for pad in 9, {0: 9}, {"ids": 9}:
        batch = collated([Pair([1], 0), Pair([2, 3], 1)], pad=pad)
        assert plain([batch.ids, batch.label]) == [[[[1, 9], [2, 3]], [1, 2]], [0, 1]]


def test_a_batch_of_equal_lengths_looks_like_any_other():
    assert plain(collated([{"x": [1, 2]}], pad=0)) == {"x": [[1, 2]], "x_lengths": [2]}
    assert plain(collated([{"x": []}, {"x": []}], pad=0)) == {"x": [[], []], "x_lengths": [0, 0]}


def test_nested_lists_are_padded_and_an_empty_one_fits_any_shape():
    assert plain(collated([[], [[1.5, 2]]], pad=-1)) == [[[[-1, -1]], [[1.5, 2]]], [[0, 0], [1, 2]]]


@pytest.mark.parametrize("kind", ["arrays", "tensors", "both"])
def test_it_agrees_with_numpy_along_any_axes(kind):
    tensor = np.asarray if kind == "arrays" else pytest.importorskip("torch").tensor
    rng = random.Random(0)
    for _ in range(60):
        axes, dtypes = rng.randint(1, 3), rng.sample(["uint8", "int16", "int64"], rng.randint(1, 2))
        shapes = [[rng.randrange(4) for _ in range(axes)] for _ in range(rng.randint(1, 4))]
        arrays = [np.arange(np.prod(s)).astype(rng.choice(dtypes)).reshape(s[::-1]).T for s in shapes]
        samples = [array if kind == "both" and n % 2 else tensor(array) for n, array in enumerate(arrays)]
        padded, lengths = map(np.asarray, collated(samples, pad=77))
        room = [[(0, most - size) for most, size in zip(np.max(shapes, 0), s, strict=True)] for s in shapes]
        expected = np.stack([np.pad(a, r, constant_values=77) for a, r in zip(arrays, room, strict=True)])
        np.testing.assert_array_equal(padded, expected, strict=True)
        assert lengths.tolist() == (shapes if axes > 1 else [size for (size,) in shapes])


def test_tensors_keep_their_type_and_their_gradients():
    torch = pytest.importorskip("torch")
    leaf = torch.ones(2, dtype=torch.bfloat16, requires_grad=True)
    (batch,) = IterableWrapper([[leaf, leaf[:1]]], deepcopy=False).collate(pad=-1, lengths=False)
    batch.sum().backward()
    assert (batch.dtype, batch.tolist(), leaf.grad.tolist()) == (torch.bfloat16, [[1, 1], [1, -1]], [2, 1])
    with pytest.raises(ValueError, match=r"torch\.uint8, cannot hold"):
        collated([torch.ones(1, dtype=torch.uint8)], pad=-1)


def test_large_batches_come_whole_from_a_worker():
    pipe = (
        IterableWrapper(range(1, 13))
        .map(lambda n: np.full(n * 20_000, n, "float32"))
        .batch(2)
        .collate(pad=-1)
    )
    with hr.Loader(pipe, workers=1) as loader:
        for n, (padded, lengths) in zip(range(1, 13, 2), loader, strict=True):
            assert lengths.tolist() == [n * 20_000, (n + 1) * 20_000]
            assert np.array_equal(padded[0], [n] * n * 20_000 + [-1] * 20_000)
            assert (padded[1] == n + 1).all()


def test_it_resumes():
    pipe = IterableWrapper(range(9)).map(lambda n: [n] * n).batch_by_length(16).collate(pad=0)
    assert sorted(n for _, lengths in check_resume(pipe, key=plain) for n in lengths) == list(range(9))


@pytest.mark.parametrize(
    ("samples", "pad", "message"),
    [
        ([{"x": [1]}, {"x": [1, 2]}], None, r"field \['x'\] to be of equal size.*length 1.*pad=\{'x': 0\}"),
        ([(0, {"x": np.ones(1)}), (0, {"x": np.ones(2)})], None, r"shape \(2,\).*pad=\{1: \{'x': 0\}\}"),
        ([{"x": [[1]]}, {"x": [[1, 2]]}], None, r"field \['x'\] to be.*pad=\{'x': 0\}"),
        ([[1], [1, 2]], None, r"each sample to be of equal size.*pad=0"),
        ([{"x": [1], "y": [1]}, {"x": [], "y": [1, 2]}], {"x": 0}, r"field \['y'\] to be of equal size"),
        ([{"x": ["a"]}, {"x": ["a", "b"]}], 0, r"field \['x'\] to be of equal size.*Convert it"),
        ([{"x": []}, {"x": ["a"]}], 0, r"field \['x'\] to be of equal size"),
        ([{"x": [1]}], {"y": 0}, r"names the field 'y', but the samples have only \['x'\]"),
        ([{"x": "text"}], {"x": 0}, r"field \['x'\] is 'text'"),
        ([np.ones(1)], {"x": 0}, "Give a number"),
        ([{"x": [1]}, {"x": None}], 0, r"field \['x'\] has None"),
        ([{"x": [1]}, {"x": ["1"]}], 0, r"field \['x'\] has \['1'\]"),
        ([{"x": [[1], [1, 2]]}], 0, "rows of one length"),
        ([np.ones(1), np.ones((1, 1))], 0, "1 axes in one sample and 2 in another"),
        ([{"x": [1]}, {"x": [1], "y": 2}], 0, "same keys"),
        ([{"x": [1], "x_lengths": 1}], 0, "which the samples have already"),
        ([np.ones(1, "uint16")], -100, "uint16, cannot hold"),
        ([[1]], 0.5, "int64, cannot hold"),
        ([[1]], float("nan"), "int64, cannot hold"),
        ([[True]], -1, "bool, cannot hold"),
        ([np.ones(1, "float16")], -1e9, "float16, cannot hold"),
        ([[1]], "0", "pad must be a number"),
    ],
)
def test_errors_name_the_field_and_the_way_out(samples, pad, message):
    with pytest.raises(hr.HeadraceError, match=message):
        collated(samples, pad=pad)


def test_pad_goes_with_neither_a_function_nor_packed_rows():
    with pytest.raises(ValueError, match="not both"):
        collated([[1]], pad=0, collate_fn=list)
    with pytest.raises(RuntimeError, match="without pad"):
        list(IterableWrapper([[1, 2]]).pack_tokens(4, boundaries="transformers").batch(2).collate(pad=0))


def test_labels_beside_ids_are_padded_with_what_losses_ignore():
    chats = IterableWrapper(
        [{"input_ids": [5], "labels": [5]}, {"input_ids": [6, 7], "labels": [6, 7]}]
    ).batch(2)
    [batch] = chats.collate(pad=9)
    assert (batch["input_ids"][0].tolist(), batch["labels"][0].tolist()) == ([5, 9], [5, -100])
    [batch] = chats.collate(pad={"input_ids": 9, "labels": 9})
    assert batch["labels"][0].tolist() == [5, 9]


def test_the_id_of_padding_never_goes_into_a_mask():
    names = (
        "input_ids",
        "attention_mask",
        "loss_mask",
        "token_type_ids",
        "decoder_input_ids",
        "special_tokens_mask",
    )
    examples = IterableWrapper([dict.fromkeys(names, [7] * size) for size in (1, 2)])
    [batch] = examples.batch(2).collate(pad=50256)
    assert [batch[name][0].tolist()[1] for name in names] == [50256, 0, 0, 0, 50256, 1]
