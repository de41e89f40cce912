"""Steps for the edited programs. They make TorchData do what the migration page says of headrace."""

import csv
import io
from copy import copy
from itertools import islice

from torchdata.datapipes import functional_datapipe
from torchdata.datapipes.iter import IterableWrapper, IterDataPipe
from torchdata.datapipes.map import MapDataPipe


class Deferred(IterDataPipe):
    """Takes its items from one function and its length from another, when they are asked for."""

    def __init__(self, items, length):
        self.items, self.length = items, length

    def __iter__(self):
        yield from self.items()

    def __len__(self):
        return self.length()


class AllOrNothing(MapDataPipe):
    """``step(source)``, built anew after an error. The source's errors are not taken for a missing key."""

    def __init__(self, source, step):
        def watched():
            try:
                yield from source
            except KeyError as error:
                self.source_error = error
                raise

        self.build = lambda: step(Deferred(watched, lambda: len(source)))
        self.pipe = self.build()

    def _ask(self, question):
        self.source_error = None
        try:
            return question(self.pipe)
        except Exception as error:
            self.pipe = self.build()
            raise self.source_error or error from None

    def __getitem__(self, index):
        return self._ask(lambda pipe: pipe[index])

    def __len__(self):
        return self._ask(len)


class WholeBatches(MapDataPipe):
    """Raises the IndexError of any position that is within the source's length."""

    def __init__(self, source, size, drop_last):
        self.source, self.size, self.batches = source, size, source.batch(size, drop_last)

    def __getitem__(self, index):
        for position in range(len(self.source))[index * self.size :][: self.size]:
            self.source[position]
        return self.batches[index]

    def __len__(self):
        return len(self.batches)


def whole_batches(pipe, *arguments):
    return WholeBatches(pipe, *arguments) if isinstance(pipe, MapDataPipe) else pipe.batch(*arguments)


def exact_header(pipe, limit):
    return Deferred(lambda: islice(pipe, limit), lambda: len(pipe.header(limit)))


def built_late(pipe, step):
    return Deferred(lambda: step(pipe), lambda: len(step(pipe)))


def sized_if_source_is(pipe, step):
    result = step(pipe)
    return Deferred(lambda: result, lambda: 0 * len(pipe) + len(result))


def only_on_columns(pipe, step):
    def apply(item):
        return next(iter(step(IterableWrapper([item])))) if isinstance(item, (tuple, list, dict)) else item

    return pipe.map(apply)


def copied(item):
    return copy(item) if isinstance(item, (list, dict)) else item


def encoded(data):
    return data.encode() if isinstance(data, str) else data


def read_whole(stream):
    return io.BytesIO(stream.read())


def as_stream(file):
    name, data = file
    return [(name, io.BytesIO(data) if isinstance(data, bytes) else data)]


def valid_utf8(stream):
    return io.BytesIO(stream.read().decode().encode())


def at_most(budget):
    def checked(item):
        if len(item) > budget:
            raise ValueError("over the budget")
        return item

    return checked


def alone(item):
    return IterableWrapper([item], deepcopy=False)


@functional_datapipe("read_even_if_empty")
class EvenIfEmpty(IterDataPipe):
    """``read_from_stream``, with one empty chunk for an empty file."""

    def __init__(self, source, chunk=None):
        self.source, self.chunk = source, chunk

    def __iter__(self):
        for name, stream in self.source:
            nothing, chunks = stream.read(0), iter(alone((name, stream)).read_from_stream(self.chunk))
            yield next(chunks, (name, nothing))
            yield from chunks


@functional_datapipe("parse_records")
class Records(IterDataPipe):
    """``parse_csv_as_dict``, with names that are stripped and must differ, and no rows of only separators."""

    def __init__(self, source, return_path, fieldnames=None, **options):
        self.source, self.return_path, self.fieldnames, self.options = (
            source,
            return_path,
            fieldnames,
            options,
        )

    def __iter__(self):
        for name, stream in self.source:
            rows = alone((name, stream)).parse_csv(**self.options)
            rows = (row for row in rows if "".join(row).strip())
            names = self.fieldnames or [cell.strip() for cell in next(rows, ())]
            if len(set(names)) < len(names):
                raise csv.Error("a name twice")
            csv.writer(text := io.StringIO()).writerows(rows)
            for record in csv.DictReader(io.StringIO(text.getvalue()), names):
                if not any(record.get(None, ())):  # empty cells past the last name are padding
                    record.pop(None, None)
                yield (name, record) if self.return_path else record
