"""Traits: what a step declares of itself to the loader, the index, read-ahead, ``explain`` and ``profile``.

Each default is the safe answer, so a step that declares ``Traits()`` is right everywhere, if not fast. The
values of the built-in steps decide where lanes divide the items, and so the order that a seed gives.
"""

from __future__ import annotations

from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

Job: TypeAlias = Literal[
    "gives files",  # finds them and opens them
    "lists",  # gives the names of files
    "stores",  # gives the paths of files that it keeps on disk
    "opens",
    "decompresses",
    "checks",
    "reads",  # makes many records of each file
    "cuts",  # makes chunks of each file
    "maps",
    "filters",
    "expands",  # gives the elements of what a user's function returns
    "batches",  # by its attributes batch_size and drop_last
    "shuffles",
    "shards",
    "dispatches",
    "prefetches",
]
Neighbours: TypeAlias = Literal["chunks", "lines", "members"]


class Buffer(NamedTuple):
    """What a step holds in memory: up to as many of ``unit`` as its attribute ``limit`` says."""

    limit: str | None = "buffer_size"
    unit: str = "item"
    without_limit: str = "any number of items"


class Replay(NamedTuple):
    """What a resume reads again. ``reach`` is what that grows with: nothing, or the place in a file or epoch."""

    reach: Literal["bounded", "file", "epoch"]
    what: str


class Traits(NamedTuple):
    """What a step is. A class sets ``_traits`` to one, or makes it a property if its arguments change it.

    Attributes:
        does: Its job, if that is one of ``Job``.
        is_users: Its loop is an ``__iter__`` that headrace did not write, of which nothing is known.
        itemwise: What it makes of an item does not depend on other items, and it takes none early. So lanes
            may divide its input, and a cache may feed it one item at a time.
        regroups: On a share of its input it gives the same samples, if in other batches or another order.
            So lanes may divide its input.
        joins: It joins neighbours of this kind. Lanes may divide its input only above a step that ``makes``
            them.
        makes: The kinds of neighbours that it gives side by side for each item that it takes.
        combines: What it does with several inputs: gives all their items ("all"), gives them in turn until
            one ends ("turns"), pairs them ("pairs"), or looks the items of the first up in the other.
        ends: Whether it "never" ends, or may end "early", if it does not simply end with its input.
        one_for_one: Its n-th item is made of its input's n-th, so an index above is still dealt by position.
        per_file: It can be run on each file by itself, as ``interleave`` does.
        random: It draws random numbers from its cursor's seed.
        selects: A user's function decides which of its items come, or how many, by what they hold.
        threaded: It runs its input, or a user's function, on other threads.
        varies: Which of its items fail may differ between two runs. So a loader takes a mark after every item.
        skips_unread: It honours ``cursor.stride``, and loads only those items.
        is_index: It is an index of files, whose shuffles and shards go by position.
        is_dataset: It gives the files of a ready dataset, whose order is not up to the user.
        indexable: Of a fixed list of whole files it makes another, so it may stand above an indexed reader.
            A reader with this trait has the method ``_index_format``.
        looked_through: It runs no code of the user's, so a reader may take its files early, to open them.
        same_files: It gives the files that it takes, under their names.
        name: What ``explain`` calls it, if it has no functional form of its own.
        buffer: What it holds in memory.
        replay: What it reads again at a resume. For a reader, that is in a file that is not compressed.
        advice: What ``profile`` says if it takes the most time. ``{step}`` stands for its name.
    """

    does: Job | None = None
    is_users: bool = False
    itemwise: bool = False
    regroups: bool = False
    joins: Neighbours | None = None
    makes: tuple[Neighbours, ...] = ()
    combines: Literal["all", "turns", "pairs", "looks up"] | None = None
    ends: Literal["never", "early"] | None = None
    one_for_one: bool = False
    per_file: bool = False
    random: bool = False
    selects: bool = False
    threaded: bool = False
    varies: bool = False
    skips_unread: bool = False
    is_index: bool = False
    is_dataset: bool = False
    indexable: bool = False
    looked_through: bool = False
    same_files: bool = False
    name: str | None = None
    buffer: Buffer | None = None
    replay: Replay | None = None
    advice: str | None = None

    @property
    def divisible(self) -> bool:
        """Whether lanes may divide its input rather than its output."""
        return self.itemwise or self.regroups or self.joins is not None

    @property
    def finds_files(self) -> bool:
        """Whether its files are what lanes should divide, however it came by them."""
        return self.does in ("lists", "stores")

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the fields by name. A stored state holds the traits of a class that was defined in a function."""
        declared = {name: value for name, value in self._asdict().items() if value}
        return partial(Traits, **declared), ()


REPLAYS_EPOCH = Replay("epoch", "the epoch so far")
REPLAYS_ITEM = Replay("bounded", "the current item of its input")

USERS = Traits(is_users=True)
ITEMWISE = Traits(itemwise=True, per_file=True)
ONE_FOR_ONE = ITEMWISE._replace(one_for_one=True)
LISTER = ITEMWISE._replace(does="lists", indexable=True)
OPENER = ITEMWISE._replace(does="opens", makes=("chunks",), indexable=True, same_files=True)
DECOMPRESSOR = ITEMWISE._replace(does="decompresses", indexable=True, looked_through=True, same_files=True)
READER = ITEMWISE._replace(does="reads")


def traits_of(step: object) -> Traits:
    """Return the traits of a pipe, or the defaults for anything else, such as a list that is a step's input."""
    return step._traits if hasattr(type(step), "_traits") else Traits()  # type: ignore[attr-defined]


def is_users(step: object) -> bool:
    return traits_of(step).is_users


def is_built_in(step: object, *kinds: type) -> bool:
    """Say whether it is of one of these classes, and still has that class's loop."""
    return isinstance(step, kinds) and not is_users(step)


def is_random(step: object) -> bool:
    """Say whether two passes may differ. A pipe of the user's says so as in TorchData, by having ``set_seed``."""
    return traits_of(step).random or hasattr(type(step), "set_seed")
