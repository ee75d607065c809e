"""Takes rows from several batches as if they were one, without first joining their payloads."""

import os
import threading
import weakref
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from preshuffle import kernel
from preshuffle.kernel.arrays import (
    Bytes,
    Ints,
    allocate,
    binary,
    bounds_of,
    ints,
    slices_within,
    unpack,
)
from preshuffle.records.block import concat, sizes_of, with_columns, without
from preshuffle.records.pointers import POINTERS, changed, paths_of

# Workers share the mapping of a file, since each one would count as memory.
_MAPPINGS: "weakref.WeakValueDictionary[tuple[int, ...], Bytes]" = weakref.WeakValueDictionary()
_MAPPING = threading.Lock()


class Gatherer:
    """Copies each payload once, from where it lies to its place in the new order.

    `rows` has all the columns but perhaps the payloads. If `mapped`, payloads that the rows only
    point to are taken from their files, which are mapped into memory.
    """

    def __init__(self, batches: Sequence[pa.RecordBatch], *, mapped: bool = False) -> None:
        self._sizes = np.concatenate([sizes_of(batch) for batch in batches])
        self._memory: dict[str | int, Bytes] = {}  # Keeps the addresses valid.
        self._addresses: Ints | None = None
        inline = all(map(_holds_bytes, batches))
        mapped = mapped and "file" in batches[0].column_names
        if kernel.compiled is not None and (inline or mapped):
            locate = self._in_memory if inline else self._in_files
            self._addresses = np.concatenate([locate(batch) for batch in batches])
            batches = [without(batch, "payload", *POINTERS) for batch in batches]
        self.rows = concat(list(batches))

    def take(self, indices: Ints, limit: int) -> Iterator[tuple[slice, pa.RecordBatch]]:
        """Yields parts of `indices` with their rows, of at most `limit` bytes of payloads each."""
        sizes = self._sizes[indices]
        parts = slices_within(sizes, limit)
        if kernel.compiled is None or self._addresses is None:
            yield from ((part, self.rows.take(indices[part])) for part in parts)
            return
        # All at once, because each part's payloads would push these columns out of the cache.
        rows, addresses = self.rows.take(indices), self._addresses[indices]
        for part in parts:
            offsets = bounds_of(sizes[part])
            data = allocate(int(offsets[-1]))
            if not kernel.compiled.gather(addresses[part], offsets, data):
                raise changed(os.path.commonpath(map(str, self._memory)))
            yield part, with_columns(rows[part], payload=binary(data, offsets))

    def _in_memory(self, batch: pa.RecordBatch) -> Ints:
        data, offsets = unpack(batch["payload"])
        self._memory[len(self._memory)] = data
        return offsets[:-1] + data.ctypes.data

    def _in_files(self, batch: pa.RecordBatch) -> Ints:
        paths, files = paths_of(batch), ints(batch["file"].indices)
        self._memory |= {path: _map(path) for path in paths if path not in self._memory}
        starts = np.array([self._memory[path].ctypes.data for path in paths])
        sizes = np.array([len(self._memory[path]) for path in paths])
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
