"""Keeps a worker from working with other code than the driver's, which might give other bytes."""

import functools
import hashlib
import importlib.metadata
import os
import socket
import sys
from pathlib import Path

import apache_beam as beam

from preshuffle.errors import UsageError

CURE = "Install the driver's versions on every worker."


@functools.cache
def installed() -> str:
    """What this process runs. An install from git shares its version with many other commits."""
    ours = (
        f"{importlib.metadata.version('preshuffle')} (source {digest(Path(__file__).parents[2])})"
    )
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return f"preshuffle {ours}, Beam {beam.__version__} and Python {python}"


def digest(package: Path) -> str:
    walk = os.walk(package, followlinks=True)  # A checkout links two of the package's folders.
    files = sorted(Path(folder, name) for folder, _, names in walk for name in names)
    source = b"".join(file.read_bytes() for file in files if file.suffix == ".py")
    return hashlib.sha256(source).hexdigest()[:8]


def check_same(drivers: str) -> None:
    if drivers != installed():
        raise UsageError(
            f"The worker on {socket.gethostname()} has {installed()}, "
            f"but the driver has {drivers}.\n{CURE}"
        )
