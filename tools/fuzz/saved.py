"""Arrow and Parquet, against pyarrow's own readers, and Mosaic shards, against their samples written again."""

import datetime
import io
import json
import shutil
import struct
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice, pairwise
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
from support.samples.saved import arrow, dataset_state, mds, mds_index, numbered, numbered_mds, write_files

import headrace as hr
from headrace._core.settings import Limits
from headrace._io.formats.arrow.rows import ArrowFile
from headrace._io.formats.mds.shards import Samples, Shard
from headrace._io.formats.parquet import ParquetFile
from headrace._io.streams.source import BytesSource
from tools.fuzz.documents import changed
from tools.fuzz.target import Outcome, Target, agree, expect, outcome, scratch

_LIMITS = Limits(max_record_bytes=1 << 20, expansion_grace_bytes=1 << 16)


def tables() -> Iterator[bytes]:
    tags, choices = pa.array([0, 1, 0], pa.int8()), [pa.array([1, 2, 3]), pa.array(["a", "b", "c"])]
    tensor = pa.fixed_shape_tensor(pa.int8(), [1, 2])
    table = pa.table(
        {
            "n": [1, None, 3],
            "s": ["a", "é", None],
            "view": pa.array(["longer than twelve bytes", None, ""], pa.string_view()),
            "kind": pa.array(["x", "y", "x"]).dictionary_encode(),
            "deep": [{"a": [1.5, None], "b": True}, None, {"a": [], "b": None}],
            "pair": pa.array([[1, 2], [3, 4], None], pa.list_(pa.int8(), 2)),
            "map": pa.array([[("k", 1)], [], None], pa.map_(pa.string(), pa.int8())),
            "day": [datetime.date(2020, 1, 1)] * 3,
            "none": pa.nulls(3),
            "runs": pa.RunEndEncodedArray.from_arrays([2, 3], ["a", None]),
            "views": pa.array([[1], None, [2, 3]], pa.list_view(pa.int8())),
            "dense": pa.UnionArray.from_dense(tags, pa.array([0, 0, 1], pa.int32()), choices),
            "sparse": pa.UnionArray.from_sparse(tags, choices),
            "price": [Decimal("1.5"), None, Decimal(2)],
            "time": pa.array([1, 2, None], pa.timestamp("ms", "UTC")),
            "tensor": pa.ExtensionArray.from_storage(tensor, pa.array([[1, 2]] * 3, tensor.storage_type)),
        }
    )
    growing = pa.chunked_array([pa.array(list(words)).dictionary_encode() for words in ("a", "ab", "abc")])
    for form in "stream", "file":
        for first in range(0, table.num_columns, 2):
            yield arrow(table.select([first, first + 1]), form, 2)
        yield arrow(pa.table({"growing": growing}), form, emit_dictionary_deltas=True)
        yield arrow(table.select(["n", "kind"]), form, 2, compression="zstd")


def _rows(data: bytes, first: int = 0) -> Iterator[str]:
    for _, rows in ArrowFile(BytesSource("a", data), None, _LIMITS, "a").blocks(first):
        yield from map(repr, rows)  # NaN is not equal to itself


def _by_pyarrow(data: bytes) -> Iterator[str]:
    options = pa.ipc.IpcReadOptions(use_threads=False)
    reader = (pa.ipc.open_file if data.startswith(b"ARROW1") else pa.ipc.open_stream)(data, options=options)
    yield from map(repr, reader.read_all().to_pylist())


def check_arrow(data: bytes) -> bool:
    ours = outcome(_rows(data))
    if ours.whole:  # pyarrow alone may crash on what was refused
        agree(ours, outcome(_by_pyarrow(data), (pa.ArrowException, OSError)))
        expect(outcome(_rows(data, 2)), Outcome(ours.items[2:], True))
    return ours.whole


def shards() -> Iterator[bytes]:
    image = struct.pack("<3I", 2, 1, 1) + b"Lab"
    values = {
        "ndarray": b"\x11\x04\x02\1\0\xff\xff",
        "ndarray:uint8:2": b"ab",
        "json": b'{"a": [1]}',
        "str_decimal": b"1.5",
        "pil": image,
        "list[pil]": struct.pack("<3I", 0, 1, len(image)) + image,
        "jpeg_array": struct.pack("<3I", 2, 1, 2) + b"abc",
    }
    yield numbered_mds(range(5))
    for encoding, data in values.items():
        yield mds({"a": (encoding, None), "b": ("uint8", 1)}, [[data, b"\1"]] * 2)


