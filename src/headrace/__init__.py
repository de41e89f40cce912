"""Training data from where it is published to batches in a training loop."""

from headrace import _torch, datapipes
from headrace._core.errors import CheckpointError, HeadraceError
from headrace._core.pipe import IterDataPipe
from headrace._loader.loader import Loader
from headrace._pipes.downloading import download
from headrace._pipes.files import files

__all__ = ["CheckpointError", "HeadraceError", "IterDataPipe", "Loader", "datapipes", "download", "files"]

_torch.connect_on_import()
