"""The compiled hot loops, or None where they were not built or PRESHUFFLE_NO_KERNEL is set."""

import importlib
import os
from types import ModuleType


def _load() -> ModuleType | None:
    if os.environ.get("PRESHUFFLE_NO_KERNEL"):
        return None
    try:
        return importlib.import_module("preshuffle.kernel._compiled")
    except ImportError:
        return None


compiled = _load()
