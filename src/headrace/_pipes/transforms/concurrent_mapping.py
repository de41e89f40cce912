"""Mapping many items at once: in batches, on threads, or with coroutines. Results keep their order."""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from threading import Event
from typing import TYPE_CHECKING, Any, TypeVar

from headrace._core.concurrency.thread_pool import call_until, result_of, set_at_exit
from headrace._core.cursor import Cursor
from headrace._core.draws.steps import seeded_calls
from headrace._core.errors import ArgumentError
from headrace._core.graph import function_name
from headrace._core.marks import Mark
from headrace._core.pipe import IterDataPipe, length_of, source_length
from headrace._core.traits import Buffer, Replay, Traits
from headrace._pipes.arguments import (
    check_callable,
    check_sizes,
    length_relies_on_fn,
    settings,
)
from headrace._pipes.batching.batch import Batcher
from headrace._pipes.columns import (
    Columns,
    check_arity,
    on_columns,
    replacing_columns,
    single_column,
    with_result,
)
from headrace._pipes.expanding import expand_each
from headrace._pipes.transforms.mapping import Library, WithGenerator, generator_maker, map_each

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")
_ADVICE = "If the function of {step} waits, raise %s. If it computes in Python, use worker processes."
_ON_THREADS = Traits(
    does="maps",
    regroups=True,
    one_for_one=True,
    threaded=True,
    buffer=Buffer("scheduled_tasks"),
    replay=Replay("bounded", "what it had read ahead"),
    advice=_ADVICE % "max_workers",
)


class BatchMapper(IterDataPipe[T]):
    """Calls ``fn`` on lists of ``batch_size`` items, and yields the elements of each result.

    With ``input_col``, the lists hold only those columns of the items.

    >>> list(IterableWrapper(range(5)).map_batches(lambda batch: batch[::-1], 2))
    [1, 0, 3, 2, 4]
    """

    _traits = Traits(
        does="maps", regroups=True, buffer=Buffer("batch_size"), replay=Replay("bounded", "the current batch")
    )
    _settings = settings("fn", "batch_size", "input_col")
    __len__ = length_relies_on_fn

    def __init__(
        self,
        datapipe: IterDataPipe[Any],
        fn: Callable[[list[Any]], Iterable[T]],
        batch_size: int,
        input_col: Columns = None,
    ) -> None:
        check_callable(fn, "fn")
        check_sizes(batch_size=batch_size)
        self.datapipe = datapipe
        self.fn = fn
        self.batch_size = batch_size
        self.input_col = input_col

    def _run(self, cursor: Cursor) -> Iterator[T]:
        batches = Batcher(self.datapipe, self.batch_size, wrapper_class=list)
        return expand_each(cursor, batches, self._apply, self.fn)

    def _apply(self, batch: list[Any]) -> Iterable[T]:
        columns = self.input_col
        if isinstance(columns, (list, tuple)):
            batch = [[item[column] for column in columns] for item in batch]
        elif columns is not None:
            batch = [item[columns] for item in batch]
        return self.fn(batch)


class ThreadPoolMapper(WithGenerator[T]):
    """Like ``map``, on a pool of threads, up to ``scheduled_tasks`` items ahead.

    The order is kept. ``input_col``, ``output_col`` and ``rng`` are those of ``map``, and ``max_workers`` and
    other keywords go to ``ThreadPoolExecutor``. The global generators cannot be seeded on threads, so only
    draws on the generator of ``rng`` are the same after a resume.

    >>> list(IterableWrapper(range(3)).threadpool_map(str, max_workers=2))
    ['0', '1', '2']
    """

    def __init__(
        self,
        source_datapipe: IterDataPipe[Any],
        fn: Callable[..., T],
        input_col: Columns = None,
        output_col: Columns = None,
        scheduled_tasks: int = 128,
        max_workers: int | None = None,
        *,
        rng: Library | None = None,
        **threadpool_kwargs: Any,
    ) -> None:
        self._keep_rng(rng)
        check_arity(fn, input_col, extra=rng is not None)
        check_sizes(scheduled_tasks=scheduled_tasks, max_workers=max_workers)
        self.source_datapipe = source_datapipe
        self.fn = fn
        self.input_col = input_col
        self.output_col = single_column(input_col, output_col)
        self.scheduled_tasks = scheduled_tasks
        self.max_workers = max_workers
        self.threadpool_kwargs = threadpool_kwargs

    @property
    def _traits(self) -> Traits:
        return _ON_THREADS._replace(random=self._uses_seeds())

    def _run(self, cursor: Cursor) -> Iterator[T]:
        mark, place = cursor.saved, None
        cursor.save, cursor.where = lambda: mark, lambda: place
        with closing(self._in_order(cursor)) as futures:  # or a traceback would keep the pool at work
            for future, mark, place in futures:  # noqa: B007
                try:
                    yield result_of(future)
                except Exception as error:
                    cursor.failed(error)

    def _of_numbered_item(self, cursor: Cursor) -> Callable[[tuple[int, Any]], T]:
        """Return the function from an item, with the number of those before it, to its result."""
        if self._generator_library is None:
            plain = replacing_columns(self.fn, self.input_col, self.output_col)
            return lambda numbered: plain(numbered[1])
        generator, seed_of = generator_maker(self._generator_library), self._seeds_by_number(cursor)

        def seeded(numbered: tuple[int, Any]) -> Any:
            def with_generator(*columns: Any) -> T:
                return self.fn(*columns, generator(seed_of(numbered[0])))

            return replacing_columns(with_generator, self.input_col, self.output_col)(numbered[1])

        return seeded

    def _in_order(self, cursor: Cursor) -> Generator[tuple[Future[T], Mark, str | None], None, None]:
        from concurrent.futures import ThreadPoolExecutor

        is_seeded = self._uses_seeds()
        mark, before = cursor.saved_or((None, 0)) if is_seeded else (cursor.saved, 0)
        fn = self._of_numbered_item(cursor)
        if calls := seeded_calls(cursor, fn, self.fn):
            fn = calls.on_threads
        items, upstream = cursor.open(self.source_datapipe, mark)
        pending: deque[tuple[Future[T], Mark, str | None]] = deque()
        pool = ThreadPoolExecutor(self.max_workers, **self.threadpool_kwargs)
        set_at_exit().add(stopped := Event())  # fn may be waiting for a host that is down
        fn = partial(call_until, stopped, fn)
        try:
            try:
                for number, item in enumerate(items, before):
                    mark = (upstream.save(), number + 1) if is_seeded else upstream.save()
                    pending.append((pool.submit(fn, (number, item)), mark, upstream.where()))
                    if len(pending) > self.scheduled_tasks:
                        yield pending.popleft()
            except Exception:  # from the source: it comes after the items before it
                yield from pending
                raise
            while pending:
                yield pending.popleft()
            pool.shutdown()
        finally:  # the garbage collector may run this, so it must not wait
            pool.shutdown(wait=False, cancel_futures=True)
            stopped.set()

    def __len__(self) -> int:
        return length_of(self.source_datapipe, self)