def _samples(data: bytes, as_bytes: bool) -> Iterator[dict]:
    shard = Shard(BytesSource("a", data), _LIMITS, "a")
    stored = [(name, "bytes" if as_bytes else encoding, size) for name, encoding, size in shard.stored]
    for _, samples in shard.blocks(Samples("a", stored, None, bytes), 0, shard.count):
        yield from samples


def check_mds(data: bytes) -> bool:
    """Values must decode or be refused. The columns' bytes, written again, must make the same samples."""
    outcome(_samples(data, False))
    ours = outcome(_samples(data, True))
    if ours.whole:
        count = int.from_bytes(data[:4], "little")
        offsets = struct.unpack_from(f"<{count + 1}I", data, 4)
        sizes = json.loads(data[8 + 4 * count : offsets[0]].decode(errors="replace"))["column_sizes"]
        written = [_written(list(sample.values()), sizes) for sample in ours.items]
        expect((written, offsets[-1]), ([data[start:end] for start, end in pairwise(offsets)], len(data)))
    return ours.whole


def _written(values: list[bytes], sizes: list[int | None]) -> bytes:
    lengths = [len(value) for value, size in zip(values, sizes, strict=True) if size is None]
    return struct.pack(f"<{len(lengths)}I", *lengths) + b"".join(values)


def parquet_files() -> Iterator[bytes]:
    columns = {
        "n": [1, None, 2**40, 4],
        "text": ["one", "é", "", "one"],
        "deep": [[{"a": b"x"}], [], None, []],
    }
    for options in {}, {"compression": "none", "store_schema": False}, {"data_page_version": "2.0"}:
        pq.write_table(pa.table(columns), file := io.BytesIO(), row_group_size=2, **options)
        yield file.getvalue()


def _parquet_rows(data: bytes, first: int = 0) -> Iterator[str]:
    for _, rows in ParquetFile(BytesSource("a", data), None, _LIMITS).blocks(first):
        yield from map(repr, rows)


def _parquet_by_pyarrow(data: bytes) -> Iterator[str]:
    yield from map(repr, pq.ParquetFile(io.BytesIO(data)).read(use_threads=False).to_pylist())


def check_parquet(data: bytes) -> bool:
    ours = outcome(islice(_parquet_rows(data), 1000))
    if ours.whole and len(ours.items) < 1000:
        agree(ours, outcome(_parquet_by_pyarrow(data), (pa.ArrowException, OSError)))
        expect(outcome(_parquet_rows(data, 3)), Outcome(ours.items[3:], True))
    return ours.whole


def with_bytes_changed(mutated: bytes, original: bytes, random: Random) -> bytes:
    """Keep the length, since the footer holds offsets."""
    data = bytearray(original or b"a")
    for _ in range(random.randint(1, 3)):
        data[random.randrange(len(data))] = random.choice((0, 1, 2, 0x7F, 0xFF, random.randrange(256)))
    return bytes(data)


def check_folder(data: bytes) -> bool:
    """The input is both a ``state.json`` and an ``index.json``. No sample may come twice."""
    found = []
    for reader, manifest, shards in (
        ("parse_arrow", "state.json", {f"{n}.arrow": arrow(numbered([n])) for n in range(2)}),
        ("parse_mds", "index.json", {f"{n}.mds": numbered_mds([n]) for n in range(2)}),
    ):
        shutil.rmtree(folder := Path(scratch().name, "saved"), ignore_errors=True)
        write_files(folder, shards | {manifest: data})
        found.append(ours := outcome(getattr(hr.files(folder), reader)()))
        expect(ours.items, [row for row in numbered(range(2)) if row in ours.items])
    return Outcome(numbered(range(2)), True) in found


def manifests() -> list[bytes]:
    return [dataset_state("0.arrow", "1.arrow"), mds_index("0.mds", "1.mds")]


FOLDER = Target(manifests, check_folder, changed)
PARQUET = Target(parquet_files, check_parquet, with_bytes_changed)
ARROW = Target(tables, check_arrow)
MDS = Target(shards, check_mds)
