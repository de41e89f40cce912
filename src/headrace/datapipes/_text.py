"""Exports of the text pipes."""

from headrace._pipes.csv_rows import CSVDictParser, CSVParser
from headrace._pipes.json_records import JsonLinesParser, JsonParser
from headrace._pipes.lines import LineReader

__all__ = ["CSVDictParser", "CSVParser", "JsonLinesParser", "JsonParser", "LineReader"]
