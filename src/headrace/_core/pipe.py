"""``IterDataPipe``, the base of built-in and user pipes, and its registry of functional forms."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import wraps
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

from headrace._core import pickling
from headrace._core.cursor import Cursor, Run
from headrace._core.errors import ArgumentError, ArgumentTypeError, user_frame
from headrace._core.graph import Graph, Node
from headrace._core.user_pipes import UserIterator, current_scope

T_co = TypeVar("T_co", covariant=True)
PipeClass = TypeVar("PipeClass", bound=type)

if TYPE_CHECKING:
    from headrace._core.forms import Forms
else:

    class Forms(Generic[T_co]):
        """At run time the functional forms are set on ``IterDataPipe`` as their classes register."""


_GENERATOR_FLAG = 0x20  # inspect.CO_GENERATOR, without the cost of importing inspect
_replaceable: set[str] = set()


class IterDataPipe(Node, Forms[T_co]):
    """A description of a stream of items. Building one reads nothing; each ``iter()`` is a new pass.

    Subclass it and write ``__iter__``:

    >>> class Doubled(IterDataPipe):
    ...     def __init__(self, source):
    ...         self.source = source
    ...     def __iter__(self):
    ...         for item in self.source:
    ...             yield 2 * item
    >>> list(Doubled(IterableWrapper([1, 2, 3])).batch(2))
    [[2, 4], [6]]
    """

    functions: ClassVar[dict[str, Callable[..., Any]]] = {}

    _user_iter: ClassVar[Callable[[Any], Iterator[Any]] | None] = None
    _iter_is_generator: ClassVar[bool] = False
    _passes_begun = 0

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__init__" in vars(cls):
            cls.__init__ = _noting_the_caller(cls.__init__)  # type: ignore[method-assign]
        if cls.__iter__ is not IterDataPipe.__iter__:
            own = cls._user_iter = getattr(cls.__iter__, "_own", cls.__iter__)
            flags = getattr(getattr(own, "__code__", None), "co_flags", 0)
            cls._iter_is_generator = bool(flags & _GENERATOR_FLAG)
            if own is cls.__iter__ and not getattr(own, "__isabstractmethod__", False):
                cls.__iter__ = _joining_the_run(own)  # type: ignore[method-assign]

    def __iter__(self) -> Iterator[T_co]:
        scope = current_scope(self)
        return Cursor(self, Run(Graph(self))).start() if scope is None else scope.open(self)

    def _start(self, cursor: Cursor) -> Iterator[T_co]:
        if self._user_iter is not None:
            return UserIterator(cursor)
        self.reset()
        return self._run(cursor)

    def _run(self, cursor: Cursor) -> Iterator[T_co]:
        """The operator of a built-in pipe: go on from ``cursor.saved``, and keep ``cursor.save`` true."""
        raise NotImplementedError(f"{type(self).__name__} must define __iter__.")

    def reset(self) -> None:
        """Called at the start of every pass. Override it to clear what the last pass left."""

    def __add__(self, other: IterDataPipe[Any]) -> IterDataPipe[Any]:
        return self.concat(other)

    def __repr__(self) -> str:
        return type(self).__qualname__

    def __getstate__(self) -> dict[str, Any]:
        return pickling.portable(vars(self))

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    @classmethod
    def register_function(cls, function_name: str, function: Callable[..., Any]) -> None:
        """Make ``pipe.function_name(*args)`` mean ``function(pipe, *args)`` for every pipe."""
        if hasattr(IterDataPipe, function_name) and not hasattr(
            getattr(IterDataPipe, function_name), "_form"
        ):
            raise ArgumentError(f"The name {function_name!r} is already taken by IterDataPipe itself.")

        def form(pipe: IterDataPipe[Any], /, *args: Any, **kwargs: Any) -> Any:
            return function(pipe, *args, **kwargs)

        form.__name__, form.__qualname__ = function_name, f"IterDataPipe.{function_name}"
        form.__doc__ = function.__doc__
        vars(form).update(__wrapped__=function, _form=True)  # __wrapped__ gives it the class's signature
        IterDataPipe.functions[function_name] = function
        _replaceable.discard(function_name)
        setattr(IterDataPipe, function_name, form)

    @classmethod
    def register_datapipe_as_function(
        cls, function_name: str, cls_to_register: type, enable_df_api_tracing: bool = False
    ) -> None:
        """Like ``register_function``, but refuses a name that is taken."""
        if function_name in IterDataPipe.functions and function_name not in _replaceable:
            raise ArgumentError(
                f"Cannot register {cls_to_register.__name__} as {function_name!r}: "
                "the name is already taken. Choose another."
            )
        cls.register_function(function_name, cls_to_register)


def is_pipe(value: object) -> bool:
    return isinstance(value, IterDataPipe)


class functional_datapipe:
    """Class decorator: makes ``pipe.name(*args)`` mean ``Class(pipe, *args)`` for every pipe.

    >>> @functional_datapipe("each_twice")
    ... class EachTwice(IterDataPipe):
    ...     def __init__(self, source):
    ...         self.source = source
    ...     def __iter__(self):
    ...         for item in self.source:
    ...             yield from (item, item)
    >>> list(IterableWrapper("ab").each_twice())
    ['a', 'a', 'b', 'b']
    """

    def __init__(self, name: str, enable_df_api_tracing: bool = False) -> None:
        self.name = name
        self.enable_df_api_tracing = enable_df_api_tracing

    def __call__(self, cls: PipeClass) -> PipeClass:
        if not (isinstance(cls, type) and issubclass(cls, IterDataPipe)):
            raise ArgumentTypeError(f"functional_datapipe decorates subclasses of IterDataPipe, not {cls!r}.")
        IterDataPipe.register_datapipe_as_function(self.name, cls)
        return cls


def new_form(name: str) -> Callable[[PipeClass], PipeClass]:
    """Register a name that TorchData 0.9 lacked. An old program may have its own use for it, and wins."""

    def register(cls: PipeClass) -> PipeClass:
        IterDataPipe.register_datapipe_as_function(name, cls)
        _replaceable.add(name)
        return cls

    return register


def _noting_the_caller(init: Callable[..., None]) -> Any:
    @wraps(init)
    def __init__(self: IterDataPipe[Any], /, *args: Any, **kwargs: Any) -> None:
        if self._built_at is None:
            frame = user_frame()[0]
            vars(self)["_built_at"] = f"{frame.f_code.co_filename}:{frame.f_lineno}"
        init(self, *args, **kwargs)

    return __init__


def _joining_the_run(own: Callable[[Any], Iterator[Any]]) -> Any:
    @wraps(own)
    def __iter__(self: IterDataPipe[Any]) -> Iterator[Any]:
        scope = current_scope(self)
        if scope is not None and scope.pipe is self:  # super().__iter__() from a subclass
            return own(self)
        return IterDataPipe.__iter__(self)

    vars(__iter__)["_own"] = own
    return __iter__
