"""The DataLoader2 API of TorchData 0.9."""

from abc import ABC

from headrace.dataloader2.dataloader2 import DataLoader2, DataLoader2Iterator
from headrace.dataloader2.error import PauseIteration
from headrace.dataloader2.reading_service import (
    CheckpointableReadingServiceInterface,
    DistributedReadingService,
    InProcessReadingService,
    MultiProcessingReadingService,
    PrototypeMultiProcessingReadingService,
    ReadingServiceInterface,
    SequentialReadingService,
)

__all__ = [
    "CheckpointableReadingServiceInterface",
    "DataLoader2",
    "DataLoader2Iterator",
    "DistributedReadingService",
    "InProcessReadingService",
    "MultiProcessingReadingService",
    "PauseIteration",
    "PrototypeMultiProcessingReadingService",
    "ReadingServiceInterface",
    "SequentialReadingService",
    "ShuffleSpec",
]


class ShuffleSpec(ABC):  # noqa: B024
    """An empty base class, which old programs may name."""