class BatchAsyncMapper(IterDataPipe[Any]):
    """Awaits ``async_fn`` for each item, a batch at a time and ``max_concurrency`` at once.

    It yields the results in order, or with ``flatten=False`` a list of them for each ``batch_size`` items.
    ``input_col`` and ``output_col`` are those of ``map``.

    >>> async def double(number):
    ...     return 2 * number
    >>> list(IterableWrapper(range(3)).async_map_batches(double, 2))
    [0, 2, 4]
    """

    _traits = BatchMapper._traits._replace(
        does=None, threaded=True, advice=_ADVICE % "batch_size and max_concurrency"
    )
    _settings = settings("async_fn", "batch_size", "input_col", "output_col", "flatten_batches")

    def __init__(
        self,
        source_datapipe: IterDataPipe[Any],
        async_fn: Callable[..., Awaitable[Any]],
        batch_size: int,
        input_col: Columns = None,
        output_col: Columns = None,
        max_concurrency: int = 32,
        flatten: bool = True,
    ) -> None:
        from inspect import iscoroutinefunction

        if not (iscoroutinefunction(async_fn) or iscoroutinefunction(type(async_fn).__call__)):
            raise ArgumentError(f"Expected a coroutine function, but {function_name(async_fn)} is not async.")
        check_sizes(batch_size=batch_size, max_concurrency=max_concurrency)
        self.source_datapipe = source_datapipe
        self.async_fn = async_fn
        self.batch_size = batch_size
        self.input_col = input_col
        self.output_col = single_column(input_col, output_col)
        self.max_concurrency = max_concurrency
        self.flatten_batches = flatten  # .flatten is a functional form

    def _run(self, cursor: Cursor) -> Iterator[Any]:
        from headrace._core.concurrency.event_loop import event_loop

        each = expand_each if self.flatten_batches else map_each
        with event_loop() as run:

            def results(batch: list[Any]) -> Any:
                return run(self._all(cursor, batch))

            calls = seeded_calls(cursor, results, self.async_fn)
            batches = Batcher(self.source_datapipe, self.batch_size)
            yield from each(cursor, batches, results if calls is None else calls.on_threads)

    async def _all(self, cursor: Cursor, batch: list[Any]) -> list[Any]:
        import asyncio

        slots, fn = asyncio.Semaphore(self.max_concurrency), on_columns(self.async_fn, self.input_col)

        async def one(item: Any) -> Any:
            async with slots:
                result = await fn(item)
            if self.input_col is None:
                return result
            return with_result(item, result, self.input_col, self.output_col)

        async def outcome(item: Any) -> tuple[Any, Exception | None]:
            try:
                return await one(item), None
            except Exception as error:
                return item, error

        if cursor.on_error is None:
            return await asyncio.gather(*map(one, batch))
        outcomes = await asyncio.gather(*map(outcome, batch))  # one failure must not cost the whole batch
        for item, error in outcomes:
            if error is not None:
                cursor.failed(error, item)
        return [result for result, error in outcomes if error is None]

    def __len__(self) -> int:
        source = self.source_datapipe
        return source_length(source if self.flatten_batches else Batcher(source, self.batch_size))
