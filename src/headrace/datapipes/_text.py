"""Exports of the text pipes."""

from headrace._pipes.lines import LineReader

__all__ = ["LineReader"]
