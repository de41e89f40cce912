"""A step that takes a known time, and ways to look into a report."""

import headrace as hr
from support.clock import control_clocks, spend


class Planted:
    """``fn`` takes ``each`` seconds a call on the controlled clocks. All processes count the calls in a file."""

    def __init__(self, folder, name, each, *, busy=False):
        self.path, self.each = folder / f"{name}.calls", each

        def fn(item):
            spend(each, busy)
            with self.path.open("ab") as calls:
                calls.write(b".")
            return item

        fn.__name__ = name
        self.fn = fn

    def __setstate__(self, state):
        control_clocks()  # of a spawned worker
        vars(self).update(state)

    @property
    def seconds(self):
        return self.each * self.path.stat().st_size


def row(report, name):
    (found,) = (step for step in report.to_dict()["steps"] if step["name"] == name)
    return found


def column(report, key):
    return [step[key] for step in report.to_dict()["steps"]]


def warned_of(pipe, **options):
    return [warning["kind"] for warning in hr.explain(pipe, **options).to_dict()["warnings"]]
