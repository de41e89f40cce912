# The names that iter.py loads lazily. Written by tools/write_forms.py.

from headrace._core.pipe import IterDataPipe
from headrace._pipes.archives import (
    ArchiveReader,
    RarArchiveLoader,
    TarArchiveLoader,
    TarArchiveReader,
    ZipArchiveLoader,
    ZipArchiveReader,
)
from headrace._pipes.batching import Batcher, UnBatcher
from headrace._pipes.bucketing import BucketBatcher, MaxTokenBucketizer
from headrace._pipes.buckets import AISFileLister, AISFileLoader, S3FileLister, S3FileLoader
from headrace._pipes.cached_map import CachedMapper
from headrace._pipes.chunks import ChunkReader, StreamReader
from headrace._pipes.collating import Collator
from headrace._pipes.combining import Concater, Multiplexer, Zipper
from headrace._pipes.concurrency import BatchAsyncMapper, BatchMapper, ThreadPoolMapper
from headrace._pipes.converting import MapToIterConverter
from headrace._pipes.csv_rows import CSVDictParser, CSVParser
from headrace._pipes.decoding import RoutedDecoder
from headrace._pipes.decompressing import Bz2FileLoader, Decompressor, Extractor, XzFileLoader
from headrace._pipes.disk_cache import EndOnDiskCacheHolder, OnDiskCacheHolder
from headrace._pipes.distributed import FullSync, ShardingRoundRobinDispatcher
from headrace._pipes.fsspec_files import FSSpecFileLister, FSSpecFileOpener, FSSpecSaver
from headrace._pipes.grouping import Grouper, ParagraphAggregator, Rows2Columnar
from headrace._pipes.hashing import HashChecker
from headrace._pipes.hugging_face import HuggingFaceHubReader
from headrace._pipes.indexing import Indexed
from headrace._pipes.interleaving import Interleaver
from headrace._pipes.iopath_files import IoPathFileLister, IoPathFileOpener, IoPathSaver
from headrace._pipes.joining import IterKeyZipper, MapKeyZipper
from headrace._pipes.json_records import JsonLinesParser, JsonParser
from headrace._pipes.limiting import Header, LengthSetter
from headrace._pipes.lines import LineReader
from headrace._pipes.listing import FileLister
from headrace._pipes.mapping import Filter, FlatMapper, Mapper
from headrace._pipes.numbering import Enumerator, IndexAdder, Sampler
from headrace._pipes.opening import FileOpener
from headrace._pipes.parquet_rows import ParquetParser
from headrace._pipes.prefetching import PinMemory, Prefetcher
from headrace._pipes.random_order import InBatchShuffler, ShuffledFlatMapper
from headrace._pipes.random_split import RandomSplitter
from headrace._pipes.remote import GDriveReader, HttpReader, OnlineReader
from headrace._pipes.repeating import Cycler, InMemoryCacheHolder, Repeater
from headrace._pipes.reshaping import Dropper, Flattener, Slicer
from headrace._pipes.saving import Saver
from headrace._pipes.shard_names import ShardExpander
from headrace._pipes.sharding import SHARDING_PRIORITIES, ShardingFilter
from headrace._pipes.shuffling import Shuffler
from headrace._pipes.skipping import ErrorSkipper
from headrace._pipes.splitting import Demultiplexer, Forker, RoundRobinDemultiplexer, UnZipper
from headrace._pipes.tables import DataFrameMaker, ParquetDataFrameLoader
from headrace._pipes.tfrecords import TFRecordLoader
from headrace._pipes.token_packing import TokenPacker
from headrace._pipes.uneven import MultiplexerLongest, SampleMultiplexer, ZipperLongest
from headrace._pipes.unpacking import Unpacker
from headrace._pipes.webdataset import WebDataset
from headrace._pipes.wrapping import IterableWrapper

__all__ = [
    "SHARDING_PRIORITIES",
    "AISFileLister",
    "AISFileLoader",
    "ArchiveReader",
    "BatchAsyncMapper",
    "BatchMapper",
    "Batcher",
    "BucketBatcher",
    "Bz2FileLoader",
    "CSVDictParser",
    "CSVParser",
    "CachedMapper",
    "ChunkReader",
    "Collator",
    "Concater",
    "Cycler",
    "DataFrameMaker",
    "Decompressor",
    "Demultiplexer",
    "Dropper",
    "EndOnDiskCacheHolder",
    "Enumerator",
    "ErrorSkipper",
    "Extractor",
    "FSSpecFileLister",
    "FSSpecFileOpener",
    "FSSpecSaver",
    "FileLister",
    "FileOpener",
    "Filter",
    "FlatMapper",
    "Flattener",
    "Forker",
    "FullSync",
    "GDriveReader",
    "Grouper",
    "HashChecker",
    "Header",
    "HttpReader",
    "HuggingFaceHubReader",
    "InBatchShuffler",
    "InMemoryCacheHolder",
    "IndexAdder",
    "Indexed",
    "Interleaver",
    "IoPathFileLister",
    "IoPathFileOpener",
    "IoPathSaver",
    "IterDataPipe",
    "IterKeyZipper",
    "IterableWrapper",
    "JsonLinesParser",
    "JsonParser",
    "LengthSetter",
    "LineReader",
    "MapKeyZipper",
    "MapToIterConverter",
    "Mapper",
    "MaxTokenBucketizer",
    "Multiplexer",
    "MultiplexerLongest",
    "OnDiskCacheHolder",
    "OnlineReader",
    "ParagraphAggregator",
    "ParquetDataFrameLoader",
    "ParquetParser",
    "PinMemory",
    "Prefetcher",
    "RandomSplitter",
    "RarArchiveLoader",
    "Repeater",
    "RoundRobinDemultiplexer",
    "RoutedDecoder",
    "Rows2Columnar",
    "S3FileLister",
    "S3FileLoader",
    "SampleMultiplexer",
    "Sampler",
    "Saver",
    "ShardExpander",
    "ShardingFilter",
    "ShardingRoundRobinDispatcher",
    "ShuffledFlatMapper",
    "Shuffler",
    "Slicer",
    "StreamReader",
    "TFRecordLoader",
    "TarArchiveLoader",
    "TarArchiveReader",
    "ThreadPoolMapper",
    "TokenPacker",
    "UnBatcher",
    "UnZipper",
    "Unpacker",
    "WebDataset",
    "XzFileLoader",
    "ZipArchiveLoader",
    "ZipArchiveReader",
    "Zipper",
    "ZipperLongest",
]
