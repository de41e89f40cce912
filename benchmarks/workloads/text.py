"""Lines as strings without their ends, JSON lines as dicts, and CSV rows as sequences of strings."""

import csv
import gzip
import io
import json
from itertools import chain

from benchmarks.workload import Workload

ARROW_BATCH = 10_000
BUFFER = 1 << 20


def headrace_lines(path):
    import headrace as hr

    return hr.Loader(hr.files(path).decompress().readlines(decode=True, return_path=False))


def headrace_jsonl(path):
    import headrace as hr

    return hr.Loader(hr.files(path).decompress().parse_jsonl())


def headrace_csv(path):
    import headrace as hr

    return hr.Loader(hr.files(path).parse_csv())


def _opened_by_torchdata(path, mode):
    from torchdata.datapipes.iter import FileOpener, IterableWrapper

    return FileOpener(IterableWrapper([path]), mode=mode)


def torchdata_lines(path):
    return _opened_by_torchdata(path, "b").decompress().readlines(decode=True, return_path=False)


def torchdata_jsonl(path):
    return torchdata_lines(path).map(json.loads)


def torchdata_csv(path):
    return _opened_by_torchdata(path, "t").parse_csv()


def stdlib_gzip(path):
    with gzip.open(path, "rt", encoding="utf-8", newline="\n") as file:
        for line in file:
            yield line.rstrip("\n")


def stdlib_gzip_buffered(path):
    with io.BufferedReader(gzip.open(path), BUFFER) as file:
        for line in file:
            yield line.decode().rstrip("\n")


def stdlib_gzip_in_memory(path):
    with open(path, "rb") as file:
        return gzip.decompress(file.read()).decode().splitlines()


def stdlib_json(path):
    with gzip.open(path, "rt", encoding="utf-8", newline="\n") as file:
        yield from map(json.loads, file)


def stdlib_json_in_memory(path):
    return map(json.loads, stdlib_gzip_in_memory(path))


def stdlib_csv(path):
    return csv.reader(open(path, encoding="utf-8", newline=""))  # closed when the reader is dropped


def _arrow_tables(builder, path, **options):
    """Stream in Arrow batches, so that the dataset does no work for each row."""
    from datasets import load_dataset

    dataset = load_dataset(builder, data_files=path, split="train", streaming=True, **options)
    return dataset.with_format("arrow").iter(ARROW_BATCH)


def datasets_lines(path):
    return chain.from_iterable(table["text"].to_pylist() for table in _arrow_tables("text", path))


def datasets_jsonl(path):
    return chain.from_iterable(table.to_pylist() for table in _arrow_tables("json", path))


def datasets_csv(path):
    from datasets import Features, Value

    names = list("abcdef")
    features = Features({name: Value("string") for name in names})
    tables = _arrow_tables("csv", path, column_names=names, features=features, na_filter=False)
    return chain.from_iterable(zip(*table.to_pydict().values(), strict=True) for table in tables)


ROWS = [
    Workload(
        "lines.txt.gz",
        lambda inputs: inputs.file("lines.txt.gz"),
        [
            headrace_lines,
            torchdata_lines,
            stdlib_gzip,
            stdlib_gzip_buffered,
            stdlib_gzip_in_memory,
            datasets_lines,
        ],
        target=2.4,
        consume=lambda lines: list(map(len, lines)),
    ),
    Workload(
        "data.jsonl.gz",
        lambda inputs: inputs.file("data.jsonl.gz"),
        [headrace_jsonl, torchdata_jsonl, stdlib_json, stdlib_json_in_memory, datasets_jsonl],
        target=3,
        consume=lambda records: [record["label"] + len(record["text"]) for record in records],
    ),
    Workload(
        "data.csv",
        lambda inputs: inputs.file("data.csv"),
        [headrace_csv, torchdata_csv, stdlib_csv, datasets_csv],
        target=1.2,
        consume=lambda rows: [len(row[5]) for row in rows],
    ),
]
