"""Steps for the edited programs. They make TorchData do what the migration page says of headrace."""

import io
from copy import copy
from itertools import islice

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
