"""Exports of the pipes that front other libraries and formats."""

from headrace._pipes.buckets import AISFileLister, AISFileLoader, S3FileLister, S3FileLoader
from headrace._pipes.decoding import RoutedDecoder
from headrace._pipes.fsspec_files import FSSpecFileLister, FSSpecFileOpener, FSSpecSaver
from headrace._pipes.hugging_face import HuggingFaceHubReader
from headrace._pipes.iopath_files import IoPathFileLister, IoPathFileOpener, IoPathSaver
from headrace._pipes.tables import DataFrameMaker, ParquetDataFrameLoader
from headrace._pipes.tfrecords import TFRecordLoader

__all__ = [
    "AISFileLister",
    "AISFileLoader",
    "DataFrameMaker",
    "FSSpecFileLister",
    "FSSpecFileOpener",
    "FSSpecSaver",
    "HuggingFaceHubReader",
    "IoPathFileLister",
    "IoPathFileOpener",
    "IoPathSaver",
    "ParquetDataFrameLoader",
    "RoutedDecoder",
    "S3FileLister",
    "S3FileLoader",
    "TFRecordLoader",
]
