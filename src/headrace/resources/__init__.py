"""The files that a dataset is made of: where each is published, its digest, and how to read it."""

from headrace.resources._hosts import (
    GDriveResource,
    HttpResource,
    KaggleDownloadResource,
    ManualDownloadResource,
)
from headrace.resources._resource import OnlineResource

__all__ = [
    "GDriveResource",
    "HttpResource",
    "KaggleDownloadResource",
    "ManualDownloadResource",
    "OnlineResource",
]
