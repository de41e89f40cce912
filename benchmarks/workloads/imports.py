"""Whole programs in a bare interpreter, with nothing preloaded: an import, and an import and the first batch.

Most of the time of a peer that needs torch goes to importing it, which a trainer would do anyway.
"""

from benchmarks.workload import Workload


def headrace_import(_):
    return "import headrace"


def pooch_import(_):
    return "import pooch"


def headrace_first_batch(_):
    return """
import headrace as hr
from headrace.datapipes.iter import IterableWrapper
batches = iter(hr.Loader(IterableWrapper(range(10_000)).batch(32), workers=2))
result = len(next(batches))
"""


def torch_first_batch(_):
    return """
from torch.utils.data import DataLoader
batches = iter(DataLoader(range(10_000), 32, num_workers=2, collate_fn=list))
result = len(next(batches))
"""


def grain_first_batch(_):
    """Its two workers are threads, which start sooner than its processes."""
    return """
import grain
batches = iter(grain.MapDataset.range(10_000).batch(32).to_iter_dataset(grain.ReadOptions(num_threads=2)))
result = len(next(batches))
"""


def spdl_first_batch(_):
    return """
from spdl.pipeline import PipelineBuilder
steps = PipelineBuilder().add_source(range(10_000)).aggregate(32).pipe(lambda batch: batch, concurrency=2)
pipeline = steps.add_sink(4).build(num_threads=2)
pipeline.start()
result = len(pipeline.get_item(timeout=60))
"""


ROWS = [
    Workload("import", lambda inputs: None, [headrace_import, pooch_import], target=3, is_program=True),
    Workload(
        "first-batch",
        lambda inputs: None,
        [headrace_first_batch, torch_first_batch, grain_first_batch, spdl_first_batch],
        target=None,
        is_program=True,
        is_real=True,
    ),
]
