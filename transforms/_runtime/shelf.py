"""Memory in which a local build keeps parcels, for as long as there is room."""

import threading

import pyarrow as pa

from preshuffle.records.block import copy_of
from preshuffle.transforms._runtime.uncopied import Uncopied


class Shelf(Uncopied):
    def __init__(self, room: int = 0) -> None:
        self._room, self._lock = room, threading.Lock()
        self._held: dict[bytes, list[pa.RecordBatch]] = {}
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
            if self._has_refused and rows.get_total_buffer_size() > 1.1 * size:
                rows = copy_of(rows)  # The other slices of its block may not be here.
                self._room += size - rows.nbytes
            self._held.setdefault(name, []).append(rows)
            return True

    def get(self, name: bytes) -> list[pa.RecordBatch]:
        return self._held.get(name, [])

    def free(self, name: bytes) -> None:
        with self._lock:
            self._room += sum(rows.nbytes for rows in self._held.pop(name, []))
