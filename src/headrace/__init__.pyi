# The names that __init__.py loads lazily. Written by tools/write_forms.py.

from headrace import datapipes as datapipes
from headrace._core.errors import CheckpointError, HeadraceError
from headrace._core.pipe import IterDataPipe
from headrace._insight.explaining import explain
from headrace._insight.profiling import profile
from headrace._loader.loader import Loader
from headrace._pipes.downloading import download
from headrace._pipes.files import files
from headrace._pipes.mixing import mix

__all__ = [
    "CheckpointError",
    "HeadraceError",
    "IterDataPipe",
    "Loader",
    "download",
    "explain",
    "files",
    "mix",
    "profile",
]
