"""Memory in which a local build keeps parcels, for as long as there is room."""

import bisect
import threading
import weakref
from collections import deque
from typing import NamedTuple

import pyarrow as pa

from preshuffle.kernel.arrays import Bytes, allocate
from preshuffle.transforms._runtime.uncopied import Uncopied

_ALIGNMENT = 64


class _Gap(NamedTuple):
    slab: int
    start: int
    stop: int


class Shelf(Uncopied):
    """Lends stretches of a few large slabs, which together never exceed its room.

    Arrow's allocator would take up to half as much again for the columns of many blocks, and would
    ask the system for new pages while those of another size are free.
    """

    def __init__(self, room: int = 0) -> None:
        self._room, self._lock = room, threading.Lock()
        self._slabs: list[Bytes] = []
        self._gaps: list[_Gap] = []  # Sorted, and no two touch.
        self._returned = deque[_Gap]()  # A finalizer may run anywhere, so it takes no lock.
        self.parcels: dict[bytes, list[pa.Buffer]] = {}  # By their tickets.

    def lend(self, size: int) -> pa.Buffer | None:
        """A buffer, which comes back once nothing refers to it. Or None if there is no room."""
        with self._lock:
            while self._returned:
                self._take_back(self._returned.popleft())
            if (lent := self._cut(size + -size % _ALIGNMENT)) is None:
                return None
            stretch = self._slabs[lent.slab][lent.start :][:size]
        weakref.finalize(stretch, self._returned.append, lent).atexit = False
        return pa.py_buffer(stretch)

    def _cut(self, size: int) -> _Gap | None:
        fitting = (n for n, gap in enumerate(self._gaps) if gap.stop - gap.start >= size)
        if (number := next(fitting, None)) is None:
            taken = sum(map(len, self._slabs))
            if (slab_size := min(max(size, taken), self._room - taken)) < size:
                return None
            number = len(self._gaps)
            self._gaps.append(_Gap(len(self._slabs), 0, slab_size))
            self._slabs.append(allocate(slab_size))
        gap = self._gaps[number]
        rest = gap._replace(start=gap.start + size)
        self._gaps[number : number + 1] = [rest] if rest.start < rest.stop else []
        return gap._replace(stop=rest.start)

    def _take_back(self, gap: _Gap) -> None:
        gaps, at = self._gaps, bisect.bisect(self._gaps, gap)
        if at < len(gaps) and (gaps[at].slab, gaps[at].start) == (gap.slab, gap.stop):
            gap = gap._replace(stop=gaps.pop(at).stop)
        if at and (gaps[at - 1].slab, gaps[at - 1].stop) == (gap.slab, gap.start):
            at -= 1
            gap = gap._replace(start=gaps.pop(at).start)
        gaps.insert(at, gap)
