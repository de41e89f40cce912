"""The index of a Parquet file, and the copy of the rows that it points into. The rules are those of ``indexes``.

An input is a byte that chooses the table and what to replace, and then an index file or the body of a copy.
"""

import io
import json
import zlib
from datetime import date
from decimal import Decimal
from functools import cache
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq

from tools.fuzz import indexes
from tools.fuzz.indexes import Case, amended, built, judge, parts, replace, sealed
from tools.fuzz.target import Target

_PLAIN = {"n": [1, None, 2**40], "text": ["one", "é", ""], "nested": [[{"a": b"x"}], [], None]}
_DAYS = [date(2020, 1, 2), None, date(1969, 12, 31)]
# MessagePack holds the first. A date or a decimal makes a copy of Arrow streams.
_TABLES = [
    _PLAIN,
    _PLAIN | {"day": _DAYS},
    {
        "price": [Decimal("1.5"), Decimal("-2.25"), None],
        "kinds": pa.array([["a"], ["b", "a"], []], pa.list_(pa.dictionary(pa.int32(), pa.string()))),
        "tags": pa.array([[("k", 1)], [], None], pa.map_(pa.string(), pa.int8())),
    },
]
_INDEX, _DAMAGED_COPY, _FORGED_COPY = _CHANGES = range(3)


def _parquet(columns: dict) -> bytes:
    pq.write_table(pa.table(columns), file := io.BytesIO(), row_group_size=2)
    return file.getvalue()


CHOICES = [((_parquet(columns), "parquet"), change) for columns in _TABLES for change in _CHANGES]


@cache
def _copy(case: Case) -> tuple[Path, bytes]:
    [path] = built(*case)[0].parent.glob("copy-*")
    return path, path.read_bytes()


def check(data: bytes) -> bool:
    if not data:
        return False
    (case, change), body = CHOICES[data[0] % len(CHOICES)], data[1:]
    (index_path, index, _), (path, copy) = built(*case), _copy(case)
    if change == _INDEX:
        replace(path, copy)
        return indexes.check_index(case, body)
    sound, text = parts(copy)
    copy = sealed(body, text)
    if change == _FORGED_COPY:
        about = {"size": len(body), "crc": zlib.crc32(body)}
        copy = amended(copy, **about)
        index = amended(index, copy=json.loads(parts(index)[1])["copy"] | about)
    replace(path, copy)
    replace(index_path, index)
    return judge(case, change == _FORGED_COPY and body != sound)


def reshape(mutated: bytes, original: bytes, random: Random) -> bytes:
    """Often change a few bytes of a sound copy. Compiled code parses that, so coverage is no guide there."""
    if original and CHOICES[original[0] % len(CHOICES)][1] == _INDEX and random.random() < 0.6:
        return indexes.reshape(mutated, original, random)
    number = random.choice([number for number, (_, change) in enumerate(CHOICES) if change != _INDEX])
    data = bytearray(_seed(number))
    for _ in range(random.randint(1, 3)):
        data[random.randrange(1, len(data))] = random.choice((0, 1, 0x7F, 0xFF, random.randrange(256)))
    return bytes(data)


def _seed(number: int) -> bytes:
    case, change = CHOICES[number]
    return bytes([number]) + (indexes.seed_of(case) if change == _INDEX else parts(_copy(case)[1])[0])


PARQUET_INDEX = Target(lambda: map(_seed, range(len(CHOICES))), check, reshape)
