"""Imports Beam quickly and quietly, for the command line."""

import gc
import importlib
import logging
import os


def import_beam(*, verbose: bool = False) -> None:
    """The import is most of a small build's time, much of it in needless garbage collection."""
    # With a handler in place, Beam's notes on its optional parts go nowhere.
    logging.getLogger().addHandler(logging.NullHandler())
    logging.captureWarnings(True)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if verbose:
        logging.basicConfig(level=logging.INFO, force=True)
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "0"
    gc.disable()
    try:
        importlib.import_module("apache_beam")
    finally:
        gc.freeze()
        gc.enable()
