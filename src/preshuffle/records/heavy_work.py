"""Lets the workers of one process take turns at what needs more than a worker's share of memory."""

import contextlib
import threading
from collections.abc import Iterator

import pyarrow as pa

_ONE_AT_A_TIME = threading.Lock()


@contextlib.contextmanager
def alone_if(is_heavy: bool) -> Iterator[None]:
    with _ONE_AT_A_TIME if is_heavy else contextlib.nullcontext():
        yield
        if is_heavy:
            pa.default_memory_pool().release_unused()
