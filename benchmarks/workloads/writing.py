"""1 GB of samples, each a JPEG with a label and a caption, from memory to tar shards.

Each contender has two processes, which it starts inside the clock.
Only headrace waits for its shards to reach the disk, so a slow disk decides its time and not WebDataset's.
"""

import tarfile
import tempfile
import zlib
from functools import partial

from benchmarks.workload import Workload, in_any_order

COUNT = 10_000
SHARD_BYTES = 100_000_000
PROCESSES = 2


def jpegs_and_count(inputs):
    with tarfile.open(inputs._replace(scale=0).file("jpeg.tar")) as archive:
        return [archive.extractfile(member).read() for member in archive], inputs.count(COUNT)


def _sampler(jpegs):
    def sample(number):
        caption = {"caption": f"Photograph number {number}", "width": 500, "height": 375}
        return {
            "__key__": f"{number:08}",
            "jpg": jpegs[number % len(jpegs)],
            "cls": number % 1000,
            "json": caption,
        }

    return sample


def headrace_write(samples):
    import headrace as hr
    from headrace.datapipes.iter import IterableWrapper

    jpegs, count = samples
    pipe = IterableWrapper(range(count)).map(_sampler(jpegs))
    return hr.write(pipe, tempfile.mkdtemp() + "/{:05}.tar", max_size=SHARD_BYTES, workers=PROCESSES)


def _shard_writer(jpegs, numbers, folder):
    import webdataset

    with webdataset.ShardWriter(folder + "/%05d.tar", maxsize=SHARD_BYTES, verbose=0) as writer:
        for sample in map(_sampler(jpegs), numbers):
            writer.write(sample)


def _shards_in(folders):
    from pathlib import Path

    return [str(path) for folder in folders for path in Path(folder).iterdir()]


def webdataset_alone(samples):
    jpegs, count = samples
    _shard_writer(jpegs, range(count), folder := tempfile.mkdtemp())
    return _shards_in([folder])


def webdataset_processes(samples):
    """Each has its own writer and its share of the samples."""
    import multiprocessing

    import webdataset  # noqa: F401  (once, for both)

    (jpegs, count), folders = samples, [tempfile.mkdtemp() for _ in range(PROCESSES)]
    process = partial(multiprocessing.get_context("fork").Process, target=_shard_writer)
    writers = [process(args=(jpegs, range(n, count, PROCESSES), folder)) for n, folder in enumerate(folders)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    return _shards_in(folders)


def members_of(paths):
    """The two space their JSON differently, so it is compared by value."""
    import json

    notes = []
    for path in paths:
        with tarfile.open(path) as archive:
            for member in archive:
                data = archive.extractfile(member).read()
                data = json.dumps(json.loads(data)).encode() if member.name.endswith(".json") else data
                notes.append((member.name, zlib.crc32(data)))
    return in_any_order(notes)


ROWS = [
    Workload(
        "write",
        jpegs_and_count,
        [headrace_write, webdataset_alone, webdataset_processes],
        target=2,
        checksum=members_of,
        workers=PROCESSES,
    )
]
