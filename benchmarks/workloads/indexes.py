"""Random access: an epoch in a global shuffle, and what its index costs.

- ``indexed-*.tar``: both sides have their index, made off the clock. Grain reads by an offset index with
  ``os.pread``, through ``MapDataset``; the fastest of three ways to iterate it counts, none with reader threads.
- ``indexed-*.gz``: the first epoch, with the index and the decompressed copy made on the clock, against
  headrace's ordered read.
- ``index-*``: building the index, against one ordered read that only counts the items. Three of these
  rows write their own input, off the clock:

  - ``index-samples``: one tar of 15,000 samples, each a label, some JSON and 1-4 KB of text, by ``.webdataset()``;
  - ``index-parquet``: 200,000 rows of two numbers and a short text. The copy that its index needs is on the clock;
  - ``index-shards``: 200 tars of 250 members of 1-4 KB, so that what each file costs shows.
"""

import io
import os
import random
import tarfile
from collections import deque

from benchmarks.workload import Workload, in_any_order
from benchmarks.workloads.archives import headrace_members, sizes_and_last_bytes


def _reader(path):
    import headrace as hr

    files = hr.files(path)
    if path.endswith(".parquet"):
        return files.parse_parquet()
    if path.endswith("samples.tar"):
        return files.load_from_archive().read_from_stream().webdataset()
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


def _text(draw, least, most):
    return draw.randbytes(draw.randrange(least, most) // 2).hex()


def _write_tar(path, members):
    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as archive:
        for name, text in members:
            info = tarfile.TarInfo(name)
            info.size = len(text)
            archive.addfile(info, io.BytesIO(text.encode()))


def _write_samples(folder, inputs, draw):
    sizes = {"cls": (2, 4), "json": (50, 900), "txt": (1024, 4096)}
    keys = range(inputs.count(15_000))
    members = ((f"{key:06}.{kind}", _text(draw, *sizes[kind])) for key in keys for kind in sizes)
    _write_tar(folder / "samples.tar", members)


def _write_parquet(folder, inputs, draw):
    import pyarrow.parquet

    ids = range(inputs.count(200_000))
    columns = {"id": ids, "score": [draw.random() for _ in ids], "text": [_text(draw, 20, 180) for _ in ids]}
    pyarrow.parquet.write_table(pyarrow.table(columns), folder / "rows.parquet", row_group_size=50_000)


def _write_shards(folder, inputs, draw):
    for shard in range(2 if inputs.tiny else inputs.count(200)):
        members = ((f"{shard:03}{number:03}.txt", _text(draw, 1024, 4096)) for number in range(250))
        _write_tar(folder / f"{shard:04}.tar", members)


def _written_row(name, pattern, write):
    def written(inputs):
        folder = inputs.root / name / ("tiny" if inputs.tiny else str(inputs.scale))
        if not folder.exists():
            folder.mkdir(parents=True)
            write(folder, inputs, random.Random(0))
            for path in folder.iterdir():
                os.utime(path, (1, 1))  # indexing waits a moment for a file that has only just been written
        return str(folder / pattern)

    return Workload(name, written, AGAINST_ONE_READ, 0.77)


def _row(prefix, name, ways, target, **options):
    return Workload(prefix + name, lambda inputs: inputs.file(name), ways, target, **options)


SHUFFLED = {"consume": sizes_and_last_bytes, "checksum": in_any_order}
AGAINST_GRAIN = [headrace_later_epoch, grain_iterator, grain_batched, grain_by_index]
AGAINST_ORDER = [headrace_first_epoch, headrace_members]
AGAINST_ONE_READ = [headrace_index, headrace_one_read]
TARS = ("small.tar", "jpeg.tar")
INDEXED = (*TARS, "small.zip", "lines.txt", "data.csv", "data.jsonl")

ROWS = [
    *(_row("indexed-", name, AGAINST_GRAIN, 2, prepares=True, **SHUFFLED) for name in TARS),
    *(_row("indexed-", f"{name}.gz", AGAINST_ORDER, 0.334, **SHUFFLED) for name in TARS),
    *(_row("index-", name, AGAINST_ONE_READ, 0.77) for name in INDEXED),
    _written_row("index-samples", "samples.tar", _write_samples),
    _written_row("index-parquet", "rows.parquet", _write_parquet),
    _written_row("index-shards", "*.tar", _write_shards),
]
