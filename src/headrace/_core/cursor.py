"""Runs and cursors. A run is one pass over a graph, and a cursor holds one step's place in that run."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from headrace._core.error_notes import ErrorContext, add_note, note_for
from headrace._core.errors import CheckpointError
from headrace._core.graph import Graph, Node
from headrace._core.marks import Mark, counted, progress, replay
from headrace._core.program_faults import is_program_fault
from headrace._core.seeds import derive, draw_seed
from headrace._core.selectors import fixed_seeds
from headrace._core.skips.idle import NEVER, Idle
from headrace._core.skips.outcomes import Outcomes
from headrace._core.skips.split_skips import SplitSkips

if TYPE_CHECKING:
    from headrace._core.parts import Part
    from headrace._core.permutations import Share

T = TypeVar("T")
ORDER = 2  # the version of the rules that decide which items a seed gives, and in what order
EVERY_EPOCH = -1  # the epoch of cursors whose pass must be the same in all of them


class Tracker(Protocol):
    """Is told of each cursor that is made above some step, before that cursor starts."""

    def track(self, child: Cursor) -> None: ...


class Run:
    """What the cursors of one pass over a graph share.

    A loader's run is *managed*: its seed decides all randomness, and it may be checkpointed.
    A plain ``iter(pipe)`` draws a seed if it comes to need one. With ``keeps_set_seed``, as in any plain
    run, a pipe that has been given a seed of its own uses that.
    """

    def __init__(
        self,
        graph: Graph,
        seed: int | None = None,
        epoch: int = 0,
        *,
        resumed: bool = False,
        keeps_set_seed: bool = False,
        order: int = ORDER,
    ) -> None:
        self.managed = seed is not None
        self.keeps_set_seed = keeps_set_seed or not self.managed
        self.resumed = resumed
        self.order = order  # older in a run that goes on from an older release's checkpoint
        self.epoch = epoch
        self.graph = graph
        self.shared: dict[Node, Any] = {}  # what a pipe keeps for all of its cursors in this run
        self.histories: dict[Node, Any] = {}  # the weights that each mix has had, if a lane keeps them
        self.split_skips = SplitSkips(graph)
        self.outcomes = Outcomes()
        self.lane = 0
        self.sharded: Container[int] = ()  # the ids of the pipes below a sharding point
        self.undivided: set[int] = set()  # the ids of the sharding filters that defer to a split below
        self.shares: dict[int, Share] = {}  # by id: the positions that a pipe gets, if they are dealt
        # Not None if the global generators are seeded for users' functions. It holds what watching them finds.
        self.draws: dict[str, str] | None = None
        self.thread: int | None = None  # the one that may seed them, if it is not the main thread
        self.listings: dict[int, dict[str, Any]] = {}  # by id and root: the files that the loader has listed
        self.layouts: dict[object, Any] = {}  # how the files are divided; the lanes of a process share it
        self.on_child: Callable[[Cursor, Cursor], None] | None = None  # gets a parent and its new cursor
        self._seed = seed
        if seed is not None:
            for node in graph.nodes():
                node._managed_by(seed)

    @property
    def keeps_leftovers(self) -> bool:
        """Whether what tools leave behind counts among the files, as it did in checkpoints of the first order."""
        return self.order < 2

    @property
    def seed(self) -> int:
        if self._seed is None:
            self._seed = draw_seed()
        return self._seed


def _no_part() -> None:
    return None


class Cursor:
    """The state of one step in one run: its place, its seed and where its errors go.

    Attributes:
        saved: What ``save()`` returned at the checkpoint, or None at the start.
        save: Set by the step. At each yield, and after the end, it returns a mark for what comes
            next. It outlives the step's generator, and must not refer to it.
        where: Set by readers. Returns the file and member or line being read, for error notes.
        index: Set by a step that reads a map pipe. Returns the index of the latest item, for a trace.
        part: Returns this lane's part of the file that the latest item is of, if lanes may share files.
        on_error: Inherited from below. Takes the errors that are to be skipped rather than raised.
        budget: Inherited from below: that of the nearest ``skip_errors``, to which ``on_error`` leads.
        occasion: Set by a step whose mark, when it fails, depends on whether it was resumed. Returns plain
            data that tells an error from the step's others, and is the same when a resume replays it.
        passes: Which pass this is, for each repeating step below.
        wants_bytes: The consumer reads each stream whole, so ``bytes`` may stand in for a stream.
        stack_by: Set by a consumer that only stacks the items. A step may call it, before its first item, with a
            function from items and ``allocate`` to an array, and then give whatever that function takes.
        stride: The first item and the step. Set only on a pipe whose traits have ``skips_unread``.
        allocate: Set on a worker's last step. Gives memory that reaches the trainer without a copy.
        idle: Set on a lane's last step, and inherited from a step below that has called ``may_idle``.
        may_be_empty: This pass goes by an earlier listing, so later ones may have items even if it has none.
    """

    may_be_empty = False
    index: Callable[[], Any]

    def __init__(self, pipe: Any, run: Run, saved: Mark = None) -> None:
        self.pipe = pipe
        self.run = run
        self.saved = saved
        self.save: Callable[[], Mark] = lambda: saved
        self.where: Callable[[], str | None] = lambda: None
        self.part: Callable[[], Part | None] = _no_part
        self.on_error: Callable[[Exception], None] | None = None
        self.budget: Any = None
        self.occasion: Callable[[Exception], Mark] | None = None
        self.epoch = run.epoch
        self.passes: tuple[int, ...] = ()
        self.wants_bytes = False
        self.idle = self._inputs_idle = NEVER
        self.stack_by: Callable[[Any], None] | None = None
        self.stride = 0, 1
        self.allocate: Callable[[int], memoryview | None] | None = None
        self.graph = run.graph
        self.scope: Tracker | None = None

    def saved_or(self, start: Mark) -> Mark:
        return start if self.saved is None else self.saved

    def may_idle(self) -> Idle:
        """Return what says when this step's work can be left out, and let the inputs opened from now on know too.

        It is for a step that reads nothing ahead, and whose marks and number of items do not depend on what its
        input's items hold. While that says so, the step may get placeholders for them.
        """
        self._inputs_idle = self.idle
        return self.idle

    def child(self, pipe: Iterable[Any], saved: Mark = None, *, repeat: int | None = None) -> Cursor:
        """Return a cursor for an input. A step that reads it many times numbers them by ``repeat``."""
        child = Cursor(pipe, self.run, saved)
        child.on_error, child.graph, child.scope = self.on_error, self.graph, self.scope
        child.epoch, child.budget, child.idle = self.epoch, self.budget, self._inputs_idle
        child.passes = self.passes if repeat is None else (*self.passes, repeat)
        if self.scope is not None:
            self.scope.track(child)
        if self.run.on_child is not None:
            self.run.on_child(self, child)
        return child

    def start(self) -> Iterator[Any]:
        """Return the step's items, from the mark in ``saved``."""
        if self.pipe is self.run.graph.root:
            self.saved = self.run.split_skips.taken_from(self.run.outcomes.taken_from(self.saved))
        return self._items_of(self.pipe)

    def _items_of(self, pipe: Any) -> Iterator[Any]:
        return pipe._start(self) if isinstance(pipe, Node) else self.replaying(pipe)

    def open(
        self, pipe: Iterable[T], saved: Mark = None, *, repeat: int | None = None
    ) -> tuple[Iterator[T], Cursor]:
        """Start an input at the mark ``saved``. Return its items and its cursor."""
        child = self.child(pipe, saved, repeat=repeat)
        return child.start(), child

    def open_new(self, pipe: Iterable[T], saved: Mark, number: int) -> tuple[Iterator[T], Cursor]:
        """Like ``open``, for the ``number``-th iterable that user code made during the run."""
        child = self.child(pipe, saved, repeat=number)
        child.adopt(self, number)
        return child.start(), child

    def adopt(self, parent: Cursor, number: int) -> None:
        """Give this cursor's pipes a graph of their own, and so seeds. They were made during the run."""
        if isinstance(self.pipe, Node):
            self.graph = Graph(self.pipe, (parent.graph.name(parent.pipe), number), parent.graph)

    def through(
        self, pipe: Iterable[T], *, wants_bytes: bool = False, stack_by: Callable[[Any], None] | None = None
    ) -> Iterator[T]:
        """Start an input, and use its mark as this step's. It is for a step that holds nothing at a yield."""
        child = self.child(pipe, self.saved)
        child.wants_bytes, child.stack_by = wants_bytes, stack_by
        self.save = child.current_mark
        self.follow(child)
        return child.start()

    def through_counting(self, pipe: Iterable[T]) -> tuple[Iterator[T], int]:
        """Like ``through``, for a step that goes by position. Also return how many items came before."""
        mark, before = self.saved_or((None, 0))
        items, upstream = self.open(pipe, mark)
        items, count = counted(items)
        self.save = lambda: (upstream.save(), before + count())
        self.follow(upstream)
        return items, before

    def open_together(
        self, pipes: Sequence[Iterable[Any]], marks: list[Mark] | None
    ) -> tuple[list[Iterator[Any]], list[Cursor]]:
        opened = [
            self.open(pipe, mark) for pipe, mark in zip(pipes, marks or [None] * len(pipes), strict=True)
        ]
        return [items for items, _ in opened], [upstream for _, upstream in opened]

    def current_mark(self) -> Mark:
        """Return ``save()``. Unlike ``save``, this method can be handed on before the step has set it."""
        return self.save()

    def whole_mark(self) -> Mark:
        """Return the mark of the whole pipeline. This must be the cursor of its last step."""
        return self.run.outcomes.added_to(self.run.split_skips.added_to(self.save()))

    def replaying(self, items: Iterable[T]) -> Iterator[T]:
        """Pass on any iterable. The mark is the number of items given, and a resume replays them."""
        passing, count = counted(items)
        replay(passing, self.saved or 0, type(self.pipe).__name__)
        self.save = count
        return passing

    def follow(self, *upstreams: Cursor) -> None:
        """Make error notes name the places that these inputs are reading."""
        if len(upstreams) == 1:
            self.where, self.part = lambda: upstreams[0].where(), lambda: upstreams[0].part()
        else:
            self.where = lambda: " and ".join(filter(None, (each.where() for each in upstreams))) or None

    @property
    def pass_key(self) -> tuple[int, ...]:
        """Identifies the pass: ``passes`` without its trailing zeros, so that all cursors of a pass agree."""
        key = self.passes
        while key and not key[-1]:
            key = key[:-1]
        return key

    def seed(self) -> int:
        """Return this step's seed: one for each run's seed, epoch, pipe and pass.

        Above the sharding point all lanes must see one order. Below it, each has its own.
        """
        lane = (self.run.lane,) if id(self.pipe) in self.run.sharded else ()
        return derive(self.run.seed, self.epoch, self.graph.name(self.pipe), self.pass_key, *lane)

    def fixed_seed(self) -> int | None:
        """Return the seed of a step whose order decides a split, and so must never change. Else None."""
        return fixed_seeds(self.graph).get(id(self.pipe)) if self.run.order >= 2 else None

    def annotate(self, error: BaseException) -> None:
        """Add a note to ``error`` with the step, the line that built it and what was being read."""
        add_note(error, note_for(self.pipe, self.where()))

    def failed(self, error: Exception, item: object = None) -> None:
        """Report an error from user code or a parser. It is raised, unless a step below skips errors."""
        place = self.where()
        add_note(error, note := note_for(self.pipe, place, item))
        if self.on_error is None or isinstance(error, CheckpointError) or is_program_fault(error, self.pipe):
            raise error
        mark = self.save() if self.occasion is None else self.occasion(error)
        occasion = derive(self.graph.name(self.pipe), self.pass_key, progress(mark))
        ErrorContext(note, place, occasion, id(self.pipe)).attach(error)
        self.on_error(error)
