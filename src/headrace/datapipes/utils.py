"""Helpers for those who write pipes."""

from headrace._io.wrapper import StreamWrapper, janitor

__all__ = ["StreamWrapper", "janitor"]
