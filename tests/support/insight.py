"""A slow step that measures itself, and ways to look into a report."""

import os
import time

import headrace as hr


class Planted:
    """``fn`` takes about ``seconds`` a call. Every process notes how long it really took in a file."""

    def __init__(self, folder, name, seconds, *, busy=False):
        self.path = path = os.path.join(folder, f"{name}.times")

        def fn(item):
            began = time.perf_counter()
            log = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
            while (left := began + seconds - time.perf_counter()) > 0:
                if not busy:
                    time.sleep(left)
            os.write(log, b"%f\n" % (time.perf_counter() - began))
            os.close(log)
            return item

        fn.__name__ = name
        self.fn = fn

    @property
    def seconds(self):
        with open(self.path) as file:
            return sum(map(float, file))


def row(report, name):
    (found,) = (step for step in report.to_dict()["steps"] if step["name"] == name)
    return found


def column(report, key):
    return [step[key] for step in report.to_dict()["steps"]]


def warned_of(pipe, **options):
    return [warning["kind"] for warning in hr.explain(pipe, **options).to_dict()["warnings"]]
