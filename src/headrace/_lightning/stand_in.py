"""What Lightning holds in a ``Loader``'s place."""

from __future__ import annotations

from typing import Any

from headrace._loader.for_trainers import rewind
from headrace._loader.loader import Loader


class StandIn:
    """Passes for the loader, so that ``trainer.train_dataloader.epoch`` and the like work.

    Attributes:
        given: The user's loader.
        loader: The one that is read.
    """

    def __init__(self, given: Loader[Any], loader: Loader[Any]) -> None:
        self.given, self.loader = given, loader

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "loader":
            raise AttributeError(name)
        return getattr(self.loader, name)

    def __len__(self) -> int:
        return len(self.loader)

    def go_to(self, state: dict[str, Any]) -> None:
        """Go to a state that the loader has had."""
        rewind(self.loader, state)
        self.loader._peeks = 0  # a single batch may be all that is left of an epoch
