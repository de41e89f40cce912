"""The base of iterable and map pipes: their functional forms, their pickling, and the line that built them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from functools import partial, wraps
from types import FunctionType, MethodType
from typing import Any, ClassVar, Self, TypeVar

from headrace._core.concurrency import shutdown  # noqa: F401  (it registers an exit handler)
from headrace._core.errors import ArgumentError, ArgumentTypeError, user_frame
from headrace._core.graph import Node
from headrace._core.imports import resolve

T = TypeVar("T")
PipeClass = TypeVar("PipeClass", bound=type)
Method = TypeVar("Method", bound=Callable[..., Any])
_replaceable: set[str] = set()  # built-in forms that TorchData lacked, whose names a program may take
# cloudpickle needs no help, and a lambda that refers to its own pipe would otherwise recurse for ever.
_by_value: ContextVar[bool] = ContextVar("headrace_by_value", default=False)


def _giving_way(method: Method) -> Method:
    """Let a program register a step under this method's name, with headrace or with torch. TorchData lacked it."""

    @wraps(method)
    def form(pipe: Pipe, /, *args: Any, **kwargs: Any) -> Any:
        return pipe._foreign_functions.get(method.__name__, method)(pipe, *args, **kwargs)

    vars(form)["_form"] = True
    return form  # type: ignore[return-value]


class Pipe(Node):
    """The base of ``IterDataPipe`` and ``MapDataPipe``, each of which has its own ``functions``."""

    functions: ClassVar[dict[str, Callable[..., Any]]]
    _foreign_functions: ClassVar[Mapping[str, Callable[..., Any]]] = {}  # torch's, once it is loaded
    _transient: ClassVar[tuple[str, ...]] = ()  # attributes that belong to a live pass, and that no copy gets

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__init__" in vars(cls):
            cls.__init__ = _noting_the_caller(cls.__init__)  # type: ignore[method-assign]

    def __repr__(self) -> str:
        return type(self).__qualname__

    def _repr_html_(self) -> str:
        return resolve("headrace._insight.render.pipes:pipe_html")(self)  # type: ignore[no-any-return]

    @_giving_way
    def take(self: Iterable[T], n: int) -> list[T]:
        """Return the first ``n`` items of a new pass, as a list. For a pipe of them, use ``header``.

        It runs a copy of the pipeline, so other passes are not disturbed. A notebook shows the list with
        thumbnails, durations and decoded tokens.

        >>> IterableWrapper(range(100)).batch(2).take(2)
        [[0, 1], [2, 3]]
        """
        return resolve("headrace._insight.render.taking:take")(self, n)  # type: ignore[no-any-return]

    def __getstate__(self) -> dict[str, Any]:
        return _portable(self._stored_attributes())

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(self._stored_attributes())
        return twin

    def _stored_attributes(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self._transient}

    @classmethod
    def _family(cls) -> type[Pipe]:
        return next(base for base in cls.__mro__ if Pipe in base.__bases__)

    @classmethod
    def register_function(cls, function_name: str, function: Callable[..., Any]) -> None:
        """Make ``pipe.function_name(*args)`` mean ``function(pipe, *args)`` for every pipe of this kind."""
        family = cls._family()
        if hasattr(family, function_name) and not hasattr(getattr(family, function_name), "_form"):
            raise ArgumentError(f"The name {function_name!r} is already taken by {family.__name__} itself.")
        _replaceable.discard(f"{family.__name__}.{function_name}")
        family._install_form(function_name, function)

    @classmethod
    def _register_built_in(cls, name: str, place: str, *, replaceable: bool) -> None:
        form = cls.functions[name] = LazyForm(place, partial(cls._install_form, name))
        setattr(cls, name, form)
        if replaceable:
            _replaceable.add(f"{cls.__name__}.{name}")

    @classmethod
    def _install_form(cls, function_name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def form(pipe: Pipe, /, *args: Any, **kwargs: Any) -> Any:
            if form.__qualname__ in _replaceable and function_name in cls._foreign_functions:
                return cls._foreign_functions[function_name](pipe, *args, **kwargs)
            return function(pipe, *args, **kwargs)

        form.__name__, form.__qualname__ = function_name, f"{cls.__name__}.{function_name}"
        form.__doc__ = function.__doc__
        vars(form).update(__wrapped__=function, _form=True)  # __wrapped__ gives it the class's signature
        cls.functions[function_name] = function
        setattr(cls, function_name, form)
        return form

    @classmethod
    def register_datapipe_as_function(
        cls, function_name: str, cls_to_register: type, enable_df_api_tracing: bool = False
    ) -> None:
        """Like ``register_function``, but refuses a name that is taken."""
        family = cls._family()
        if function_name in family.functions and f"{family.__name__}.{function_name}" not in _replaceable:
            raise ArgumentError(
                f"Cannot register {cls_to_register.__name__} as {function_name!r}: "
                "the name is already taken. Choose another."
            )
        cls.register_function(function_name, cls_to_register)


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
        families = [f for f in Pipe.__subclasses__() if isinstance(cls, type) and issubclass(cls, f)]
        if not families:
            raise ArgumentTypeError(
                f"functional_datapipe decorates subclasses of IterDataPipe or MapDataPipe, not {cls!r}."
            )
        families[0].register_datapipe_as_function(self.name, cls)
        return cls


class LazyForm:
    """A built-in functional form whose class is imported on first use. Importing all would be slow."""

    def __init__(self, place: str, install: Callable[[type], Any]) -> None:
        self._place, self._install = place, install

    def __get__(self, pipe: object, owner: type | None = None) -> Any:
        return self._install(resolve(self._place)).__get__(pipe, owner)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return resolve(self._place)(*args, **kwargs)


def _noting_the_caller(init: Callable[..., None]) -> Any:
    """Wrap ``__init__`` so that it records the user's line that built the pipe, for errors and reports."""

    @wraps(init)
    def __init__(self: Pipe, /, *args: Any, **kwargs: Any) -> None:
        if self._built_at is None:
            frame = user_frame()[0]
            vars(self)["_built_at"] = f"{frame.f_code.co_filename}:{frame.f_lineno}"
        init(self, *args, **kwargs)

    return __init__


@contextmanager
def inside_cloudpickle() -> Iterator[None]:
    """Have pipes leave their lambdas to the pickler that is at work, which can take them by value."""
    token = _by_value.set(True)
    try:
        yield
    finally:
        _by_value.reset(token)


def _portable(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return ``attributes`` with each function that pickle cannot find by name stored by value."""
    if _by_value.get():
        return dict(attributes)
    return {name: _ByValue(value) if _is_nameless(value) else value for name, value in attributes.items()}


def _is_nameless(value: object) -> bool:
    if isinstance(value, partial):
        return any(map(_is_nameless, (value.func, *value.args, *value.keywords.values())))
    if isinstance(value, (list, tuple)):
        return bool(value) and callable(value[0]) and any(map(_is_nameless, value))
    if isinstance(value, (FunctionType, type)):
        return "<" in value.__qualname__
    if isinstance(value, MethodType):
        return "<" in type(value.__self__).__qualname__
    return callable(value) and "<" in type(value).__qualname__


class _ByValue:
    """Pickles a lambda or a local function with cloudpickle, so that plain ``pickle`` can carry its pipe."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __reduce__(self) -> tuple[Any, ...]:
        import pickle

        from headrace._core.pickling import dumps

        with inside_cloudpickle():
            return pickle.loads, (dumps(self._value),)

    def __deepcopy__(self, memo: dict[int, Any]) -> object:
        return deepcopy(self._value, memo)
