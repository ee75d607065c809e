"""Imports Beam quickly and quietly. This changes the whole process, so only the command does it."""

import dis
import gc
import importlib
import inspect
import logging
import os
import sys
from types import FrameType

# Beam and Arrow import these if they can, which may double the time. A local build needs none of
# them from Beam: object stores go through our own clients.
_OPTIONAL = ("pandas", "boto3", "bson", "google.cloud", "google.api_core", "absl", "dill")
# No runner needs these from Beam. Importing the first starts a process.
_NEVER_NEEDED = ("azure", "apache_beam.io.gcp.bigquery")


def import_beam(*, verbose: bool = False, local: bool = True) -> None:
    """The import is most of a small build's time, much of it in needless garbage collection."""
    # With a handler in place, Beam's notes on its optional parts go nowhere.
    logging.getLogger().addHandler(logging.NullHandler())
    logging.captureWarnings(True)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads would spin on our cores.
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")  # A tokenizer is a few small files.
    if verbose:
        logging.basicConfig(level=logging.INFO, force=True)
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "0"
    unneeded = _NEVER_NEEDED + (_OPTIONAL if local else ())
    gc.disable()
    sys.meta_path.insert(0, finder := _Hiding(() if "apache_beam" in sys.modules else unneeded))
    try:
        importlib.import_module("apache_beam")
        importlib.import_module("pyarrow").array([0])  # It looks for pandas once, here.
    finally:
        sys.meta_path.remove(finder)
        gc.freeze()
        gc.enable()


class _Hiding(frozenset[str]):
    """Makes these modules look missing. A None in `sys.modules` would make Arrow fail."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        # Beam tries dill from compiled code, whose `try` cannot be seen.
        if name in self and (name == "dill" or not _is_required(inspect.currentframe())):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


def _is_required(frame: FrameType | None) -> bool:
    """Whether Beam imports it outside any `try`. A new Beam may need what the last did without."""
    by_beam = False
    while frame and (code := frame.f_code) is not import_beam.__code__:
        by_beam |= frame.f_globals.get("__name__", "").startswith("apache_beam")
        if not code.co_filename.startswith("<frozen"):  # The import system has its own.
            blocks = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
            if any(block.start <= frame.f_lasti < block.end for block in blocks):
                return False
        frame = frame.f_back
    return by_beam
