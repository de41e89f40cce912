"""Batches that take 10 ms each, of which 2% stall for 0.5 s more, in order, from four workers.

The time is spent asleep, so the cores do not matter. Every contender keeps its default prefetch. The sketch is the
ideal: the same total, spread evenly over the workers. A loader whose workers have fixed shares cannot reach it,
since chance gives one of them more stalls than the others.
"""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.workload import Workload

BATCHES = 800
WORKERS = 4
SECONDS, STALL_SECONDS, STALLED = 0.01, 0.5, 0.02
SHAPE = 32, 3, 64, 64


def delays(inputs):
    """Return each batch's seconds."""
    import numpy  # noqa: F401  (here, so that no forked worker has to import it)

    if inputs.tiny:
        return [0] * 2 * WORKERS
    count = inputs.count(BATCHES)
    stalled = set(random.Random(0).sample(range(count), round(count * STALLED)))
    return [SECONDS + STALL_SECONDS * (number in stalled) for number in range(count)]


def _batch(delays, number):
    import numpy

    time.sleep(delays[number])
    return numpy.full(SHAPE, number % 251, "uint8")


def headrace_stalls(delays):
    import headrace as hr
    from headrace.datapipes.iter import IterableWrapper

    pipe = IterableWrapper(range(len(delays))).map(partial(_batch, delays))
    with hr.Loader(pipe, workers=WORKERS) as loader:
        yield from loader


def torch_stalls(delays):
    from torch.utils.data import DataLoader

    return DataLoader(range(len(delays)), None, num_workers=WORKERS, collate_fn=partial(_batch, delays))


def grain_stalls(delays):
    """Its threads have no fixed shares: whichever is free makes the next batch."""
    import grain

    batches = grain.MapDataset.range(len(delays)).map(partial(_batch, delays))
    return batches.to_iter_dataset(grain.ReadOptions(num_threads=WORKERS))


def sketch_even(delays):
    even = [sum(delays) / len(delays)] * len(delays)
    with ThreadPoolExecutor(WORKERS) as threads:
        yield from threads.map(partial(_batch, even), range(len(delays)))


ROWS = [
    Workload(
        "stalls",
        delays,
        [headrace_stalls, torch_stalls, grain_stalls, sketch_even],
        target=None,
        least_of_sketch=1 / 1.5,
        consume=lambda batches: [int(batch.reshape(-1)[::4096].sum()) for batch in batches],
        workers=WORKERS,
        is_real=True,
    )
]
