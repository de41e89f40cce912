"""A trace of one step 1,000 steps past a checkpoint, against resuming and making the items up to that step.

The records are shuffled, turned into their bytes, packed and batched, in four lanes. That is much less work
than tokenizing, so the trace's own cost shows more. Neither way has workers.
"""

import zlib
from functools import partial
from itertools import islice

from benchmarks.workload import Workload

STEPS = 1000
LANES = 4
BUFFER = 1000


def _ids(record):
    import numpy

    return numpy.frombuffer(record["text"].encode(), "uint8")


def records_and_steps(inputs):
    return inputs._replace(scale=0).file("data.jsonl"), inputs.count(STEPS)


def _checkpointed(path, steps):
    import headrace as hr

    documents = hr.files(path).parse_jsonl().cycle().shuffle(buffer_size=BUFFER).map(_ids)
    pipe = documents.pack_tokens(2048, separator=0).batch(8).collate()
    with hr.Loader(pipe, seed=0, lanes=LANES) as loader:
        for _ in islice(loader, STEPS // 10):
            pass
        return pipe, loader.state_dict(), steps


def _traced(pipe, state, steps):
    import headrace as hr

    (found,) = hr.trace(pipe, state, skip=steps)
    if not all(origin.unit == "line" for origin in found.origins):
        raise RuntimeError("The trace did not find the lines.")
    return [found.item]


def _made(pipe, state, steps):
    import headrace as hr

    with hr.Loader(pipe) as loader:
        loader.load_state_dict(state)
        return list(islice(loader, steps, steps + 1))


def headrace_trace(job):
    return partial(_traced, *_checkpointed(*job))


def headrace_items_between(job):
    return partial(_made, *_checkpointed(*job))


def notes(batches):
    return [zlib.crc32(memoryview(batch.__array__())) for batch in batches]


ROWS = [
    Workload(
        "trace",
        records_and_steps,
        [headrace_trace, headrace_items_between],
        target=0.5,
        consume=notes,
        prepares=True,
    )
]
