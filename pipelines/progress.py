"""Shows how a local build is getting on."""

import contextlib
from collections.abc import Iterator

from preshuffle.options import Options
from preshuffle.transforms.monitor import LocalMonitor


@contextlib.contextmanager
def watching(options: Options, *, quiet: bool) -> Iterator[LocalMonitor]:
    yield LocalMonitor()
