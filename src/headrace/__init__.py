"""Training data from where it is published to batches in a training loop."""

from headrace import _torch, datapipes  # noqa: F401
from headrace._core.lazy import lazy_exports

_HOMES = {
    "_core.errors": "CheckpointError HeadraceError",
    "_core.pipe": "IterDataPipe",
    "_insight.explaining": "explain",
    "_insight.profiling": "profile",
    "_loader.loader": "Loader",
    "_pipes.downloading": "download",
    "_pipes.files": "files",
    "_pipes.mixing": "mix",
}
__all__, __getattr__, __dir__ = lazy_exports(globals(), _HOMES)

_torch.connect_on_import()
