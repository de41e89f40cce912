"""A step that replaces the URL in each row of a table with the bytes that it links to."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Generator, Hashable, Iterator, Mapping, Sequence
from contextlib import closing
from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple

from headrace._core.cursor import Cursor
from headrace._core.errors import (
    ArgumentError,
    ArgumentTypeError,
    CheckpointError,
    ReadError,
    UsageError,
)
from headrace._core.marks import Mark
from headrace._core.pipe import IterDataPipe
from headrace._core.skips.outcomes import REMEMBERED, Record, may_replay
from headrace._core.traits import Replay, Traits
from headrace._io.patterns import mask_list
from headrace._io.remote.headers import with_headers
from headrace._io.remote.network import Network, is_http
from headrace._io.url_names import origin_of
from headrace._pipes.arguments import check_sizes, same_length_as, settings
from headrace._pipes.columns import with_result
from headrace._pipes.media.fields import check_field, value_in

if TYPE_CHECKING:
    from headrace._io.remote.http.links import Answer

_LONGEST_SHOWN = 300
_MOVE_IT = (
    "To avoid this, put fetch below the shuffle and other buffers, with only map, filter, batch and the like "
    "after it."
)


class DeadLinkError(ReadError):
    """A link in a table does not give its file. ``status`` is that of the host's answer, if there was one."""

    status: int | None = None


class _Row(NamedTuple):
    number: int
    item: Any
    url: Any
    error: Exception | None  # if it has no such field
    mark: Mark
    place: str | None


