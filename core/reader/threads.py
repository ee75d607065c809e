"""Hides the latency of an object store, where each request takes tens of milliseconds."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from preshuffle.storage import storage_of

T = TypeVar("T")
R = TypeVar("R")

_REQUESTS = 16


def map_reads(folder: str, read: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`map`, with many reads under way at once if the folder is remote."""
    if storage_of(folder).local or len(items) < 2:
        return list(map(read, items))
    with ThreadPoolExecutor(_REQUESTS) as pool:
        return list(pool.map(read, items))


def one_ahead(items: Iterator[T]) -> Iterator[T]:
    """Makes each item in a thread while the one before it is in use. No item may be None."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
