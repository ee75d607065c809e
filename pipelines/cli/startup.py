"""Imports Beam quickly and quietly. This changes the whole process, so only the command does it."""

import gc
import importlib
import logging
import os
import sys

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
        if name in self:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
