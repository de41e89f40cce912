"""Looking at and editing the graph of a pipeline."""

from headrace.dataloader2.graph._editing import (
    DataPipe,
    DataPipeGraph,
    find_dps,
    list_dps,
    remove_dp,
    replace_dp,
    traverse_dps,
)
from headrace.dataloader2.graph.settings import set_datapipes_seed, set_graph_random_seed

__all__ = [
    "DataPipe",
    "DataPipeGraph",
    "find_dps",
    "list_dps",
    "remove_dp",
    "replace_dp",
    "set_datapipes_seed",
    "set_graph_random_seed",
    "traverse_dps",
]
