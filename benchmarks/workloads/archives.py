"""Every member of an archive, as ``(name, bytes)``."""

import gzip
import io
import tarfile
import zipfile

from benchmarks.workload import Workload, in_any_order, in_order

BUFFER = 1 << 20


def headrace_members(path):
    import headrace as hr

    return hr.Loader(hr.files(path).load_from_archive().read_from_stream())


def headrace_shuffled(path):
    import headrace as hr

    return hr.Loader(hr.files(path).load_from_archive().shuffle().read_from_stream())


def _read(member):
    name, stream = member
    return name, stream.read()


def _old_spelling(pipes, path):
    opened = pipes.FileOpener(pipes.IterableWrapper([path]), mode="b")
    return (opened.load_from_zip() if path.endswith(".zip") else opened.load_from_tar()).map(_read)


def headrace_old_spelling(path):
    import headrace as hr

    return hr.Loader(_old_spelling(hr.datapipes.iter, path))


def torchdata_pipes(path):
    import torchdata.datapipes.iter as pipes

    return _old_spelling(pipes, path)


def stdlib_tarfile(path):
    with tarfile.open(path) as archive:
        for member in archive:
            yield member.name, archive.extractfile(member).read()


def stdlib_tarfile_stream(path):
    with tarfile.open(path, "r|*") as archive:
        for member in archive:
            yield member.name, archive.extractfile(member).read()


def stdlib_zipfile(path):
    with zipfile.ZipFile(path) as archive:
        for info in archive.infolist():
            yield info.filename, archive.read(info)


def webdataset_members(path):
    from webdataset.tariterators import tar_file_iterator

    with open(path, "rb") as file:
        for member in tar_file_iterator(file):
            yield member["fname"], member["data"]


def _spdl(file):
    from spdl.io import iter_tarfile

    return iter_tarfile(file)


def _open(path):
    return (gzip.open if path.endswith(".gz") else open)(path, "rb")


def spdl_stream(path):
    return _spdl(_open(path))


def spdl_buffered(path):
    return _spdl(io.BufferedReader(gzip.open(path) if path.endswith(".gz") else io.FileIO(path), BUFFER))


def spdl_in_memory(path):
    with _open(path) as file:
        return _spdl(file.read())


def sizes_and_last_bytes(members):
    return [len(data) << 8 | data[-1] for _, data in members]


def _row(name, ways, target, *, prefix="", checksum=in_order):
    return Workload(
        prefix + name, lambda inputs: inputs.file(name), ways, target, sizes_and_last_bytes, checksum
    )


TAR = [
    headrace_members,
    torchdata_pipes,
    stdlib_tarfile,
    stdlib_tarfile_stream,
    webdataset_members,
    spdl_stream,
    spdl_buffered,
    spdl_in_memory,
]
SHUFFLED = [headrace_shuffled, headrace_members]

ROWS = [
    _row("small.tar", TAR, 0.5),
    _row("small.tar.gz", TAR, 2),
    _row("small.zip", [headrace_members, torchdata_pipes, stdlib_zipfile], 2.3),
    _row("jpeg.tar", TAR, 0.7),
    _row("small.tar", [headrace_old_spelling, torchdata_pipes], 8, prefix="old-"),
    _row("small.tar.gz", SHUFFLED, 0.5, prefix="shuffled-", checksum=in_any_order),
    _row("jpeg.tar.gz", SHUFFLED, 0.5, prefix="shuffled-", checksum=in_any_order),
]
