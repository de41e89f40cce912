"""Exports of the remote pipes."""

from headrace._pipes.hashing import HashChecker
from headrace._pipes.remote import GDriveReader, HttpReader, OnlineReader

__all__ = ["GDriveReader", "HashChecker", "HttpReader", "OnlineReader"]
