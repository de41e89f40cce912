"""The rows of the table, one family a module."""

from benchmarks.workloads import archives, downloads, imports, items, text

WORKLOADS = {row.name: row for family in (items, archives, text, downloads, imports) for row in family.ROWS}
