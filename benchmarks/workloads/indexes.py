"""Random access: an epoch in a global shuffle, and what its index costs.

- ``indexed-*.tar``: both sides have their index, made off the clock. Grain reads by an offset index with
  ``os.pread``, through ``MapDataset``; the fastest of three ways to iterate it counts, none with reader threads.
- ``indexed-*.gz``: the first epoch, with the index and the decompressed copy made on the clock, against
  headrace's ordered read.
- ``index-*``: building the index, against one ordered read that only counts the items.
"""

import os
import tarfile
from collections import deque

from benchmarks.workload import Workload, in_any_order
from benchmarks.workloads.archives import headrace_members, sizes_and_last_bytes


def _reader(path):
    import headrace as hr

    files = hr.files(path)
    if ".tar" in path or ".zip" in path:
        return files.load_from_archive().read_from_stream()
    files = files.decompress() if path.endswith(".gz") else files
    if ".csv" in path:
        return files.parse_csv()
    return files.parse_jsonl() if ".jsonl" in path else files.readlines(decode=True, return_path=False)


def headrace_first_epoch(path):
    import headrace as hr

    return hr.Loader(_reader(path).indexed().shuffle())


def headrace_later_epoch(path):
    len(_reader(path).indexed())
    return lambda: headrace_first_epoch(path)


class _ByOffset:
    def __init__(self, path):
        with tarfile.open(path) as archive:
            self._members = [(member.name, member.size, member.offset_data) for member in archive]
        self._descriptor = os.open(path, os.O_RDONLY)

    def __len__(self):
        return len(self._members)

    def __getitem__(self, index):
        name, size, offset = self._members[index]
        return name, os.pread(self._descriptor, size, offset)


def _grain(path, iterate):
    import grain

    source, options = _ByOffset(path), grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    return lambda: iterate(grain.MapDataset.source(source).shuffle(seed=0), options)


def grain_iterator(path):
    return _grain(path, lambda shuffled, options: shuffled.to_iter_dataset(options))


def grain_batched(path):
    def items(shuffled, options):
        batches = shuffled.batch(256, batch_fn=list).to_iter_dataset(options)
        return (item for batch in batches for item in batch)

    return _grain(path, items)


def grain_by_index(path):
    return _grain(path, lambda shuffled, options: (shuffled[index] for index in range(len(shuffled))))


def headrace_index(path):
    return [len(_reader(path).indexed())]


def headrace_one_read(path):
    import headrace as hr

    [(count, _)] = deque(enumerate(hr.Loader(_reader(path)), 1), 1)
    return [count]


def _row(prefix, name, ways, target, **options):
    return Workload(prefix + name, lambda inputs: inputs.file(name), ways, target, **options)


SHUFFLED = {"consume": sizes_and_last_bytes, "checksum": in_any_order}
AGAINST_GRAIN = [headrace_later_epoch, grain_iterator, grain_batched, grain_by_index]
AGAINST_ORDER = [headrace_first_epoch, headrace_members]
TARS = ("small.tar", "jpeg.tar")
INDEXED = (*TARS, "small.zip", "lines.txt", "data.csv", "data.jsonl")

ROWS = [
    *(_row("indexed-", name, AGAINST_GRAIN, 2, prepares=True, **SHUFFLED) for name in TARS),
    *(_row("indexed-", f"{name}.gz", AGAINST_ORDER, 0.334, **SHUFFLED) for name in TARS),
    *(_row("index-", name, [headrace_index, headrace_one_read], 0.77) for name in INDEXED),
]
