"""Every iterable pipe, by its class name."""

# ruff: noqa: F401, F403
from headrace._core.pipe import IterDataPipe
from headrace._pipes.batching import Batcher, UnBatcher
from headrace._pipes.chunks import ChunkReader, StreamReader
from headrace._pipes.combining import Concater, Multiplexer, Zipper
from headrace._pipes.limiting import Header, LengthSetter
from headrace._pipes.listing import FileLister
from headrace._pipes.mapping import Filter, FlatMapper, Mapper
from headrace._pipes.opening import FileOpener
from headrace._pipes.sharding import SHARDING_PRIORITIES, ShardingFilter
from headrace._pipes.shuffling import Shuffler
from headrace._pipes.splitting import Demultiplexer, Forker, RoundRobinDemultiplexer, UnZipper
from headrace._pipes.wrapping import IterableWrapper
from headrace.datapipes._archives import *
from headrace.datapipes._caching import *
from headrace.datapipes._remote import *
from headrace.datapipes._text import *
