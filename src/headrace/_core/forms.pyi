# The functional forms, for type checkers and editors. Written by tools/write_forms.py.

from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar, overload

from headrace._core.map_pipe import MapDataPipe
from headrace._core.pipe import IterDataPipe
from headrace._io.streams.stream import Stream
from headrace._pipes.batching.batch import DataChunk
from headrace._pipes.batching.by_length import LengthBatcher
from headrace._pipes.columns import Columns
from headrace._pipes.map_style.converting import Shuffler as MapShuffler
from headrace._pipes.readers.decoding import Handler, RoutedDecoder
from headrace._pipes.readers.decompress import CompressionType
from headrace._pipes.readers.tfrecords import Example
from headrace._pipes.shuffling.local_shuffles import InBatchShuffler, ShuffledFlatMapper
from headrace._pipes.shuffling.shuffle import Shuffler
from headrace._pipes.sources.iopath_files import IoPathFileLister, IoPathFileOpener, IoPathSaver
from headrace._pipes.splitting.distributed import FullSync
from headrace._pipes.splitting.sharding import SHARDING_PRIORITIES, ShardingFilter
from headrace._pipes.transforms.mapping import Library
from headrace._pipes.transforms.prefetch import PinMemory, Prefetcher

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

class Forms(Generic[T_co]):
    def add_index(self, index_name: str = "index") -> IterDataPipe[dict[Any, Any]]: ...
    def async_map_batches(
        self,
        async_fn: Callable[..., Awaitable[Any]],
        batch_size: int,
        input_col: Columns = None,
        output_col: Columns = None,
        max_concurrency: int = 32,
        flatten: bool = True,
    ) -> IterDataPipe[Any]: ...
    def batch(
        self: Forms[T],
        batch_size: int,
        drop_last: bool = False,
        wrapper_class: Callable[[list[Any]], Any] = ...,
    ) -> IterDataPipe[DataChunk[T]]: ...
    def batch_by_length(
        self: Forms[T],
        max_total: float,
        length: Callable[[Any], float] | str | int = ...,
        *,
        pool: int | None = None,
    ) -> LengthBatcher[T]: ...
    def bucketbatch(
        self,
        batch_size: int,
        drop_last: bool = False,
        batch_num: int = 100,
        bucket_num: int = 1,
        sort_key: Callable[[list[Any]], Any] | None = None,
        use_in_batch_shuffle: bool = True,
    ) -> IterDataPipe[Any]: ...
    def cache_samples(self: Forms[T], *, version: int | str | None = None) -> IterDataPipe[T]: ...
    def cached_map(
        self, fn: Callable[[Path, Path], object], *, version: int | str, name: str | None = None
    ) -> IterDataPipe[str]: ...
    def check_hash(
        self,
        hash_dict: Mapping[Any, str],
        hash_type: str = "sha256",
        rewind: bool = True,
        *,
        lazy: bool = False,
    ) -> IterDataPipe[tuple[str, Any]]: ...
    def collate(
        self,
        conversion: Callable[[Any], Any] = ...,
        collate_fn: Callable[[Any], Any] | None = None,
        *,
        pad: float | Mapping[Any, Any] | None = None,
        lengths: bool = True,
    ) -> IterDataPipe[Any]: ...
    def concat(self: Forms[T], *datapipes: IterDataPipe[T]) -> IterDataPipe[T]: ...
    def cycle(self: Forms[T], count: int | None = None) -> IterDataPipe[T]: ...
    def dataframe(
        self,
        dataframe_size: int = 1000,
        dtype: Any = None,
        dtype_generator: Callable[[], Any] | None = None,
        columns: Sequence[str] | None = None,
        device: str = "",
    ) -> IterDataPipe[Any]: ...
    def decode(
        self,
        *fields: str,
        sample_rate: int | None = None,
        mono: bool = True,
        frames: int | None = None,
        frame_size: int | None = None,
    ) -> IterDataPipe[Any]: ...
    def decode_image(
        self,
        field: Hashable,
        size: int,
        crop: Literal["random", "center"] = "center",
        flip: bool = False,
        *,
        scale: Sequence[float] = ...,
        ratio: Sequence[float] = ...,
        resize: int | None = None,
    ) -> IterDataPipe[Any]: ...
    def decompress(self, file_type: str | CompressionType | None = None) -> IterDataPipe[tuple[str, Any]]: ...
    def demux(
        self,
        num_instances: int,
        classifier_fn: Callable[[Any], int | None],
        drop_none: bool = False,
        buffer_size: int = 1000,
    ) -> list[IterDataPipe[T_co]]: ...
    def drop(self, indices: Hashable | list[Hashable]) -> IterDataPipe[Any]: ...
    def end_caching(
        self,
        mode: str = "wb",
        filepath_fn: Callable[[Any], Any] | None = None,
        *,
        same_filepath_fn: bool = False,
        skip_read: bool = False,
        timeout: float | None = 300,
    ) -> IterDataPipe[str]: ...
    def enumerate(self: Forms[T], starting_index: int = 0) -> IterDataPipe[tuple[int, T]]: ...
    def extract(self, file_type: str | CompressionType | None = None) -> IterDataPipe[tuple[str, Any]]: ...
    def fetch(
        self,
        field: Hashable,
        concurrency: int = 32,
        *,
        timeout: float = 10,
        max_size: int = ...,
        pages: bool = False,
        user_agent: str | None = None,
        headers: Mapping[str, Mapping[str, str]] | None = None,
        private_hosts: Sequence[str] = ...,
        stores: Sequence[str] = ...,
        storage_options: Mapping[str, Any] | None = None,
    ) -> IterDataPipe[Any]: ...
    @overload
    def filter(self, filter_fn: Callable[[T_co], Any]) -> IterDataPipe[T_co]: ...
    @overload
    def filter(
        self: Forms[T], filter_fn: Callable[..., Any], input_col: Columns = None
    ) -> IterDataPipe[T]: ...
    @overload
    def flatmap(self, fn: Callable[[T_co], Iterable[T]]) -> IterDataPipe[T]: ...
    @overload
    def flatmap(
        self, fn: Callable[..., Iterable[T]] | None = None, input_col: Columns = None
    ) -> IterDataPipe[T]: ...
    def flatten(self, indices: Hashable | list[Hashable] = None) -> IterDataPipe[Any]: ...
    def fork(
        self, num_instances: int, buffer_size: int = 1000, copy: Literal["shallow", "deep"] | None = None
    ) -> list[IterDataPipe[T_co]]: ...
    def fullsync(self: Forms[T], timeout: float = 1800) -> FullSync[T]: ...
    def groupby(
        self: Forms[T],
        group_key_fn: Callable[[T], Any],
        *,
        keep_key: bool = False,
        buffer_size: int = 10000,
        group_size: int | None = None,
        guaranteed_group_size: int | None = None,
        drop_remaining: bool = False,
    ) -> IterDataPipe[Any]: ...
    def header(self: Forms[T], limit: int | None = 10) -> IterDataPipe[T]: ...
    def in_batch_shuffle(self: Forms[Iterable[T]]) -> InBatchShuffler[T]: ...
    def in_memory_cache(self: Forms[T], size: float | None = None) -> IterDataPipe[T]: ...
    def indexed(self: Forms[T]) -> MapDataPipe[T]: ...
    def interleave(self: Forms[T], n: int) -> IterDataPipe[T]: ...
    def lines_to_paragraphs(
        self, joiner: Callable[[list[Any]], Any] = ...
    ) -> IterDataPipe[tuple[str, Any]]: ...
    def list_files(
        self,
        masks: str | Iterable[str] = "",
        *,
        recursive: bool = False,
        abspath: bool = False,
        non_deterministic: bool = False,
        length: int = -1,
    ) -> IterDataPipe[str]: ...
    def list_files_by_ais(self, url: str, length: int = -1) -> IterDataPipe[Any]: ...
    def list_files_by_fsspec(self, masks: str | Iterable[str] = "", **kwargs: Any) -> IterDataPipe[str]: ...
    def list_files_by_iopath(
        self, masks: str | Iterable[str] = "", *, pathmgr: Any = None, handler: Any = None
    ) -> IoPathFileLister: ...
    def list_files_by_s3(
        self,
        length: int = -1,
        request_timeout_ms: int = -1,
        region: str = "",
        masks: str | Iterable[str] = "",
    ) -> IterDataPipe[str]: ...
    def load_files_by_ais(self, url: str, length: int = -1) -> IterDataPipe[Any]: ...
    def load_files_by_s3(
        self,
        request_timeout_ms: int = -1,
        region: str = "",
        buffer_size: int | None = None,
        multi_part_download: bool | None = None,
    ) -> IterDataPipe[tuple[str, Any]]: ...
    def load_from_archive(self, masks: str | Iterable[str] = "") -> IterDataPipe[tuple[str, Stream]]: ...
    def load_from_bz2(self, length: int = -1) -> IterDataPipe[tuple[str, Stream]]: ...
    def load_from_rar(self, *, length: int = -1) -> IterDataPipe[tuple[str, Stream]]: ...
    def load_from_tar(self, mode: str = "r:*", length: int = -1) -> IterDataPipe[tuple[str, Stream]]: ...
    def load_from_tfrecord(
        self, spec: Mapping[str, tuple[Sequence[int] | None, Any] | None] | None = None, length: int = -1
    ) -> IterDataPipe[Example]: ...
    def load_from_xz(self, length: int = -1) -> IterDataPipe[tuple[str, Stream]]: ...
    def load_from_zip(self, length: int = -1) -> IterDataPipe[tuple[str, Stream]]: ...
    def load_parquet_as_df(
        self,
        dtype: Any = None,
        columns: Sequence[str] | None = None,
        device: str = "",
        use_threads: bool = False,
    ) -> IterDataPipe[Any]: ...
    @overload
    def map(self, fn: Callable[[T_co], T]) -> IterDataPipe[T]: ...
    @overload
    def map(
        self,
        fn: Callable[..., T],
        input_col: Columns = None,
        output_col: Columns = None,
        *,
        rng: Library | None = None,
    ) -> IterDataPipe[T]: ...
    def map_batches(
        self, fn: Callable[[list[Any]], Iterable[T]], batch_size: int, input_col: Columns = None
    ) -> IterDataPipe[T]: ...
    def max_token_bucketize(
        self: Forms[T],
        max_token_count: int,
        len_fn: Callable[[Any], int] = ...,
        min_len: int = 0,
        max_len: int | None = None,
        buffer_size: int = 1000,
        include_padding: bool = False,
    ) -> IterDataPipe[DataChunk[T]]: ...
    def mux(self: Forms[T], *datapipes: IterDataPipe[T]) -> IterDataPipe[T]: ...
    def mux_longest(self: Forms[T], *datapipes: IterDataPipe[T]) -> IterDataPipe[T]: ...
    def on_disk_cache(
        self,
        filepath_fn: Callable[[Any], Any] | None = None,
        hash_dict: Mapping[Any, str] | None = None,
        hash_type: str = "sha256",
        extra_check_fn: Callable[[str], object] | None = None,
    ) -> IterDataPipe[Any]: ...
    def open_files(
        self, mode: str = "r", encoding: str | None = None, length: int = -1
    ) -> IterDataPipe[tuple[str, Any]]: ...
    def open_files_by_fsspec(
        self, mode: str = "r", *, kwargs_for_open: dict[str, Any] | None = None, **kwargs: Any
    ) -> IterDataPipe[tuple[str, Any]]: ...
    def open_files_by_iopath(
        self, mode: str = "r", pathmgr: Any = None, handler: Any = None
    ) -> IoPathFileOpener: ...
    def pack_tokens(
        self,
        length: int,
        *,
        method: Literal["concat", "best_fit"] = "concat",
        separator: int | None = None,
        pad: int | Mapping[str, int] = 0,
        overlong: Literal["split", "truncate", "drop"] = "split",
        drop_last: bool = False,
        boundaries: bool | Literal["transformers"] = False,
        buffer_size: int = 1000,
    ) -> IterDataPipe[Any]: ...
    def parse_arrow(
        self, columns: str | Iterable[str] | None = None, *, return_path: bool = False
    ) -> IterDataPipe[Any]: ...
    def parse_csv(
        self,
        *,
        skip_lines: int = 0,
        decode: bool = True,
        encoding: str = "utf-8",
        errors: str = "strict",
        return_path: bool = False,
        as_tuple: bool = False,
        as_is: bool = False,
        **fmtparams: Any,
    ) -> IterDataPipe[Any]: ...
    def parse_csv_as_dict(
        self,
        *,
        skip_lines: int = 0,
        decode: bool = True,
        encoding: str = "utf-8",
        errors: str = "strict",
        return_path: bool = False,
        as_is: bool = False,
        **fmtparams: Any,
    ) -> IterDataPipe[Any]: ...
    def parse_json_files(self, **kwargs: Any) -> IterDataPipe[tuple[str, Any]]: ...
    def parse_jsonl(self, *, encoding: str = "utf-8", return_path: bool = False) -> IterDataPipe[Any]: ...
    def parse_mds(
        self,
        columns: str | Iterable[str] | None = None,
        *,
        return_path: bool = False,
        allow_pickle: bool = False,
    ) -> IterDataPipe[Any]: ...
    def parse_parquet(
        self, columns: str | Iterable[str] | None = None, *, return_path: bool = False
    ) -> IterDataPipe[Any]: ...
    def pin_memory(
        self: Forms[T], device: Any = None, pin_memory_fn: Callable[[Any, Any], Any] = ...
    ) -> PinMemory[T]: ...
    def prefetch(self: Forms[T], buffer_size: int = 10) -> Prefetcher[T]: ...
    def random_split(
        self,
        weights: Mapping[Any, float],
        seed: Any,
        total_length: int | None = None,
        target: Hashable = None,
    ) -> Any: ...
    def read_chunks(self, chunk_size: int = ...) -> IterDataPipe[tuple[str, bytes]]: ...
    def read_from_gdrive(
        self, *, timeout: float | None = None, skip_on_error: bool = False, **kwargs: Any
    ) -> IterDataPipe[tuple[str, Stream]]: ...
    def read_from_http(
        self, timeout: float | None = None, skip_on_error: bool = False, **kwargs: Any
    ) -> IterDataPipe[tuple[str, Stream]]: ...
    def read_from_remote(
        self, *, timeout: float | None = None, skip_on_error: bool = False, **kwargs: Any
    ) -> IterDataPipe[tuple[str, Stream]]: ...
    def read_from_stream(self, chunk: int | None = None) -> IterDataPipe[tuple[str, Any]]: ...
    def read_from_tar(self, mode: str = "r:*", length: int = -1) -> IterDataPipe[tuple[str, Stream]]: ...
    def read_from_zip(self, length: int = -1) -> IterDataPipe[tuple[str, Stream]]: ...
    def readlines(
        self,
        *,
        skip_lines: int = 0,
        strip_newline: bool = True,
        decode: bool = False,
        encoding: str = "utf-8",
        errors: str = "strict",
        return_path: bool = True,
    ) -> IterDataPipe[Any]: ...
    def repeat(self: Forms[T], times: int) -> IterDataPipe[T]: ...
    def round_robin_demux(self, num_instances: int, buffer_size: int = 1000) -> list[IterDataPipe[T_co]]: ...
    def routed_decode(
        self, *handlers: Handler, key_fn: Callable[[str], Any] = ..., allow_pickle: bool = False
    ) -> RoutedDecoder: ...
    def rows2columnar(
        self, column_names: Sequence[Any] | None = None
    ) -> IterDataPipe[dict[Any, list[Any]]]: ...
    def save_by_fsspec(
        self,
        mode: str = "w",
        filepath_fn: Callable[[Any], Any] | None = None,
        *,
        kwargs_for_open: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> IterDataPipe[str]: ...
    def save_by_iopath(
        self,
        mode: str = "w",
        filepath_fn: Callable[[Any], Any] | None = None,
        *,
        pathmgr: Any = None,
        handler: Any = None,
    ) -> IoPathSaver: ...
    def save_to_disk(
        self, mode: str = "w", filepath_fn: Callable[[Any], Any] | None = None
    ) -> IterDataPipe[str]: ...
    def set_length(self: Forms[T], length: int) -> IterDataPipe[T]: ...
    def shard_expand(self) -> IterDataPipe[str]: ...
    def sharding_filter(
        self: Forms[T], sharding_group_filter: SHARDING_PRIORITIES | None = None
    ) -> ShardingFilter[T]: ...
    def sharding_round_robin_dispatch(
        self: Forms[T], sharding_group_filter: SHARDING_PRIORITIES | None = None
    ) -> IterDataPipe[T]: ...
    def shuffle(self: Forms[T], *, buffer_size: int = ..., unbatch_level: int = 0) -> Shuffler[T]: ...
    def shuffled_flatmap(
        self, fn: Callable[..., Iterable[T]] | None = None, input_col: Columns = None, buffer_size: int = 100
    ) -> ShuffledFlatMapper[T]: ...
    def skip_errors(self: Forms[T], limit: float) -> IterDataPipe[T]: ...
    def slice(
        self, index: Hashable | list[Hashable], stop: int | None = None, step: int | None = None
    ) -> IterDataPipe[Any]: ...
    def threadpool_map(
        self,
        fn: Callable[..., T],
        input_col: Columns = None,
        output_col: Columns = None,
        scheduled_tasks: int = 128,
        max_workers: int | None = None,
        *,
        rng: Library | None = None,
        **threadpool_kwargs: Any,
    ) -> IterDataPipe[T]: ...
    def to_map_datapipe(self, key_value_fn: Callable[[Any], Any] | None = None) -> MapDataPipe[Any]: ...
    def tokenize(
        self, tokenizer: Any, field: Hashable = None, *, add_special_tokens: bool = False
    ) -> IterDataPipe[Any]: ...
    def tokenize_chat(
        self,
        tokenizer: Any,
        field: Hashable = "messages",
        *,
        template: str | None = None,
        variables: Mapping[str, Any] | None = None,
    ) -> IterDataPipe[dict[str, Any]]: ...
    def unbatch(self, unbatch_level: int = 1) -> IterDataPipe[Any]: ...
    def unpack(self, masks: str | Iterable[str] = "") -> IterDataPipe[str]: ...
    def unzip(
        self, sequence_length: int, buffer_size: int = 1000, columns_to_skip: Sequence[int] | None = None
    ) -> list[IterDataPipe[Any]]: ...
    def webdataset(self, *, allow_pieces: bool = False) -> IterDataPipe[dict[str, Any]]: ...
    def zip(self, *datapipes: IterDataPipe[Any], strict: bool = False) -> IterDataPipe[tuple[Any, ...]]: ...
    def zip_longest(
        self, *datapipes: IterDataPipe[Any], fill_value: Any = None
    ) -> IterDataPipe[tuple[Any, ...]]: ...
    def zip_with_iter(
        self,
        ref_datapipe: IterDataPipe[Any],
        key_fn: Callable[[Any], Any],
        ref_key_fn: Callable[[Any], Any] | None = None,
        keep_key: bool = False,
        buffer_size: int | None = 10000,
        merge_fn: Callable[[Any, Any], Any] | None = None,
    ) -> IterDataPipe[Any]: ...
    def zip_with_map(
        self,
        map_datapipe: MapDataPipe[Any],
        key_fn: Callable[[Any], Any],
        merge_fn: Callable[[Any, Any], Any] | None = None,
        keep_key: bool = False,
    ) -> IterDataPipe[Any]: ...

class MapForms(Generic[T_co]):
    def batch(
        self: MapForms[T],
        batch_size: int,
        drop_last: bool = False,
        wrapper_class: Callable[[list[Any]], Any] = ...,
    ) -> MapDataPipe[DataChunk[T]]: ...
    def concat(self, *datapipes: MapDataPipe[Any]) -> MapDataPipe[Any]: ...
    def in_memory_cache(self: MapForms[T]) -> MapDataPipe[T]: ...
    def map(self, fn: Callable[..., T] = ..., *, rng: Library | None = None) -> MapDataPipe[T]: ...
    def shuffle(
        self: MapForms[T],
        *,
        indices: Sequence[Any] | None = None,
        block_size: int | None = None,
        buffer_size: int | None = None,
    ) -> MapShuffler[T]: ...
    def to_iter_datapipe(self: MapForms[T], indices: Sequence[Any] | None = None) -> IterDataPipe[T]: ...
    def unzip(
        self, sequence_length: int, columns_to_skip: Sequence[int] | None = None
    ) -> list[MapDataPipe[Any]]: ...
    def zip(self, *datapipes: MapDataPipe[Any]) -> MapDataPipe[tuple[Any, ...]]: ...
    def __iter__(self) -> Iterator[T_co]: ...  # Python's fallback, through __getitem__
