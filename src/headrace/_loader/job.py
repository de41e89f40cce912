"""What a loader's passes have in common: the pipeline, the hosts of its lanes, and the ranks."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

from headrace._core.errors import UsageError
from headrace._core.graph import Graph, describe
from headrace._core.map_pipe import reads_an_index
from headrace._core.skips.outcomes import may_vary
from headrace._loader.checkpoints.checkpoint import Checkpoint, Queue
from headrace._loader.checkpoints.state import fingerprint
from headrace._loader.checkpoints.summary import Files, difference
from headrace._loader.distributed.ranks import Ranks
from headrace._loader.lane import Feed, Turns
from headrace._loader.listing import Listings
from headrace._loader.passes import Alone, Pace, Pass
from headrace._loader.recipes import EpochSpec, check_can_be_lanes
from headrace._loader.sharding.lengths import lane_lengths
from headrace._loader.sharding.planner import plan
from headrace._loader.sharding.positions import chain_of
from headrace._loader.slots import Slot, fresh_slots
from headrace._loader.workers.hosting import InThisThread, check_replicable

if TYPE_CHECKING:
    from headrace._loader.devices import Placement
    from headrace._loader.distributed.group import Group
    from headrace._loader.distributed.one_order import Remainder
    from headrace._loader.workers.pool import Pool


class Job:
    """Opens passes. It does not hold the loader, so a live iterator does not keep that alive.

    Attributes:
        chain: The steps below an index, if the items can be dealt by position.
        ranks: They are final once the loader has joined them.
        group: The way to the other ranks, if this one talks to them.
        token: Tells this loader from the others of the group.
    """

    def __init__(
        self,
        graph: Graph,
        listings: Listings,
        hosts: InThisThread | Pool,
        workers: int,
        uneven: str,
        placement: Placement | None,
    ) -> None:
        self.graph, self.hosts, self.workers = graph, hosts, workers
        self.uneven, self.placement = uneven, placement
        self.chain = chain_of(graph.root) if reads_an_index(graph) else None
        self.listings, self.ranks, self.token = listings, Ranks(0, 1), ""
        self.group: Group | None = None
        self._steps: list[str] | None = None

    def steps(self, *, anew: bool = False) -> list[str]:
        """Return the pipeline's fingerprint, which is taken once an epoch."""
        if anew or self._steps is None:
            self._steps = fingerprint(self.graph)
        return self._steps

    def planned(self, start: Checkpoint) -> Checkpoint:
        """Return ``start`` with its lanes, the places where they divide the items, and the files."""
        if (group := self.group) is not None:
            prefix = f"headrace/claims/{self.token}/"
            for node in self.graph.nodes():
                node._among_ranks(lambda key, value: group.first_claim(prefix + key, value))
        listed = self.listings.of(self.graph)
        for node in self.graph.nodes() if self.workers else ():
            node._before_workers()
        lanes = start.lanes or self.ranks.size * max(1, self.workers)
        if start.position is None and start.sharding is None and lanes > 1:
            check_replicable(self.graph)
            check_can_be_lanes(self.graph, self.ranks.size)
            start = start._replace(sharding=list(plan(self.graph, lanes, start.order, listed)))
        files = Files.of(self.listings.summary(self.graph))._replace(earlier=Files.of(start.files).earlier)
        return start._replace(lanes=lanes, files=files.text())

    def open(self, start: Checkpoint, remainder: Remainder | None = None) -> Pass:
        """Begin the rest of a pass. Ranks that take their steps together wait for each other here."""
        self._steps = None
        if self.group is not None and self.uneven != "keep":
            return self._in_step(self.group, start, remainder)
        start = self.planned(start)
        files = Files.of(start.files)
        if self.group is not None and files.summary is not None:
            first = self.group.first_claim(f"headrace/files/{self.token}/{start.passes}", files.summary)
            if first != files.summary:
                raise _other_files(
                    f"Rank {self.ranks.rank} and the first rank to begin", first, files.summary
                )
        if self.group is not None and reads_an_index(self.graph):  # it lists its files itself
            own = ", ".join(describe(node) for node in self.graph.nodes() if node._traits.is_index)
            if (first := self.group.first_claim(f"headrace/indexes/{self.token}/{start.passes}", own)) != own:
                raise UsageError(
                    f"Rank {self.ranks.rank} and the first rank to begin disagree on the files, so they would "
                    f"lose and repeat items: one has {own}, and the other {first}. Give every rank the same files."
                )
        feed = self._feed(start, self._queue(start, self.ranks).slots)
        return Alone(start, feed, *self.ranks[:2], self._pace(feed.running()))

    def _pace(self, lanes: int) -> Pace:
        return Pace(len(self.graph.scan()) * lanes, may_vary(self.graph))

    def _in_step(self, group: Group, start: Checkpoint, remainder: Remainder | None) -> Pass:
        from headrace._loader.distributed.in_step import Channel
        from headrace._loader.distributed.one_order import OneOrder, host_of
        from headrace._loader.distributed.uneven import Dropping, Padding, Sharing

        rank, size, _ = self.ranks
        is_one_order = (
            self.uneven == "share" and start.position is None and not start.has_queue_of(rank, size)
        )
        begun: list[Any] = []

        def begin() -> dict[str, Any]:
            planned = self.planned(start)
            queue = Queue(planned.in_turn()) if is_one_order else self._queue(planned, self.ranks)
            own = [slot for slot in queue.slots if not is_one_order or host_of(slot, size) == rank]
            begun.extend((planned, queue, self._feed(planned, own)))
            return {
                "pipeline": self.steps(),
                "files": Files.of(planned.files).summary,
                "adopted changes": Files.of(planned.files).adoptions(),
                "policy for uneven ranks": self.uneven,
                "epoch": (start.epoch, start.passes),
                "checkpoint": (
                    is_one_order,
                    start.steps,
                    start.position,
                    start.order,
                    start.rank is None and start.marks,
                ),
                "seed": start.seed,
                "lanes": planned.lanes,
                "sharding point": planned.sharding or [],
            }

        topic = group.agree(begin, _disagreement)
        start, queue, feed = begun
        to_send = self.placement.to_send if self.placement else lambda item: item
        channel = Channel(group, topic, to_send, self._pace(start.lanes or 1))
        if is_one_order:
            return OneOrder(start, feed, channel, queue.slots, remainder)
        if self.uneven == "pad":
            return Padding(start, feed, channel, lambda: self._repeats(start.afresh()), queue.repeating)
        return (Dropping if self.uneven == "drop" else Sharing)(start, feed, channel)

    def _repeats(self, start: Checkpoint) -> Iterator[Turns]:
        """Yield feeds to pad with: this rank's own items, and then those of all ranks."""
        for ranks in self.ranks, Ranks(0, 1):
            yield self._feed(start, self._queue(start, ranks).slots, ranks)

    def _queue(self, start: Checkpoint, ranks: Ranks) -> Queue:
        """Return what is left for a rank that takes turns among its own lanes."""
        if start.position is not None:
            return Queue(fresh_slots(max(1, self.workers)))
        queue = start.queue_of(ranks.rank, ranks.size, equal=self.uneven in ("drop", "pad"))
        return Queue([]) if queue.repeating and self.uneven != "pad" else queue

    def _spec(self, start: Checkpoint, ranks: Ranks) -> EpochSpec:
        assert start.seed is not None and start.lanes is not None
        spec = EpochSpec(
            start.seed, start.passes, start.lanes, start.sharding or [], ranks.rank, order=start.order
        )
        if start.position is None:
            return spec._replace(earlier=Files.of(start.files).earlier)
        return spec._replace(
            lanes=max(1, self.workers), plan=[], dealt=(start.position + ranks.rank, ranks.size)
        )

    def _feed(self, start: Checkpoint, slots: list[Slot], ranks: Ranks | None = None) -> Turns:
        spec = self._spec(start, ranks := ranks or self.ranks)
        # Also in later epochs, since a lane's copy of the pipe is kept for those.
        is_only_lane = len(slots) <= 1 and (
            spec.lanes == 1 or (spec.dealt is None and spec.lanes == ranks.size)
        )
        feed = self.hosts.feed(spec._replace(is_only_lane=is_only_lane), slots)
        return self.placement.ahead(feed, len(slots)) if self.placement else feed

    def length(self, start: Checkpoint, owner: object) -> int:
        """Return how many steps this rank takes in a whole pass. ``start`` has been planned."""
        rank, size, _ = self.ranks
        start, spec = start.afresh(), self._spec(start._replace(seed=start.seed or 0), self.ranks)
        if self.chain is not None and start.position is not None:
            counts = [self.chain.length(each, size) for each in range(size)]
        else:
            lengths = lane_lengths(self.graph.root, spec, self.listings, owner)
            if self.uneven == "share":
                return sum(lengths) // size
            queues = start.dealt(size, equal=self.uneven != "keep")
            counts = [sum(len(range(s.skip, lengths[s.lane], s.step)) for s in slots) for slots in queues]
        by_policy = {"drop": min(counts), "pad": max(counts), "share": sum(counts) // size}
        return by_policy.get(self.uneven, counts[rank])

    def place_after(self, one: Pass) -> Checkpoint:
        """Return the checkpoint that follows the steps taken in a pass."""
        given, place = one.given(), one.checkpoint()
        if self.chain is None or place.position is None:
            return place
        return place._replace(position=place.position + given * self.chain.batch * self.ranks.size)


def _disagreement(name: str, rank: int, first: Any, other: Any) -> Exception:
    if name == "files":
        return _other_files(f"Ranks {rank} and 0", first, other)
    return UsageError(
        f"Ranks 0 and {rank} disagree on the {name}, so they would lose and repeat items. Every rank must "
        "build the same pipe on all the files, load the same checkpoint, and start the same epochs."
    )


def _other_files(who: str, theirs: str | None, own: str | None) -> Exception:
    return UsageError(
        f"{who} disagree on the files, so they would lose and repeat items. On the former, "
        f"{difference(theirs, own)}. Give every rank the same files or items, in the same order."
    )


class Passes(Feed):
    """The items of one pass after another, without end. A step of the one order may have items of two.

    Attributes:
        current: The pass of the latest step.
    """

    def __init__(self, job: Job, start: Checkpoint) -> None:
        self._job, self._state = job, (0, job.open(start))
        self._drops_until = 0

    @property
    def current(self) -> Pass:
        return self._state[1]

    def _generate(self) -> Generator[Any, None, None]:
        reading, carried = self.current, 0
        try:
            while True:
                before = self.given()
                if before < self._drops_until:
                    reading.will_drop(self._drops_until - before)
                for item in reading.items():
                    self._state = before, reading
                    yield item
                remainder = getattr(reading, "remainder", None)
                held, carried = carried, len(remainder.hosts) if remainder else 0
                is_whole = reading.start.marks is None and not reading.start.position
                if is_whole and not reading.given() and carried == held:
                    raise UsageError(
                        "A whole pass over the pipe gave no step, so steps_per_epoch can never be reached. With "
                        "fewer items than ranks, use uneven='share'."
                    )
                reading = self._job.open(reading.start.next_pass(), remainder)
        finally:
            reading.stop()

    def given(self) -> int:
        before, current = self._state
        return before + current.given()

    def will_drop(self, count: int) -> None:
        self._drops_until = self.given() + count
        self.current.will_drop(count)
