# The names that __init__.py loads lazily. Written by tools/write_forms.py.

from headrace import datapipes as datapipes
from headrace._core.errors import CheckpointError, HeadraceError
from headrace._core.pipe import IterDataPipe
from headrace._loader.loader import Loader
from headrace._pipes.downloading import download
from headrace._pipes.files import files

__all__ = ["CheckpointError", "HeadraceError", "IterDataPipe", "Loader", "download", "files"]
