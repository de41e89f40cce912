"""The least Python that gives each row's checksum: about the limit for the language.

A sketch has no edge cases, checks no header or member, cannot resume and never waits for the disk.
It is no peer. It shows what headrace pays for doing those things.
"""

import csv
import hashlib
import http.client
import io
import mmap
import multiprocessing
import os
import random
import struct
from array import array
from contextlib import contextmanager
from functools import partial
from itertools import chain, cycle, islice, repeat
from operator import mod
from queue import Queue
from threading import Thread
from urllib.parse import urlsplit

from benchmarks.workloads import items, workers

BLOCK = 1 << 20
TEXT_BLOCK = 64 << 10
ITEMS_A_MESSAGE = 1000
SLOTS = 3
TAR_HEADER = struct.Struct("100s24x11s377x")
ZIP_ENTRY = struct.Struct("<20xIIH12xI")


def _batched(source, size):
    while batch := list(islice(source, size)):
        yield batch


def _shuffled(source, size):
    buffer = list(islice(source, size))
    words = chain.from_iterable(array("I", random.randbytes(4096)) for _ in repeat(None))
    for slot, item in zip(map(mod, words, repeat(size)), source, strict=False):
        yield buffer[slot]
        buffer[slot] = item
    random.shuffle(buffer)
    yield from buffer


def sketch_ints(count):
    numbers = map(items.double, filter(items.is_kept, map(items.increment, range(count))))
    return _batched(_shuffled(numbers, items.BUFFER), items.BATCH)


@contextmanager
def _open(path, buffer=BLOCK):
    from isal.isal_zlib import _GzipReader  # igzip.open adds a layer of Python to each read

    with io.FileIO(path) as file:
        yield io.BufferedReader(_GzipReader(file, BLOCK) if path.endswith(".gz") else file, buffer)


def sketch_tar(path, buffer=BLOCK):
    with _open(path, buffer) as file:
        read, unpack = file.read, TAR_HEADER.unpack
        while (header := read(512))[0]:
            name, size = unpack(header)
            yield name.rstrip(b"\0").decode(), read(size := int(size, 8))
            read(-size % 512)


def sketch_tar_of_large_members(path):
    return sketch_tar(path, 1024)  # so that a member is read straight into its bytes


def sketch_zip(path):
    from isal.isal_zlib import decompress

    with open(path, "rb", BLOCK) as file:
        file.seek(-10, os.SEEK_END)
        length, start = struct.unpack("<II", file.read(8))
        directory, at = os.pread(file.fileno(), length, start), 0
        while at < length:
            packed, size, name_length, offset = ZIP_ENTRY.unpack_from(directory, at)
            at += ZIP_ENTRY.size + name_length
            file.seek(offset + 30 + name_length)
            yield directory[at - name_length : at].decode(), decompress(file.read(packed), -15, size)


def _whole_lines(path):
    with _open(path) as file:
        while block := file.read(TEXT_BLOCK):
            yield block + file.readline()


def _lines(block):
    lines = block.decode().split("\n")
    lines.pop()
    return lines


def sketch_lines(path):
    return chain.from_iterable(map(_lines, _whole_lines(path)))


def sketch_jsonl(path):
    import msgspec

    return chain.from_iterable(map(msgspec.json.Decoder().decode_lines, _whole_lines(path)))


def sketch_csv(path):
    for lines in map(_lines, _whole_lines(path)):
        quoted = csv.reader([line for line in lines if '"' in line])
        for line in lines:
            yield next(quoted) if '"' in line else line.split(",")


def _on_a_thread(function, source):
    queue = Queue(4)

    def work():
        for item in iter(queue.get, None):
            function(item)

    (thread := Thread(target=work)).start()
    for item in source:
        queue.put(item)
    queue.put(None)
    thread.join()


def sketch_download(remote):
    url, digest = urlsplit(remote.url), hashlib.sha256()
    connection = http.client.HTTPConnection(url.netloc)
    connection.request("GET", url.path)
    with connection.getresponse() as response, remote.path.open("wb", 0) as file:
        blocks = iter(partial(response.read, BLOCK), b"")
        _on_a_thread(digest.update, filter(file.write, blocks))
    connection.close()
    if digest.hexdigest() != remote.sha256:
        raise ValueError(f"{remote.url} has the wrong checksum.")
    return [remote.path]


def sketch_unpack(remote):
    (archive,) = sketch_download(remote)
    paths = []

    def write(members):
        for name, data in members:
            paths.append(f"{archive.parent}/{name.replace('/', '-')}")
            with open(paths[-1], "wb", 0) as file:
                file.write(data)

    _on_a_thread(write, _batched(sketch_tar(str(archive)), 16))
    return paths


def _from_workers(work):
    """Yield each worker's number, connection and message, taking turns."""
    context, turns = multiprocessing.get_context("fork"), []
    for number in range(workers.WORKERS):
        near, far = context.Pipe()
        (process := context.Process(target=work, args=(number, far))).start()
        turns.append((number, near, process))
    ended = []
    while turns:
        number, connection, _ = turn = turns.pop(0)
        message = connection.recv()
        (ended if message is None else turns).append(turn)
        if message is not None:
            yield number, connection, message
    for _, connection, process in ended:
        connection.send(None)
        process.join()


def _finish(connection):
    connection.send(None)
    while connection.recv() is not None:
        pass


def sketch_workers_ints(count):
    def work(number, connection):
        batches = _batched(islice(range(count), number, None, workers.WORKERS), workers.BATCH)
        for message in _batched(batches, ITEMS_A_MESSAGE):
            connection.send(message)
        _finish(connection)

    return chain.from_iterable(message for _, _, message in _from_workers(work))


def _through_slots(samples_of, shape, dtype):
    import numpy

    layout = numpy.dtype((dtype, (workers.WORKERS, SLOTS, workers.BATCH, *shape)))
    (slots,) = numpy.frombuffer(mmap.mmap(-1, layout.itemsize), layout)

    def work(number, connection):
        samples = samples_of(number)
        for sent, slot in enumerate(cycle(range(SLOTS))):
            if sent >= SLOTS:
                connection.recv()  # the trainer is done with this slot
            size = 0
            for size, sample in enumerate(islice(samples, workers.BATCH), 1):
                slots[number, slot, size - 1] = sample
            if not size:
                break
            connection.send((slot, size))
        _finish(connection)

    for number, connection, (slot, size) in _from_workers(work):
        yield slots[number, slot, :size]
        connection.send(slot)


def sketch_workers_arrays(count):
    def samples_of(number):
        return map(workers.make_array, range(number, count, workers.WORKERS))

    return _through_slots(samples_of, (3, workers.SIDE, workers.SIDE), "float32")


def sketch_workers_jpegs(paths):
    def samples_of(number):
        members = chain.from_iterable(map(sketch_tar_of_large_members, paths[number :: workers.WORKERS]))
        return (workers.decode(data) for _, data in members)

    return _through_slots(samples_of, (workers.SIDE, workers.SIDE, 3), "uint8")


SKETCHES = {
    "ints": sketch_ints,
    "small.tar": sketch_tar,
    "small.tar.gz": sketch_tar,
    "small.zip": sketch_zip,
    "jpeg.tar": sketch_tar_of_large_members,
    "lines.txt.gz": sketch_lines,
    "data.jsonl.gz": sketch_jsonl,
    "data.csv": sketch_csv,
    "download": sketch_download,
    "unpack": sketch_unpack,
    "workers-ints": sketch_workers_ints,
    "workers-arrays": sketch_workers_arrays,
    "workers-jpegs": sketch_workers_jpegs,
}
