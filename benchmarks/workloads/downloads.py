"""A URL to local paths, verified by SHA-256, with nothing cached."""

import hashlib
import tarfile
import urllib.request
import zlib
from pathlib import Path

from benchmarks.workload import Workload, in_any_order

BLOCK = 1 << 20


def headrace_download(remote):
    import headrace as hr

    return hr.Loader(hr.download(remote.url, sha256=remote.sha256))


def headrace_unpack(remote):
    import headrace as hr

    return hr.Loader(hr.download(remote.url, sha256=remote.sha256).unpack())


def torchdata_download(remote):
    from torchdata.datapipes.iter import IterableWrapper

    # Read whole: its savers cannot take chunks, and a stream is hashed line by line.
    body = IterableWrapper([remote.url]).read_from_http().read_from_stream()
    checked = body.check_hash({remote.url: remote.sha256})
    return checked.save_to_disk(mode="wb", filepath_fn=lambda url: str(remote.path))


def torchdata_unpack(remote):
    members = torchdata_download(remote).open_files(mode="b").load_from_tar().read_from_stream()
    # A member's name starts with its archive's path, which is a file.
    return members.save_to_disk(mode="wb", filepath_fn=lambda name: name.replace(".tar.gz", ""))


def _retrieve(remote, **options):
    import pooch

    downloader = pooch.HTTPDownloader(chunk_size=BLOCK)
    return pooch.retrieve(
        remote.url, remote.sha256, path=remote.path.parent, downloader=downloader, **options
    )


def pooch_retrieve(remote):
    return [_retrieve(remote)]


def pooch_untar(remote):
    import pooch

    return _retrieve(remote, processor=pooch.Untar())


def stdlib_urllib(remote):
    digest = hashlib.sha256()
    with urllib.request.urlopen(remote.url) as response, remote.path.open("wb") as file:
        while block := response.read(BLOCK):
            digest.update(block)
            file.write(block)
    if digest.hexdigest() != remote.sha256:
        raise ValueError(f"{remote.url} has the wrong checksum.")
    return [remote.path]


def stdlib_extractall(remote):
    (path,) = stdlib_urllib(remote)
    with tarfile.open(path) as archive:
        archive.extractall(path.parent, filter="data")
        return [path.parent / member.name for member in archive if member.isfile()]


def contents(paths):
    return in_any_order([zlib.crc32(Path(path).read_bytes()) for path in paths])


ROWS = [
    Workload(
        "download",
        lambda inputs: inputs.remote("random.bin", times=50),
        [headrace_download, torchdata_download, pooch_retrieve, stdlib_urllib],
        target=1,
        checksum=contents,
        max_growth_mib=32,
    ),
    Workload(
        "unpack",
        lambda inputs: inputs.remote("jpeg.tar.gz"),
        [headrace_unpack, torchdata_unpack, pooch_untar, stdlib_extractall],
        target=1.5,
        checksum=contents,
    ),
]
