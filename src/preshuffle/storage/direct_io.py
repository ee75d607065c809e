"""Writes a large local file with O_DIRECT, which bypasses the page cache, if the disk is fast.

Allocating a page of cache can take more CPU time than gathering its records did, and it evicts a
page of the input. A direct write takes almost no CPU time, but the next write has to wait for it.
So we time the waits. Once a disk has proved too slow, this process writes to it through the cache.
"""

import errno
import fcntl
import io
import os
import time
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from preshuffle.kernel.arrays import Bytes, allocate

PIECE = 4 << 20

_ALIGNMENT = 4096
_O_DIRECT = getattr(os, "O_DIRECT", 0)

_ALLOWANCE = PIECE / 500e6  # The seconds that a piece may keep its worker waiting.
_PATIENCE = 1.0  # A disk is too slow once the waits exceed their allowances by so many seconds.
_LAGS: defaultdict[int, float] = defaultdict(float)  # That excess so far, by device.


class DirectFile(io.RawIOBase):
    """Fills one piece while a thread writes the one before. `finish` writes what is left."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._device = descriptor, os.fstat(descriptor).st_dev
        self._piece, self._spare, self._filled = _aligned(), _aligned(), 0
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        rest = np.frombuffer(data, np.uint8)
        while len(rest):
            count = min(len(rest), PIECE - self._filled)
            self._piece[self._filled :][:count] = rest[:count]
            self._filled, rest = self._filled + count, rest[count:]
            if self._filled == PIECE:
                self._wait()
                self._writing = self._thread.submit(self._write_piece, self._piece)
                self._piece, self._spare, self._filled = self._spare, self._piece, 0
        return len(data)

    def finish(self) -> None:
        self._wait()
        self._write_cached(self._piece[: self._filled])

    def close(self) -> None:
        self._thread.shutdown()
        super().close()

    def _wait(self) -> None:
        if self._writing is None:
            return
        started = time.monotonic()
        self._writing.result()
        if (lag := _LAGS[self._device]) < _PATIENCE:
            _LAGS[self._device] = max(lag + time.monotonic() - started - _ALLOWANCE, 0)

    def _write_piece(self, piece: Bytes) -> None:
        if _O_DIRECT and _LAGS[self._device] < _PATIENCE:
            piece = piece[self._write_direct(piece) :]
        self._write_cached(piece)

    def _write_direct(self, piece: Bytes) -> int:
        """Gives the number of bytes written, or 0 if the file system refuses O_DIRECT."""
        try:
            fcntl.fcntl(self._descriptor, fcntl.F_SETFL, _O_DIRECT)
            return os.write(self._descriptor, piece.data)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            return 0
        finally:
            fcntl.fcntl(self._descriptor, fcntl.F_SETFL, 0)

    def _write_cached(self, data: Bytes) -> None:
        while len(data):
            data = data[os.write(self._descriptor, data.data) :]


def _aligned() -> Bytes:
    memory = allocate(PIECE + _ALIGNMENT)
    return memory[-memory.ctypes.data % _ALIGNMENT :][:PIECE]
