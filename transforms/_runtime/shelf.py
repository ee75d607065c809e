"""Memory in which a local build keeps parcels, for as long as there is room."""

import threading
from collections.abc import Iterator

import pyarrow as pa

from preshuffle.records.block import write_stream
from preshuffle.transforms._runtime.uncopied import Uncopied


class Shelf(Uncopied):
    def __init__(self, room: int = 0) -> None:
        self._room, self._lock = room, threading.Lock()
        self._held: dict[bytes, list[tuple[pa.RecordBatch | pa.Buffer, int]]] = {}
        self._has_refused = False

    def __contains__(self, name: bytes) -> bool:
        return name in self._held

    def put(self, name: bytes, rows: pa.RecordBatch) -> bool:
        """Adds rows under a name, or says that they do not fit."""
        with self._lock:
            if self._room <= 0 or (size := rows.nbytes) > self._room:
                self._has_refused = True
                return False
            self._room -= size
        # A slice keeps its whole block alive, and the other slices of that may not be here.
        is_slice = self._has_refused and rows.get_total_buffer_size() > 1.1 * size
        kept, taken = (copy := _in_one_buffer(rows), copy.size) if is_slice else (rows, size)
        with self._lock:
            self._room += size - taken
            self._held.setdefault(name, []).append((kept, taken))
        return True

    def get(self, name: bytes) -> Iterator[pa.RecordBatch]:
        for kept, _ in self._held.get(name, []):
            yield from pa.ipc.open_stream(kept) if isinstance(kept, pa.Buffer) else [kept]

    def free(self, name: bytes) -> None:
        with self._lock:
            self._room += sum(taken for _, taken in self._held.pop(name, []))


def _in_one_buffer(rows: pa.RecordBatch) -> pa.Buffer:
    """With a buffer for each column, a few rows of a wide table would take twice their size."""
    write_stream(counter := pa.MockOutputStream(), rows)
    write_stream(pa.FixedSizeBufferWriter(buffer := pa.allocate_buffer(counter.size())), rows)
    return buffer
