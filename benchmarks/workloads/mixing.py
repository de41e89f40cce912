"""Mixing and token packing, against Grain.

``mix`` takes 200,000 ints from three endless sources weighted 6:3:1. The draws differ between contenders, so
the checksum holds the count, each source's share to the nearest 5%, and whether each kept its order.

The ``pack-`` rows pack 20,000 documents in memory, int64 arrays of 1 to 600 tokens, into rows of 2,048, each
with its segment ids and positions. For concatenation the checksum covers each row's sum of tokens and number of
segments. Best fit lays rows out differently, so there it covers the totals of tokens, segments and positions.
headrace fits 1,000 documents at a time, and Grain has about the rows that those fill, 128, or else 16.

Grain reads with its threads off, which is its fastest setting for data in memory.
"""

from itertools import islice

from benchmarks.workload import Workload

WEIGHTS = (0.6, 0.3, 0.1)
SOURCE = 1_000_000
LENGTH = 2048


def sources():
    return [range(number * SOURCE, (number + 1) * SOURCE) for number in range(len(WEIGHTS))]


def _unthreaded(dataset):
    import grain

    return dataset.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))


def _grain_sources():
    import grain

    return [grain.MapDataset.range(source.start, source.stop).repeat() for source in sources()]


def headrace_mix(count):
    import headrace as hr

    pipes = map(hr.datapipes.iter.IterableWrapper, sources())
    return islice(hr.Loader(hr.mix(dict(zip(pipes, WEIGHTS, strict=True)), until="forever"), seed=0), count)


def grain_map_mix(count):
    import grain

    return islice(_unthreaded(grain.MapDataset.mix(_grain_sources(), WEIGHTS)), count)


def grain_iter_mix(count):
    import grain

    return islice(grain.IterDataset.mix([_unthreaded(source) for source in _grain_sources()], WEIGHTS), count)


def shares_and_order(items):
    parts = [[item for item in items if item in source] for source in sources()]
    in_order = all(part == list(source[: len(part)]) for part, source in zip(parts, sources(), strict=True))
    return f"{len(items)}:{[5 * round(20 * len(part) / len(items)) for part in parts]}:{in_order}"


def documents(inputs):
    from random import Random

    import numpy

    draw = Random(0)
    sizes = [draw.randint(1, 600) for _ in range(inputs.count(20_000))]
    return [numpy.arange(size, dtype="int64") + draw.randint(1, 49_000) for size in sizes]


def _headrace_rows(arrays, method):
    import headrace as hr

    source = hr.datapipes.iter.IterableWrapper(arrays, deepcopy=False)
    rows = hr.Loader(source.pack_tokens(LENGTH, method=method, boundaries=True))
    return ((row["input_ids"], row["segment_ids"], row["position_ids"]) for row in rows)


def _grain_rows(arrays, packer, **options):
    import grain

    source = _unthreaded(grain.MapDataset.source([{"ids": array} for array in arrays]))
    rows = getattr(grain.experimental, packer)(source, length_struct={"ids": LENGTH}, **options)
    return ((row["ids"], row["ids_segment_ids"], row["ids_positions"]) for row in rows)


def headrace_concat(arrays):
    return _headrace_rows(arrays, "concat")


def grain_concat(arrays):
    return _grain_rows(arrays, "ConcatThenSplitIterDataset")


def headrace_best_fit(arrays):
    return _headrace_rows(arrays, "best_fit")


def grain_best_fit(arrays):
    return _grain_rows(arrays, "BestFitPackIterDataset", num_packing_bins=128, shuffle_bins=False)


def grain_best_fit_few_bins(arrays):
    return _grain_rows(arrays, "BestFitPackIterDataset", num_packing_bins=16, shuffle_bins=False)


ROWS = [
    Workload(
        "mix",
        lambda inputs: inputs.count(200_000),
        [headrace_mix, grain_map_mix, grain_iter_mix],
        target=3,
        checksum=shares_and_order,
    ),
    Workload(
        "pack-concat",
        documents,
        [headrace_concat, grain_concat],
        target=3,
        consume=lambda rows: [(int(ids.sum()), int(segments.max())) for ids, segments, _ in rows],
    ),
    Workload(
        "pack-best-fit",
        documents,
        [headrace_best_fit, grain_best_fit, grain_best_fit_few_bins],
        target=3,
        consume=lambda rows: [(ids.sum(), segments.max(), places.sum()) for ids, segments, places in rows],
        checksum=lambda notes: str([sum(map(int, column)) for column in zip(*notes, strict=True)]),
    ),
]
