"""Random graphs of the core pipes resume exactly, at every position."""

from hypothesis import given
from hypothesis import strategies as st

from headrace.datapipes.iter import IterableWrapper, IterDataPipe
from headrace.testing import check_resume


class Replayed(IterDataPipe):
    def __init__(self, source):
        self.source = source

    def __iter__(self):
        for _ in range(2):
            yield from self.source.header(30).set_length(30)


class RunningTotal(IterDataPipe):
    def __init__(self, source):
        self.source = source

    def reset(self):
        self.total = 0

    def __iter__(self):
        for item in self.source:
            self.total += item
            yield self.total

    def state_dict(self):
        return {"total": self.total}

    def load_state_dict(self, state):
        self.total = state["total"]


def shard(pipe, n):
    pipe = pipe.sharding_filter()
    pipe.apply_sharding(n, n - 1)
    return pipe


def blend(items):
    return sum(item * (place + 2) for place, item in enumerate(items)) % 1009


def forked(pipe, n, combine):
    first, second = pipe.fork(2, buffer_size=10_000)
    return combine(first.shuffle(buffer_size=n), second)


def demuxed(pipe, n, combine):
    return combine(*pipe.demux(2, lambda x: int(x % (n + 1) == 0), buffer_size=10_000))


def dealt(pipe, n):
    first, second, third = pipe.round_robin_demux(3, buffer_size=10_000)
    return third.shuffle(buffer_size=n).mux(first).concat(second)


def zipped(first, second):
    return first.zip(second).map(blend)


STEPS = {
    "map": lambda pipe, n: pipe.map(lambda x: x * n + 1),
    "filter": lambda pipe, n: pipe.filter(lambda x: x % (n + 1) > 0),
    "flatmap": lambda pipe, n: pipe.flatmap(lambda x: [x] * (x % 3)),
    "flatmap to pipes": lambda pipe, n: pipe.flatmap(
        lambda x: IterableWrapper(range(x, x + x % 3)).shuffle()
    ),
    "batch": lambda pipe, n: pipe.batch(n).map(blend),
    "rebatch": lambda pipe, n: pipe.batch(n, drop_last=n % 2).batch(2).unbatch(-1),
    "shuffle": lambda pipe, n: pipe.shuffle(buffer_size=n),
    "header": lambda pipe, n: pipe.header(9 * n),
    "shard": shard,
    "concat": lambda pipe, n: IterableWrapper(range(n)).concat(pipe.header(20), pipe.header(n)),
    "zip": lambda pipe, n: zipped(pipe, IterableWrapper(range(9 * n)).shuffle(buffer_size=n)),
    "mux": lambda pipe, n: IterableWrapper(range(5 * n)).mux(pipe),
    "fork and zip": lambda pipe, n: forked(pipe, n, zipped),
    "fork and concat": lambda pipe, n: forked(pipe.header(40), n, IterDataPipe.concat),
    "demux and zip": lambda pipe, n: demuxed(pipe, n, zipped),
    "demux and concat": lambda pipe, n: demuxed(pipe, n, IterDataPipe.concat),
    "round robin": dealt,
    "unzip": lambda pipe, n: IterDataPipe.mux(*pipe.batch(2, drop_last=True).unzip(2)),
    "user": lambda pipe, n: Replayed(pipe),
    "stateful user": lambda pipe, n: RunningTotal(pipe),
}


@given(
    length=st.sampled_from([0, 1, 7, 24, 70]),
    steps=st.lists(st.tuples(st.sampled_from(sorted(STEPS)), st.integers(1, 5)), min_size=1, max_size=5),
    seed=st.integers(0, 3),
)
def test_any_graph_resumes_at_every_position(length, steps, seed):
    def build():
        pipe = IterableWrapper(range(length))
        for name, n in steps:
            pipe = STEPS[name](pipe, n)
        return pipe

    check_resume(build, seed=seed)
