"""``MapDataPipe``, the base of pipes that are read by index."""

from __future__ import annotations

from abc import ABCMeta
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from headrace._core.base import Pipe
from headrace._core.cursor import Cursor
from headrace._core.graph import Graph
from headrace._core.pipe import IterDataPipe

T_co = TypeVar("T_co", covariant=True)

GROUP = 256  # how many indices are asked for together

if TYPE_CHECKING:
    from headrace._core.forms import MapForms
else:

    class MapForms(Generic[T_co]):
        """At run time the functional forms are set on ``MapDataPipe`` as their classes register."""


class MapDataPipe(Pipe, MapForms[T_co], metaclass=ABCMeta):
    """Items by index. Subclass it and write ``__getitem__``, and usually ``__len__``.

    >>> class Squares(hr.datapipes.map.MapDataPipe):
    ...     def __getitem__(self, index):
    ...         return range(4)[index] ** 2
    >>> list(Squares().map(str))
    ['0', '1', '4', '9']
    """

    functions: ClassVar[dict[str, Callable[..., Any]]] = {}

    _any_index: ClassVar[bool] = False  # whether this process has loaded an index's class yet

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        MapDataPipe._any_index |= getattr(cls._traits, "is_index", False)

    def __getitem__(self, index: Any) -> T_co:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__.")

    def _reader_for_group(self, indices: Sequence[Any]) -> Callable[[Any], T_co]:
        """Return a function that gives the item at each of ``indices``, which are asked for in that order.

        It may begin to fetch them in the background. The error of an item comes only when it is asked for.
        """
        return self.__getitem__

    def _place_of_index(self, index: Any) -> str:
        """Return where the item comes from, for error notes, such as ``"a.txt, line 3"``."""
        # A prefetch asks for every item's, and an array's own repr is slow.
        return f"index {index.tolist() if hasattr(type(index), 'tolist') else index!r}"

    def _start(self, cursor: Cursor) -> Iterator[T_co]:
        """Yield the items from index 0 until ``IndexError``, as Python's own ``iter`` would."""
        given = cursor.saved_or(0)
        cursor.save = lambda: given
        for index in count(given):
            try:
                item = self[index]
            except IndexError:
                return
            given += 1
            yield item

    if not TYPE_CHECKING:  # or type checkers would accept any name

        def __getattr__(self, name):
            inherited = getattr(super(), "__getattr__", None)
            return inherited(name) if inherited else missing_attribute(self, name)


def missing_attribute(pipe: Pipe, name: str) -> Any:
    """Raise the ``AttributeError`` for ``name``, with advice if that is a step of iterable pipes."""
    try:
        return object.__getattribute__(pipe, name)
    except AttributeError as error:
        if is_map_pipe(pipe) and name in IterDataPipe.functions and not hasattr(type(pipe), name):
            error.args = (
                f"{error}. It is read by index, and .{name}() is a step of iterable pipes. Put "
                f".to_iter_datapipe() before it{'' if name == 'random_split' else ', or .shuffle()'}.",
            )
        raise


def is_map_pipe(value: object) -> bool:
    return isinstance(value, MapDataPipe)


def reads_an_index(graph: Graph) -> bool:
    """Say whether any step is an index of files. It scans only once one could be, since a scan may be slow."""
    return MapDataPipe._any_index and any(node._traits.is_index for node in graph.nodes())
