"""The cost of the engine alone: ints through map, filter, map, shuffle and batch."""

from benchmarks.workload import Workload

BUFFER = 1000
BATCH = 32


def increment(number):
    return number + 1


def is_kept(number):
    return number % 3 != 0


def double(number):
    return number * 2


def _chain(pipe):
    return pipe.map(increment).filter(is_kept).map(double).shuffle(buffer_size=BUFFER).batch(BATCH)


def headrace_loader(count):
    import headrace as hr

    return hr.Loader(_chain(hr.datapipes.iter.IterableWrapper(range(count))))


def torchdata_pipes(count):
    from torchdata.datapipes.iter import IterableWrapper

    return _chain(IterableWrapper(range(count)))


def webdataset_pipeline(count):
    import webdataset as wds

    return wds.DataPipeline(
        lambda: range(count),
        wds.map(increment),
        wds.select(is_kept),
        wds.map(double),
        wds.shuffle(BUFFER, initial=BUFFER),
        wds.batched(BATCH, collation_fn=None),
    )


# Grain is no contender here: with its threads off, it is still slower than TorchData.
ROWS = [
    Workload(
        "ints",
        lambda inputs: inputs.count(1_000_000),
        [headrace_loader, torchdata_pipes, webdataset_pipeline],
        target=1.7,
        consume=lambda batches: list(map(sum, batches)),
        checksum=lambda sums: f"{len(sums)}:{sum(sums)}",
    )
]
