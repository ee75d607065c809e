"""Memory in which a local build keeps parcels, for as long as there is room."""

import bisect
import itertools
import threading
import weakref
from collections import deque
from typing import NamedTuple

import pyarrow as pa

from preshuffle.kernel.arrays import Bytes, allocate
from preshuffle.options.memory import MIB
from preshuffle.transforms._runtime.uncopied import Uncopied

_ALIGNMENT, _LARGE_SLAB = 64, 256 * MIB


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
        self._slabs, self._numbers = dict[int, Bytes](), itertools.count()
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

    def shrink(self, room: int) -> list[bytes]:
        """Gives up slabs, and names the parcels that lie in them."""
        gone = list[range]()
        with self._lock:
            self._room = min(self._room, room)
            while self._taken() > self._room + self._room // 64:  # A little is not worth a slab.
                slab = self._slabs.popitem()[1]
                gone.append(range(slab.ctypes.data, slab.ctypes.data + len(slab)))
            self._gaps = [gap for gap in self._gaps if gap.slab in self._slabs]
        return [
            ticket
            for ticket, buffers in self.parcels.copy().items()
            if any(buffer.address in addresses for buffer in buffers for addresses in gone)
        ]

    def _taken(self) -> int:
        return sum(map(len, self._slabs.values()))

    def _cut(self, size: int) -> _Gap | None:
        fitting = (n for n, gap in enumerate(self._gaps) if gap.stop - gap.start >= size)
        if (number := next(fitting, None)) is None:
            wanted = max(size, min(self._taken(), _LARGE_SLAB))
            if (slab_size := min(wanted, self._room - self._taken())) < size:
                return None
            number, slab = len(self._gaps), next(self._numbers)
            self._gaps.append(_Gap(slab, 0, slab_size))
            self._slabs[slab] = allocate(slab_size)
        slab, start, stop = self._gaps[number]
        rest = [_Gap(slab, start + size, stop)] if start + size < stop else []
        self._gaps[number : number + 1] = rest
        return _Gap(slab, start, start + size)

    def _take_back(self, gap: _Gap) -> None:
        (slab, start, stop), gaps = gap, self._gaps
        if slab not in self._slabs:
            return
        at = bisect.bisect(gaps, gap)
        if at < len(gaps) and (gaps[at].slab, gaps[at].start) == (slab, stop):
            stop = gaps.pop(at).stop
        if at and (gaps[at - 1].slab, gaps[at - 1].stop) == (slab, start):
            at -= 1
            start = gaps.pop(at).start
        gaps.insert(at, _Gap(slab, start, stop))
