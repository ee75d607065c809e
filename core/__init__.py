"""Builds globally shuffled, batch-packed training datasets.

The names in `__all__`, `preshuffle.transforms.__all__` and the command line are the public
interface. All other modules are internal, and may change in any release.
"""

import importlib
from typing import Any

from preshuffle.errors import DataError, PreshuffleError, UsageError
from preshuffle.options import Options

__all__ = ["DataError", "Options", "PreshuffleError", "UsageError", "load"]

# Imported on first use, so that `--help` needs no NumPy and reading needs no Beam.
_LAZY = {"load": "preshuffle.reader"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'preshuffle' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)
