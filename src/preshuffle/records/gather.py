"""Takes rows from several Arrow batches as if they were one, without first joining payloads."""

import os
import threading
import weakref
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from preshuffle.kernel.arrays import (
    Bytes,
    Ints,
    ints,
    slices_within,
)
from preshuffle.kernel.gather import Scattered, as_one
from preshuffle.records.block import concat, sizes_of, with_columns, without
from preshuffle.records.pointers import POINTERS, changed, paths_of

# Threads share one mapping of each file, because each mapping would add to the resident memory.
_MAPPINGS: "weakref.WeakValueDictionary[tuple[int, ...], Bytes]" = weakref.WeakValueDictionary()
_MAPPING = threading.Lock()


class Gatherer:
    """Copies each payload once, from where it lies to its place in the new order.

    `rows` has the columns of all the batches, except payloads that are held apart from them.
    If `mapped`, which needs the compiled kernel, payloads that the rows only point to are copied
    from their files, which are mapped into memory.
    """

    def __init__(self, batches: Sequence[pa.RecordBatch], *, mapped: bool = False) -> None:
        self._sizes = np.concatenate([sizes_of(batch) for batch in batches])
        self._files: dict[str, Bytes] = {}
        inline = all(map(_holds_bytes, batches))
        self._payloads = as_one([batch["payload"] for batch in batches]) if inline else None
        if not inline and mapped and "file" in batches[0].column_names:
            addresses = np.concatenate([self._addresses(batch) for batch in batches])
            self._payloads = Scattered(list(self._files.values()), addresses)
        if self._payloads:
            batches = [without(batch, "payload", *POINTERS) for batch in batches]
        self.rows = concat(list(batches))

    def take(self, indices: Ints, limit: int) -> Iterator[tuple[slice, pa.RecordBatch]]:
        """Yields parts of `indices` with their rows, of at most `limit` bytes of payloads each."""
        sizes = self._sizes[indices]
        parts = list(slices_within(sizes, limit))
        if not self._payloads:
            yield from ((part, self.rows.take(indices[part])) for part in parts)
            return
        # All at once, because each part's payloads would push these columns out of the cache.
        rows, payloads = self.rows.take(indices), self._payloads.take(indices, sizes, parts)
        try:
            for part in parts:
                yield part, with_columns(rows[part], payload=next(payloads))
        except EOFError:
            raise changed(os.path.commonpath(self._files)) from None

    def _addresses(self, batch: pa.RecordBatch) -> Ints:
        paths, files = paths_of(batch), ints(batch["file"].indices)
        self._files |= {path: _map(path) for path in paths if path not in self._files}
        starts = np.array([self._files[path].ctypes.data for path in paths])
        sizes = np.array([len(self._files[path]) for path in paths])
        offsets = ints(batch["offset"])
        if (beyond := offsets + ints(batch["length"]) > sizes[files]).any():
            raise changed(paths[files[beyond.argmax()]])
        return np.asarray(starts[files] + offsets)


def _map(path: str) -> Bytes:
    try:
        with _MAPPING, pa.memory_map(os.fsencode(path)) as file:
            stat = os.fstat(file.fileno())
            key = stat.st_dev, stat.st_ino, stat.st_size
            if (mapping := _MAPPINGS.get(key)) is None:
                mapping = _MAPPINGS[key] = np.frombuffer(file.read_buffer(), np.uint8)
            return mapping
    except FileNotFoundError:
        raise changed(path) from None


def _holds_bytes(batch: pa.RecordBatch) -> bool:
    if "payload" not in batch.column_names:
        return False
    return batch["payload"].type == pa.large_binary() and not batch["payload"].null_count