class UrlFetcher(IterDataPipe[Any]):
    """Replaces the URL in ``field`` with its bytes. It fetches many at once, and keeps their order.

    A dead link is an error of its sample, which ``skip_errors`` covers. An outage of the network, or of a host
    that has many of the files, is waited for and never skipped. Put it below the shuffle: a link that has died
    since a checkpoint cannot refill a buffer.

    Args:
        field: The key or index of the URL. With None, the item is the URL.
        concurrency: How many requests each lane has open at once.
        timeout: The seconds for one try, from connecting to the last byte. A link gets two.
        max_size: The most bytes of one file.
        pages: Accept HTML. By default it counts as an error page in place of the file.
        user_agent: What every host is told.
        headers: Headers by the site that may have them, as in ``{"https://example.org": {"X-Key": key}}``.
        private_hosts: Hosts that may have a private address, such as ``"images.lab.example"``, ``"10.0.0.5"`` or
            ``"*.lab.example"``. No other link may lead into your own network or machine.
        stores: Folders, such as ``"s3://bucket/images/"``, into which links may point too.
        storage_options: Keywords for the clients of those stores.

    >>> list(IterableWrapper([{"url": "/etc/passwd"}, {"url": None}]).fetch("url").skip_errors(2))
    []
    """

    _traits = Traits(
        regroups=True,
        one_for_one=True,
        threaded=True,
        varies=True,
        replay=Replay("bounded", "what it had fetched ahead"),
        advice="{step} takes the most time. Raise concurrency, or lower timeout if links hang.",
    )
    _settings = settings("field")
    __len__ = same_length_as("source_datapipe")

    def __init__(
        self,
        source_datapipe: IterDataPipe[Any],
        field: Hashable,
        concurrency: int = 32,
        *,
        timeout: float = 10,
        max_size: int = 32 << 20,
        pages: bool = False,
        user_agent: str | None = None,
        headers: Mapping[str, Mapping[str, str]] | None = None,
        private_hosts: Sequence[str] = (),
        stores: Sequence[str] = (),
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        check_field(field)
        if not (isinstance(concurrency, int) and isinstance(max_size, int)):
            raise ArgumentTypeError("concurrency and max_size must be whole numbers.")
        check_sizes(concurrency=concurrency, max_size=max_size)
        if not (isinstance(timeout, (int, float)) and 0 < timeout < inf):
            raise ArgumentError(f"timeout must be a number of seconds above 0, not {timeout!r}.")
        self.source_datapipe = source_datapipe
        self.field = field
        self.concurrency = concurrency
        self.timeout = timeout
        self.max_size = max_size
        self.pages = pages
        self._network = network = Network.from_environment()
        if user_agent is not None:
            with_headers(network, {"User-Agent": user_agent}, ["http://"])  # which checks it
        self.user_agent = user_agent and user_agent.strip()
        self._headers = _by_origin(network, headers or {})
        self.private_hosts = [host.lower() for host in mask_list(private_hosts)]
        if any("/" in host or host.count(":") == 1 for host in self.private_hosts):
            raise ArgumentError(
                "private_hosts takes hosts with no scheme or port, such as 'images.lab.example'."
            )
        self.stores = tuple(map(_folder, [stores] if isinstance(stores, str) else stores))
        self._buckets = None
        if self.stores:
            from headrace._io.remote.stores.buckets import Buckets

            self._buckets = Buckets(self.stores, storage_options, network)
        elif storage_options:
            raise ArgumentError("storage_options are for the folders in stores=, but none is given.")

    def _run(self, cursor: Cursor) -> Iterator[Any]:
        mark, place = cursor.saved, None
        cursor.save, cursor.where = lambda: mark, lambda: place
        below = cursor.graph.steps_below(self) if cursor.on_error else []
        record = self._record(cursor, below)
        is_repeated = cursor.run.outcomes.is_shared or any(
            getattr(step, "num_of_instances", 1) > 1 for step in below
        )
        with closing(
            self._answers(cursor, record)
        ) as answers:  # or a traceback would keep the threads at work
            for row, answer in answers:
                mark, place = row.mark, row.place
                if record is not None:
                    if answer.body is None and record.has_failed(row.number) is False:
                        raise CheckpointError(
                            f"Cannot resume: a step below fetch needs {_shown(row.url)} again, which was alive "
                            f"before, but now {answer.problem}. Try again, or start the epoch afresh. {_MOVE_IT}"
                        )
                    record.add(row.number, answer.body is None)
                if answer.body is not None:
                    yield (
                        answer.body
                        if self.field is None
                        else with_result(row.item, answer.body, self.field, None)
                    )
                    continue
                if (error := row.error) is None:
                    error = DeadLinkError(f"Cannot fetch {_shown(row.url)}: {answer.problem}.")
                    error.status = answer.status
                if is_repeated and cursor.on_error:
                    raise UsageError(
                        "Several lanes or ranks fetch the same links, and divide the samples afterwards. They "
                        "might not skip the same ones, and so lose and repeat samples. Put fetch below header and "
                        "sharding_filter, and choose lanes that the number of ranks divides."
                    ) from error
                cursor.failed(error, row.item)
        if record is not None:
            record.has_ended = True

    def _record(self, cursor: Cursor, below: list[Any]) -> Record | None:
        """Return the record of this pass's dead links, if they are skipped and a step below may replay them."""
        run = cursor.run
        if not (run.managed and cursor.on_error):
            return None
        if cursor.graph is run.graph and not any(may_replay(step._traits) for step in below):
            return None
        record = run.outcomes.record(str((cursor.graph.name(self), cursor.pass_key)))
        if record.is_forgotten(cursor.saved_or((None, 0))[1]):
            raise CheckpointError(
                f"Cannot resume: a step below fetch needs more than the last {REMEMBERED:,} links again, and it is "
                f"not known which of those were dead. Start the epoch afresh. {_MOVE_IT}"
            )
        return record

    def _answers(self, cursor: Cursor, record: Record | None) -> Generator[tuple[_Row, Answer], None, None]:
        from headrace._io.remote.http.link_queue import LinkQueue
        from headrace._io.remote.http.links import Answer, LinkRules

        mark, before = cursor.saved_or((None, 0))
        items, upstream = cursor.open(self.source_datapipe, mark)
        rules = LinkRules(
            self.timeout, self.max_size, self.pages, self.user_agent, self._headers, self.private_hosts
        )
        rows, is_reading = deque[_Row](), True
        with closing(LinkQueue(rules, self.concurrency, self._network, self._buckets)) as queue:
            try:
                for number, item in enumerate(items, before):
                    url, missing = self._url_in(item)
                    rows.append(
                        _Row(number, item, url, missing, (upstream.save(), number + 1), upstream.where())
                    )
                    was_dead = record is not None and record.has_failed(number)
                    problem = "it was dead before the checkpoint" if was_dead else self._refusal(url)
                    queue.add(Answer(problem=problem) if problem else url.strip())
                    if queue.is_full():
                        is_reading = False
                        yield rows.popleft(), queue.take()
                        is_reading = True
            except Exception:
                while is_reading and rows:  # an error of the source comes after the items before it
                    yield rows.popleft(), queue.take()
                raise
            while rows:
                yield rows.popleft(), queue.take()

    def _url_in(self, item: Any) -> tuple[Any, Exception | None]:
        try:
            return value_in(item, self.field, "fetch", "URL"), None
        except ArgumentError as error:
            return None, error

    def _refusal(self, url: object) -> str | None:
        """Say why no request is made for ``url``, if none is."""
        if not isinstance(url, str) or not (url := url.strip()):
            return "it is no URL"
        if is_http(url) or (url.startswith(self.stores) and not re.search(r"::|(^|[/\\])\.\.([/\\]|$)", url)):
            return None
        return "only http(s) is fetched, and the buckets' folders in stores=. Read a local file with .map()"


def _shown(url: object) -> str:
    """Return a stranger's text in a form that is fit for a log."""
    return repr(url if isinstance(url, str) or url is None else type(url))[:_LONGEST_SHOWN]


def _by_origin(network: Network, headers: Mapping[str, Mapping[str, str]]) -> dict[str, Mapping[str, str]]:
    for site, values in headers.items():
        if not (isinstance(values, Mapping) and re.fullmatch(r"(?i)https?://[^/?#@*\s]+/?", site)):
            raise ArgumentError(
                "A table may name any host, so headers must say which site they are for, as in "
                "{'https://example.org': {'Authorization': token}}. user_agent= goes to all."
            )
    return {
        origin_of(site): with_headers(network, values, [site]).options["headers"]
        for site, values in headers.items()
        if values
    }


def _folder(store: str) -> str:
    if is_http(store) or not re.fullmatch(r"(?i)(?!file:|local:)\w+://[^/:]+(/[^:]*)?", store):
        raise ArgumentError(f"stores takes folders in buckets, such as 's3://bucket/images/', not {store!r}.")
    return store.rstrip("/") + "/"
