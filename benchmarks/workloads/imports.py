"""The time to import, against the lightest peer."""

from benchmarks.workload import Workload


def headrace_import(_):
    return "headrace"


def pooch_import(_):
    return "pooch"


ROWS = [Workload("import", lambda inputs: None, [headrace_import, pooch_import], target=3, is_import=True)]
