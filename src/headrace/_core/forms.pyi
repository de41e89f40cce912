"""The functional forms as type checkers and editors see them."""

from __future__ import annotations

from typing import Any, Generic, TypeVar

from headrace._core.pipe import IterDataPipe

T_co = TypeVar("T_co", covariant=True)

class Forms(Generic[T_co]):
    def concat(self, *datapipes: Any) -> IterDataPipe[Any]: ...
    def __getattr__(self, name: str) -> Any: ...

class MapForms(Generic[T_co]):
    def __getattr__(self, name: str) -> Any: ...
