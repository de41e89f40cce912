"""Batches from two workers. Each contender starts its workers inside the clock."""

import io
import tarfile
from functools import partial
from itertools import chain, islice

from benchmarks.workload import Workload, in_any_order

WORKERS = 2
BATCH = 32
SIDE = 224


def make_array(number):
    import numpy

    return numpy.full((3, SIDE, SIDE), number, numpy.float32)


def decode(data):
    import numpy
    from PIL import Image

    return numpy.array(Image.open(io.BytesIO(data)).resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def _decode_member(member):
    return decode(member[1].read())


def _stack(arrays):
    import numpy

    return numpy.stack(arrays)


def _load_batch(load, keys):
    return _stack([load(key) for key in keys])


def _batched(items):
    items = iter(items)
    return iter(lambda: list(islice(items, BATCH)), [])


def _ints(pipes, count):
    return pipes.IterableWrapper(range(count)).sharding_filter().batch(BATCH)


def _arrays(pipes, count):
    return pipes.IterableWrapper(range(count)).sharding_filter().map(make_array).batch(BATCH).collate()


def _headrace(pipe):
    import headrace as hr

    with hr.Loader(pipe, workers=WORKERS) as loader:
        yield from loader


def headrace_ints(count):
    import headrace as hr

    return _headrace(_ints(hr.datapipes.iter, count))


def headrace_arrays(count):
    import headrace as hr

    return _headrace(_arrays(hr.datapipes.iter, count))


def headrace_jpegs(paths):
    import headrace as hr

    members = hr.files(*paths).sharding_filter().load_from_archive()
    return _headrace(members.map(_decode_member).batch(BATCH).collate())


def _dataloader2(pipe):
    from torchdata.dataloader2 import DataLoader2, MultiProcessingReadingService

    with DataLoader2(pipe, reading_service=MultiProcessingReadingService(num_workers=WORKERS)) as loader:
        yield from loader


def torchdata_ints(count):
    import torchdata.datapipes.iter as pipes

    return _dataloader2(_ints(pipes, count))


def torchdata_arrays(count):
    import torchdata.datapipes.iter as pipes

    return _dataloader2(_arrays(pipes, count))


def torchdata_jpegs(paths):
    import torchdata.datapipes.iter as pipes

    members = pipes.IterableWrapper(paths).sharding_filter().open_files(mode="b").load_from_tar()
    return _dataloader2(members.map(_decode_member).batch(BATCH).collate())


def _dataloader(keys, samples_of, **options):
    """Each worker takes its share of the keys."""
    from torch.utils.data import DataLoader, IterableDataset, get_worker_info

    class Samples(IterableDataset):
        def __iter__(self):
            return samples_of(keys[get_worker_info().id :: WORKERS])

    return DataLoader(Samples(), BATCH, num_workers=WORKERS, **options)


def torch_ints(count):
    return _dataloader(range(count), iter, collate_fn=list)


def torch_ints_prefetching(count):
    return _dataloader(range(count), iter, collate_fn=list, prefetch_factor=64)


def torch_arrays(count):
    return _dataloader(range(count), partial(map, make_array))


def _tarfile_members(paths):
    for path in paths:
        with tarfile.open(path) as archive:
            for member in archive:
                yield archive.extractfile(member).read()


def _tarfile_images(paths):
    return map(decode, _tarfile_members(paths))


def torch_jpegs(paths):
    return _dataloader(paths, _tarfile_images)


def webdataset_jpegs(paths):
    import webdataset as wds

    images = wds.WebDataset(paths, shardshuffle=False).map(lambda sample: decode(sample["jpg"]))
    return wds.WebLoader(images, batch_size=BATCH, num_workers=WORKERS)


def _spdl(source, add_steps):
    from spdl.pipeline import PipelineBuilder

    pipeline = (
        add_steps(PipelineBuilder().add_source(source))
        .add_sink(2 * WORKERS)
        # The source and the last step need threads too.
        .build(num_threads=WORKERS + 2, task_hook_factory=lambda stage: [], use_thread_output_queue=True)
    )
    with pipeline.auto_stop():
        yield from pipeline.get_iterator()


def _spdl_by_sample(keys, load):
    return _spdl(keys, lambda steps: steps.pipe(load, concurrency=WORKERS).aggregate(BATCH).pipe(_stack))


def _spdl_by_batch(keys, load_batch):
    return _spdl(_batched(keys), lambda steps: steps.pipe(load_batch, concurrency=WORKERS))


def _spdl_members(paths):
    from spdl.io import iter_tarfile

    for path in paths:
        with open(path, "rb") as file:
            for _, data in iter_tarfile(file):
                yield data


def spdl_ints(count):
    return _spdl(_batched(range(count)), lambda steps: steps)


def spdl_ints_in_subprocesses(count):
    from spdl.pipeline import iterate_in_subprocess

    shares = [partial(_batched, range(worker, count, WORKERS)) for worker in range(WORKERS)]
    workers = [iterate_in_subprocess(share, buffer_size=64, mp_context="fork") for share in shares]
    return chain.from_iterable(zip(*workers, strict=True))


def spdl_arrays_by_sample(count):
    return _spdl_by_sample(range(count), make_array)


def spdl_arrays_by_batch(count):
    return _spdl_by_batch(range(count), partial(_load_batch, make_array))


def spdl_jpegs_by_sample(paths):
    return _spdl_by_sample(_spdl_members(paths), decode)


def spdl_jpegs_by_batch(paths):
    return _spdl_by_batch(_spdl_members(paths), partial(_load_batch, decode))


def _nodes(keys, load):
    from torchdata import nodes

    batches = nodes.Batcher(nodes.IterableWrapper(keys), BATCH, drop_last=False)
    return nodes.Loader(nodes.ParallelMapper(batches, partial(_load_batch, load), WORKERS, method="thread"))


def nodes_ints(count):
    from torchdata import nodes

    batches = nodes.IterableWrapper(_batched(range(count)))
    return nodes.Loader(nodes.ParallelMapper(batches, list, WORKERS, method="process", prebatch=256))


def nodes_arrays(count):
    return _nodes(range(count), make_array)


def nodes_jpegs(paths):
    return _nodes(_tarfile_members(paths), decode)


def grain_arrays(count):
    import grain

    batches = grain.MapDataset.range(count).map(make_array).batch(BATCH)
    return batches.to_iter_dataset(grain.ReadOptions(num_threads=WORKERS, prefetch_buffer_size=2 * WORKERS))


def _array_count(inputs):
    make_array(0)  # here, so that no forked worker has to import NumPy
    return inputs.count(6400)


def _jpeg_shards(inputs):
    paths = [inputs.file(f"jpeg-shards/{shard:02d}.tar") for shard in range(8)]
    next(_tarfile_images(paths))  # here, so that no forked worker has to import Pillow's decoder
    return paths


def _sample_notes(batches):
    """Read a value from each page of each sample: a batch must have reached this process to count."""
    import numpy

    notes = []
    for batch in map(numpy.asarray, batches):
        values = batch.reshape(len(batch), -1)[:, :: 4096 // batch.itemsize]
        notes += [(len(batch), total) for total in values.sum(axis=1, dtype=float).tolist()]
    return notes


ROWS = [
    Workload(
        "workers-ints",
        lambda inputs: inputs.count(320_000),
        [
            headrace_ints,
            torchdata_ints,
            torch_ints,
            torch_ints_prefetching,
            spdl_ints,
            spdl_ints_in_subprocesses,
            nodes_ints,
        ],
        target=1.3,
        workers=WORKERS,
        consume=lambda batches: list(map(sum, batches)),
        checksum=lambda sums: f"{len(sums)}:{sum(sums)}",
    ),
    Workload(
        "workers-arrays",
        _array_count,
        [
            headrace_arrays,
            torchdata_arrays,
            torch_arrays,
            spdl_arrays_by_sample,
            spdl_arrays_by_batch,
            nodes_arrays,
            grain_arrays,
        ],
        target=1.2,
        workers=WORKERS,
        consume=_sample_notes,
        checksum=in_any_order,
    ),
    Workload(
        "workers-jpegs",
        _jpeg_shards,
        [
            headrace_jpegs,
            torchdata_jpegs,
            torch_jpegs,
            webdataset_jpegs,
            spdl_jpegs_by_sample,
            spdl_jpegs_by_batch,
            nodes_jpegs,
        ],
        target=1,
        workers=WORKERS,
        consume=_sample_notes,
        checksum=in_any_order,
    ),
]
