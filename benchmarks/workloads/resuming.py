"""The first batch after a resume at 90% of an epoch over shuffled shards, with no workers."""

import multiprocessing
import random
import tarfile
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from benchmarks.inputs import MINIATURE_RECORDS
from benchmarks.workload import Workload

SHARDS = 16
MEMBERS = 2500
BUFFER = 1000
BATCH = 32


class Shards(NamedTuple):
    paths: list[str]
    members: int
    """In each."""


def _shards(inputs):
    paths = [inputs.file(f"tiny-shards/{shard:02d}.tar") for shard in range(SHARDS)]
    return Shards(paths, MINIATURE_RECORDS if inputs.tiny else inputs.count(MEMBERS))


def _ten_times(shards):
    folder = tempfile.mkdtemp()
    links = {Path(folder, f"{n:03d}.tar"): path for n, path in enumerate(shards.paths * 10)}
    for link, path in links.items():
        link.symlink_to(path)
    return shards._replace(paths=list(map(str, links)))


def _interrupted(make_loader, shards):
    """Return a checkpoint, and the batch that came after it."""
    loader = make_loader(shards.paths)
    batches = iter(loader)
    for _ in islice(batches, len(shards.paths) * shards.members * 9 // 10 // BATCH):
        pass
    return loader.state_dict(), list(next(batches))


def _resuming(make_loader, shards):
    """The first run has a process of its own, so that nothing it has read or indexed is remembered."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other_process:
        state, expected = other_process.submit(_interrupted, make_loader, shards).result()

    def resume():
        loader = make_loader(shards.paths)
        loader.load_state_dict(state)
        if (batch := list(next(iter(loader)))) != expected:
            raise RuntimeError("The resumed loader gave another batch than the interrupted one.")
        return [len(batch)]

    return resume


def _headrace(paths):
    import headrace as hr

    members = hr.files(*paths).shuffle().load_from_archive().read_from_stream()
    return hr.Loader(members.shuffle(buffer_size=BUFFER).batch(BATCH), seed=0)


def _shuffled_members(paths):
    generator, buffer = random.Random(0), []
    for path in generator.sample(paths, len(paths)):
        with tarfile.open(path) as archive:
            for member in archive:
                buffer.append((member.name, archive.extractfile(member).read()))
                if len(buffer) == BUFFER:
                    yield buffer.pop(generator.randrange(BUFFER))
    yield from buffer


def _stateful(paths):
    from torch.utils.data import IterableDataset
    from torchdata.stateful_dataloader import StatefulDataLoader

    class Members(IterableDataset):
        def __iter__(self):
            return _shuffled_members(paths)

    return StatefulDataLoader(Members(), BATCH, collate_fn=list)


def headrace_resume(shards):
    return _resuming(_headrace, shards)


def headrace_ten_times_the_shards(shards):
    return _resuming(_headrace, _ten_times(shards))


def stateful_replay(shards):
    return _resuming(_stateful, shards)


ROWS = [
    Workload("resume", _shards, [headrace_resume, stateful_replay], target=20, prepares=True),
    Workload("resume-10x", _shards, [headrace_ten_times_the_shards, headrace_resume], 0.67, prepares=True),
]
