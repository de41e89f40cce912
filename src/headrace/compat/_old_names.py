"""TorchData's inner modules, and the names that its classes had there. Programs import them too."""

from __future__ import annotations

from io import IOBase
from types import ModuleType, SimpleNamespace
from typing import Any

from headrace import datapipes
from headrace._core.errors import ArgumentTypeError

# By the public module that exports what they defined.
INNER_MODULES = {
    "datapipes.iter": """
        load.aisio load.fsspec load.huggingface load.iopath load.online load.s3io
        transform.bucketbatcher transform.callable
        util.bz2fileloader util.cacheholder util.combining util.converter util.cycler util.dataframemaker
        util.decompressor util.distributed util.hashchecker util.header util.indexadder util.jsonparser
        util.mux_longest util.paragraphaggregator util.plain_text_reader util.prefetcher util.randomsplitter
        util.rararchiveloader util.rows2columnar util.samplemultiplexer util.saver util.shardexpander
        util.sharding util.tararchiveloader util.tfrecordloader util.webdataset util.xzfileloader
        util.zip_longest util.ziparchiveloader
    """,
    "datapipes.map": "util.cacheholder util.converter util.unzipper",
    "datapipes.utils": "_visualization common janitor pin_memory",
    "dataloader2": "shuffle_spec",
    "dataloader2.graph": "utils",
    "dataloader2.random": "distributed seed_generator",
    "dataloader2.utils": "worker",
}
_IRREGULAR = {
    "FlattenIterDataPipe": "Flattener",
    "GDriveReaderDataPipe": "GDriveReader",
    "HTTPReaderIterDataPipe": "HttpReader",
    "ParquetDFLoaderIterDataPipe": "ParquetDataFrameLoader",
    "SampleMultiplexerDataPipe": "SampleMultiplexer",
    "SliceIterDataPipe": "Slicer",
}


def validate_pathname_binary_tuple(data: Any) -> None:
    """Raise ``TypeError`` unless ``data`` is a path and an open file."""
    is_pair = isinstance(data, tuple) and len(data) == 2
    if not (
        is_pair and isinstance(data[0], str) and isinstance(data[1], (IOBase, datapipes.utils.StreamWrapper))
    ):
        raise ArgumentTypeError(f"Expected a tuple of a pathname and a binary stream, not {data!r:.80}.")


_UNEXPORTED = {
    "CompressionType": datapipes.iter.Decompressor.types,
    "validate_pathname_binary_tuple": validate_pathname_binary_tuple,
}


def look_up(module_name: str, public: ModuleType, name: str) -> Any:
    """Return what stands for ``name`` in an inner module of ``public``."""
    places = (
        (public, _IRREGULAR.get(name, name)),
        (datapipes.iter, name.removesuffix("IterDataPipe")),
        (datapipes.map, name.removesuffix("MapDataPipe")),
        (datapipes.utils, name),
        (datapipes, name),
        (SimpleNamespace(**_UNEXPORTED), name),
    )
    for place, key in () if name.startswith("__") else places:
        if key in dir(place):
            return getattr(place, key)
    raise AttributeError(f"headrace, which stands in for {module_name}, has nothing named {name!r}.")
