"""200 tar shards of JPEGs, streamed from an S3 server with 30 ms added to each request.

The shards hold the 2,000 images of ``jpeg.tar``. The run starts SeaweedFS (``weed`` must be on PATH) and the
delaying proxy of ``bucket.py``, once for all. The proxy adds nothing for a new connection. Every contender
groups the members into samples and hands each image's length to the trainer, in batches of 32, with nothing
decoded or cached. Each has two worker processes, started inside the clock, or in the ``-alone`` rows none.

headrace reads by http in one row, and in the next lists the bucket and signs each request. The peers' ways are
the same in both, and the fastest counts. WebDataset reads by http, with its default, curl, and with urllib,
which starts no process. Hugging Face streaming reads by http, and needs aiohttp for that. By s3, datasets 5.2
fails with s3fs 2026.9 (unexpected keyword ``block_size``).
"""

import io
import tarfile
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from benchmarks import bucket
from benchmarks.workload import Workload, in_any_order

SHARDS, MINIATURE_SHARDS, BATCH = 200, 4, 32
PATTERN = f"s3://{bucket.NAME}/*.tar"


class Shards(NamedTuple):
    endpoint: str
    count: int
    workers: int

    @property
    def urls(self):
        return [f"{self.endpoint}/{bucket.NAME}/{number:03}.tar" for number in range(self.count)]

    @property
    def options(self):
        keys = {"key": bucket.KEY, "secret": bucket.KEY, "client_kwargs": {"region_name": "us-east-1"}}
        return {"endpoint_url": self.endpoint, **keys}


def _shards(inputs, count):
    """At a larger scale, the same shards are there many times over."""
    shards = []
    with tarfile.open(inputs._replace(scale=0).file("jpeg.tar")) as images:
        members = images.getmembers()
        for number in range(count):
            with tarfile.open(fileobj=(shard := io.BytesIO()), mode="w") as archive:
                for member in members[number::count]:
                    archive.addfile(member, images.extractfile(member))
            shards.append(shard.getvalue())
    return {f"{number:03}.tar": shards[number % count] for number in range(inputs.count(count))}


@contextmanager
def buckets(inputs):
    """The miniature has a server of its own, so that no client is warm."""
    with (
        bucket.serving(_shards(inputs._replace(tiny=True), MINIATURE_SHARDS)) as miniature,
        bucket.serving(_shards(inputs, SHARDS)) as full,
    ):
        (inputs.root / f"buckets-{inputs.scale}").write_text(f"{miniature} {full}")
        yield


def served(inputs, workers):
    miniature, full = (inputs.root / f"buckets-{inputs.scale}").read_text().split()
    if inputs.tiny:
        return Shards(miniature, MINIATURE_SHARDS, workers)
    return Shards(full, inputs.count(SHARDS), workers)


def _length(sample):
    return len(sample[".jpg"])


def _headrace(files, workers):
    import headrace as hr

    samples = files.load_from_archive().read_from_stream().webdataset()
    with hr.Loader(samples.map(_length).batch(BATCH), workers=workers) as loader:
        yield from loader


def headrace_http(shards):
    import headrace as hr

    return _headrace(hr.files(shards.urls), shards.workers)


def headrace_s3(shards):
    import headrace as hr

    return _headrace(hr.files(PATTERN, storage_options=shards.options), shards.workers)


def _webdataset(shards):
    import webdataset as wds

    lengths = wds.WebDataset(shards.urls, shardshuffle=False).map(lambda sample: len(sample["jpg"]))
    return wds.WebLoader(lengths, batch_size=BATCH, num_workers=shards.workers, collate_fn=list)


def webdataset_curl(shards):
    return _webdataset(shards)


def webdataset_urllib(shards):
    from urllib.request import urlopen

    import webdataset as wds

    wds.gopen_schemes["http"] = lambda url, *arguments, **options: urlopen(url)
    return _webdataset(shards)


def datasets_streaming(shards):
    import datasets
    from torch.utils.data import DataLoader

    kinds = {"__key__": "string", "__url__": "string", "jpg": "binary"}  # so that it decodes nothing
    features = datasets.Features({name: datasets.Value(kind) for name, kind in kinds.items()})
    rows = datasets.load_dataset(
        "webdataset", data_files=shards.urls, split="train", streaming=True, features=features
    )
    return DataLoader(
        rows, BATCH, num_workers=shards.workers, collate_fn=lambda batch: [len(row["jpg"]) for row in batch]
    )


ROWS = [
    Workload(
        f"stream-{route}{suffix}",
        partial(served, workers=workers),
        [way, webdataset_curl, webdataset_urllib, datasets_streaming],
        target=2,
        consume=lambda batches: [length for batch in batches for length in batch],
        checksum=in_any_order,
        workers=workers,
        services=buckets,
        same_peers_as=f"stream-http{suffix}" if route == "s3" else None,
    )
    for suffix, workers in (("", 2), ("-alone", 0))
    for route, way in (("http", headrace_http), ("s3", headrace_s3))
]
