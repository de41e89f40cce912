"""Every iterable pipe, by its class name."""

# ruff: noqa: F401, F403
from headrace._core.pipe import IterDataPipe
from headrace._pipes.batching import Batcher, UnBatcher
from headrace._pipes.bucketing import BucketBatcher, MaxTokenBucketizer
from headrace._pipes.chunks import ChunkReader, StreamReader
from headrace._pipes.collating import Collator
from headrace._pipes.combining import Concater, Multiplexer, Zipper
from headrace._pipes.concurrency import BatchAsyncMapper, BatchMapper, ThreadPoolMapper
from headrace._pipes.converting import MapToIterConverter
from headrace._pipes.distributed import FullSync, ShardingRoundRobinDispatcher
from headrace._pipes.grouping import Grouper, ParagraphAggregator, Rows2Columnar
from headrace._pipes.joining import IterKeyZipper, MapKeyZipper
from headrace._pipes.limiting import Header, LengthSetter
from headrace._pipes.listing import FileLister
from headrace._pipes.mapping import Filter, FlatMapper, Mapper
from headrace._pipes.numbering import Enumerator, IndexAdder, Sampler
from headrace._pipes.opening import FileOpener
from headrace._pipes.prefetching import PinMemory, Prefetcher
from headrace._pipes.random_order import InBatchShuffler, ShuffledFlatMapper
from headrace._pipes.random_split import RandomSplitter
from headrace._pipes.repeating import Cycler, InMemoryCacheHolder, Repeater
from headrace._pipes.reshaping import Dropper, Flattener, Slicer
from headrace._pipes.shard_names import ShardExpander
from headrace._pipes.sharding import SHARDING_PRIORITIES, ShardingFilter
from headrace._pipes.shuffling import Shuffler
from headrace._pipes.splitting import Demultiplexer, Forker, RoundRobinDemultiplexer, UnZipper
from headrace._pipes.uneven import MultiplexerLongest, SampleMultiplexer, ZipperLongest
from headrace._pipes.wrapping import IterableWrapper
from headrace.datapipes._archives import *
from headrace.datapipes._caching import *
from headrace.datapipes._external import *
from headrace.datapipes._remote import *
from headrace.datapipes._text import *
