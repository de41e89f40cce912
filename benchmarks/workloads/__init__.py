"""The rows of the table, one family a module."""

from benchmarks.workloads import archives, datasets, downloads, imports, items, resuming, text, workers

_FAMILIES = items, archives, text, downloads, datasets, workers, resuming, imports
WORKLOADS = {row.name: row for family in _FAMILIES for row in family.ROWS}
