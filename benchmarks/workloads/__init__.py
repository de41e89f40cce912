"""The rows of the table, one family a module."""

from importlib import import_module
from importlib.util import find_spec

from benchmarks.workloads.sketches import SKETCHES

_FAMILIES = """
    tokens windows images speech items archives text indexes downloads streaming datasets mixing workers stalls
    resuming writing sample_cache tracing imports
"""
_MODULES = [f"{__name__}.{family}" for family in _FAMILIES.split()]
WORKLOADS = {row.name: row for name in _MODULES if find_spec(name) for row in import_module(name).ROWS}
for _name, _sketch in SKETCHES.items():
    WORKLOADS[_name] = WORKLOADS[_name]._replace(ways=[*WORKLOADS[_name].ways, _sketch])
