"""Working with torch, without importing it: nothing here runs until the program does."""

from __future__ import annotations

from types import ModuleType

from headrace._torch.import_hook import when_imported


def connect_on_import() -> None:
    when_imported("torch.utils.data", _connect_torch)


def _connect_torch(data: ModuleType) -> None:
    from headrace._torch import kinship, workers

    kinship.connect(data)
    workers.connect(data)
