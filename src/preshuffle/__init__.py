"""Builds globally shuffled, batch-packed training datasets.

The names in `__all__`, `preshuffle.transforms.__all__` and the command line are the public
interface. All other modules are internal, and may change in any release.
"""

import importlib
from typing import TYPE_CHECKING

from preshuffle.errors import DataError, PreshuffleError, UsageError
from preshuffle.options import Options

__all__ = [
    "Batch",
    "DataError",
    "Dataset",
    "Feature",
    "Manifest",
    "Options",
    "PreshuffleError",
    "UsageError",
    "build",
    "load",
    "planned",
]

if TYPE_CHECKING:
    from preshuffle.dataset.manifest import Manifest
    from preshuffle.pipelines.api import build
    from preshuffle.reader import Batch, Dataset, Feature, load
    from preshuffle.trainer import planned
else:
    # Imported on first use, so that `--help` needs no NumPy and reading needs no Beam.
    _HOMES = {
        "Batch": "preshuffle.reader",
        "Dataset": "preshuffle.reader",
        "Feature": "preshuffle.reader",
        "Manifest": "preshuffle.dataset.manifest",
        "build": "preshuffle.pipelines.api",
        "load": "preshuffle.reader",
        "planned": "preshuffle.trainer",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'preshuffle' has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return __all__
