"""Exports of the archives pipes."""

from headrace._pipes.archives import (
    ArchiveReader,
    RarArchiveLoader,
    TarArchiveLoader,
    TarArchiveReader,
    ZipArchiveLoader,
    ZipArchiveReader,
)
from headrace._pipes.decompressing import Bz2FileLoader, Decompressor, Extractor, XzFileLoader
from headrace._pipes.webdataset import WebDataset

__all__ = [
    "ArchiveReader",
    "Bz2FileLoader",
    "Decompressor",
    "Extractor",
    "RarArchiveLoader",
    "TarArchiveLoader",
    "TarArchiveReader",
    "WebDataset",
    "XzFileLoader",
    "ZipArchiveLoader",
    "ZipArchiveReader",
]
