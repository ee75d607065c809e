"""Takes rows from several Arrow batches as if they were one, without first joining payloads."""

import os
import threading
import weakref
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from preshuffle import kernel
from preshuffle.kernel.arrays import Bytes, Ints, ints, slices_within, unpack
from preshuffle.kernel.gather import copy_from
from preshuffle.kernel.take import Joined
from preshuffle.records.block import concat, holds_rows, sizes_of, with_columns, without
from preshuffle.records.pointers import POINTERS, changed, paths_of

# Threads share one mapping of each file, because each mapping would add to the resident memory.
_MAPPINGS: "weakref.WeakValueDictionary[tuple[int, ...], Bytes]" = weakref.WeakValueDictionary()
_MAPPING = threading.Lock()


class Gatherer:
    """Copies each payload once, from where it lies to its place in the new order.

    If `mapped`, payloads that the rows only point to are copied from their files, which are mapped
    into memory. That needs the compiled kernel. Without it, payloads are joined like any column.
    """

    def __init__(self, batches: Sequence[pa.RecordBatch], *, mapped: bool = False) -> None:
        self._sizes = np.concatenate([sizes_of(batch) for batch in batches])
        self._files: dict[str, Bytes] = {}
        self._addresses: Ints | None = None
        self._rows: pa.RecordBatch | Joined
        if holds_rows(batches[0]):
            self._rows = Joined([batch.to_struct_array() for batch in batches])
            return
        if all(map(_holds_bytes, batches)):
            batches = [without(batch, *POINTERS) for batch in batches]
            if kernel.compiled is not None:
                self._held = [unpack(batch["payload"]) for batch in batches]  # Keeps them in place.
                starts = [offsets[:-1] + data.ctypes.data for data, offsets in self._held]
                self._addresses = np.concatenate(starts)
        elif mapped and "file" in batches[0].column_names:
            self._addresses = np.concatenate([self._map_files(batch) for batch in batches])
        if self._addresses is not None:
            batches = [without(batch, "payload", *POINTERS) for batch in batches]
        self._rows = concat(list(batches))

    def take(self, indices: Ints, limit: int) -> Iterator[tuple[slice, pa.RecordBatch]]:
        """Yields parts of `indices` with their rows, of at most `limit` bytes of payloads each."""
        sizes = self._sizes[indices]
        parts = slices_within(sizes, limit)
        if self._addresses is None:
            for part in parts:
                rows = self._rows.take(indices[part])
                is_struct = isinstance(rows, pa.StructArray)
                yield part, pa.RecordBatch.from_struct_array(rows) if is_struct else rows
            return
        # All at once, because each part's payloads would push these columns out of the cache.
        rows, starts = self._rows.take(indices), self._addresses[indices]
        try:
            for part in parts:
                yield part, with_columns(rows[part], payload=copy_from(starts[part], sizes[part]))
        except EOFError:
            raise changed(os.path.commonpath(self._files)) from None

    def _map_files(self, batch: pa.RecordBatch) -> Ints:
        """Returns the address of each row's payload."""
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
