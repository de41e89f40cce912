"""What automatic sharding must know of the built-in pipes, beyond ``_itemwise``.

A pipe that is not named here is never passed, which is always safe.
"""

from headrace._pipes.archives import MemberReader
from headrace._pipes.batching import Batcher
from headrace._pipes.buckets import AISFileLister, AISFileLoader, S3FileLister, S3FileLoader
from headrace._pipes.cached_step import CachedStep
from headrace._pipes.chunks import ChunkReader, StreamReader
from headrace._pipes.combining import Concater, Multiplexer, Zipper
from headrace._pipes.concurrency import BatchAsyncMapper, BatchMapper, ThreadPoolMapper
from headrace._pipes.converting import MapToIterConverter
from headrace._pipes.disk_cache import EndOnDiskCacheHolder
from headrace._pipes.files import Files
from headrace._pipes.fsspec_files import FSSpecFileLister, FSSpecFileOpener
from headrace._pipes.grouping import ParagraphAggregator
from headrace._pipes.hashing import HashChecker
from headrace._pipes.interleaving import Interleaver
from headrace._pipes.iopath_files import IoPathFileLister, IoPathFileOpener
from headrace._pipes.limiting import Header, LengthSetter
from headrace._pipes.lines import LineReader
from headrace._pipes.listing import FileLister
from headrace._pipes.mixing import Mixer
from headrace._pipes.numbering import Enumerator
from headrace._pipes.opening import FileOpener
from headrace._pipes.prefetching import Prefetcher
from headrace._pipes.random_order import InBatchShuffler, ShuffledFlatMapper
from headrace._pipes.remote import GDriveReader, HttpReader, OnlineReader
from headrace._pipes.repeating import Cycler, InMemoryCacheHolder
from headrace._pipes.saving import Saver
from headrace._pipes.shuffling import Shuffler
from headrace._pipes.splitting import Demux, Fork, Unzip
from headrace._pipes.token_packing import TokenPacker
from headrace._pipes.uneven import MultiplexerLongest, SampleMultiplexer
from headrace._pipes.webdataset import WebDataset

# Below a sharding point these give the same samples, if in other batches or another order.
REGROUPING = (
    Batcher, BatchAsyncMapper, BatchMapper, Cycler, Demux, Fork, InBatchShuffler, InMemoryCacheHolder,
    Interleaver, Prefetcher, ShuffledFlatMapper, Shuffler, ThreadPoolMapper, TokenPacker, Unzip,
)  # fmt: skip
# These give the items of all their inputs, each of which lanes may divide.
UNIONS = (Concater, Mixer, MultiplexerLongest, SampleMultiplexer)
# These hand an open file on unread.
HANDING_ON = (*UNIONS, Enumerator, Header, LengthSetter, MapToIterConverter, Multiplexer, Shuffler, Zipper)
# The files that these find are what lanes divide.
FILE_FINDERS = (
    AISFileLister, CachedStep, EndOnDiskCacheHolder, FileLister, FSSpecFileLister, IoPathFileLister, S3FileLister,
)  # fmt: skip
_WHOLE_FILES = (
    AISFileLoader, ChunkReader, FileOpener, Files, FSSpecFileOpener, GDriveReader, HttpReader, IoPathFileOpener,
    MemberReader, OnlineReader, S3FileLoader, StreamReader,
)  # fmt: skip
# These join neighbours, which stay together only if one of those steps makes them below the point.
NEIGHBOURS_FROM: dict[type, tuple[type, ...]] = {
    HashChecker: _WHOLE_FILES,
    ParagraphAggregator: (LineReader,),
    Saver: _WHOLE_FILES,
    WebDataset: (MemberReader,),
}
