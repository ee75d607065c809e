"""The loops that visit every record: each in C, with a twin in Python that gives the same result.

A module here picks between the two, so its callers need not know which one runs. `compiled` is
None where the C was not built, or where PRESHUFFLE_NO_KERNEL is set.
"""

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
