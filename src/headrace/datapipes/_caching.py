"""Exports of the caching pipes."""

from headrace._pipes.cached_map import CachedMapper
from headrace._pipes.disk_cache import EndOnDiskCacheHolder, OnDiskCacheHolder
from headrace._pipes.saving import Saver
from headrace._pipes.unpacking import Unpacker

__all__ = ["CachedMapper", "EndOnDiskCacheHolder", "OnDiskCacheHolder", "Saver", "Unpacker"]
