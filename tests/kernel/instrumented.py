"""Importing this puts the kernel that $INSTRUMENTED_KERNEL names in the place of the usual one."""

import importlib.util
import os

from preshuffle import kernel

_SPEC = importlib.util.spec_from_file_location("_compiled", os.environ["INSTRUMENTED_KERNEL"])
kernel.compiled = importlib.util.module_from_spec(_SPEC)
