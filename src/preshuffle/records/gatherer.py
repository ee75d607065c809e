"""Takes rows from several Arrow batches as if they were one, without first joining payloads."""

import os
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from preshuffle.kernel.arrays import Bytes, Ints, ints
from preshuffle.kernel.gather import copy_from
from preshuffle.kernel.take import Joined
from preshuffle.records.block import concat, holds_rows, sizes_of, with_columns, without
from preshuffle.records.pointers import changed, paths_of
from preshuffle.records.rows.types import types_within

_COLUMN_BYTES, _MOST_CRUMBS = 4 << 10, 16

# Threads share one mapping of each file, because each mapping would add to the resident memory.
_MAPPINGS: "weakref.WeakValueDictionary[tuple[int, ...], Bytes]" = weakref.WeakValueDictionary()
_MAPPING = threading.Lock()


class Gatherer:
    """Copies each payload once, from where it lies to its place in the new order.

    If `mapped`, payloads that the rows only point to are copied from their files, which are mapped
    into memory. That needs the compiled kernel.
    """

    def __init__(self, batches: Sequence[pa.RecordBatch], *, mapped: bool = False) -> None:
        self._files: dict[str, Bytes] = {}
        if mapped and all("payload" not in batch.column_names for batch in batches):
            batches = [
                with_columns(without(batch, "file", "offset"), address=self._map_files(batch))
                for batch in batches
            ]
        elif any("file" in batch.column_names for batch in batches):
            batches = [concat(list(batches))]  # Each has its own paths, and some may have none.
        self._rows = Joined([batch.to_struct_array() for batch in batches])

    def take(self, indices: Ints) -> pa.RecordBatch:
        rows = pa.RecordBatch.from_struct_array(self._rows.take(indices))
        if not self._files:
            return rows
        try:
            payloads = copy_from(ints(rows["address"]), ints(rows["length"]))
        except EOFError:
            raise changed(os.path.commonpath(self._files)) from None
        return with_columns(without(rows, "address", "length"), payload=payloads)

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


def without_crumbs(parcels: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Joins parcels of a few wide rows. Each column of each takes a kilobyte beside its values."""
    crumbs, load, enough = list[pa.RecordBatch](), 0, None
    for rows in parcels:
        if not holds_rows(rows):
            yield rows
            continue
        enough = enough or _COLUMN_BYTES * len(list(types_within("", rows["payload"].type)))
        crumbs.append(rows)
        load += int(sizes_of(rows).sum())
        if load >= enough or len(crumbs) == _MOST_CRUMBS:
            yield concat(crumbs)
            crumbs, load = [], 0
    if crumbs:
        yield concat(crumbs)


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
