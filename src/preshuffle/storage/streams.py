"""An object as a file: read in ranges, and written in parts."""

import errno
import io
from collections.abc import Callable
from typing import Any

from preshuffle.storage.base import FileStat

PART = 8 << 20

_LEAST, _MOST = 64 << 10, 8 << 20


class Download(io.RawIOBase):
    """Reads ahead by as much as has been read since the last jump, up to a limit.

    So a jump to one batch costs little more than its bytes, and a scan makes few requests.
    """

    def __init__(self, file: FileStat, get: Callable[[str, int, int, str], bytes]) -> None:
        self.name = file.path
        self._file, self._get = file, get
        self._at = self._start = self._run = 0
        self._held = memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        at = offset + (0, self._at, self._file.size)[whence]
        if at < 0:
            raise OSError(errno.EINVAL, "Seek before the start", self.name)
        self._at = at
        return at

    def readinto(self, buffer: Any, /) -> int:
        target = memoryview(buffer).cast("B")
        if self._at >= self._file.size or not target:
            return 0
        if not 0 <= self._at - self._start < len(self._held):
            self._fetch(len(target))
        data = self._held[self._at - self._start :][: len(target)]
        target[: len(data)] = data
        self._at += len(data)
        return len(data)

    def readall(self) -> bytes:
        start, self._at = self._at, max(self._at, self._file.size)
        return self._range(start, self._at) if start < self._at else b""

    def _fetch(self, wanted: int) -> None:
        follows = self._at == self._start + len(self._held)
        self._run = self._run + len(self._held) if follows else 0
        stop = min(self._at + min(max(wanted, self._run, _LEAST), _MOST), self._file.size)
        self._start, self._held = self._at, memoryview(self._range(self._at, stop))

    def _range(self, start: int, stop: int) -> bytes:
        data = self._get(self._file.path, start, stop, self._file.stamp)
        if len(data) != stop - start:
            problem = f"The store sent {len(data):,} bytes when asked for {stop - start:,}"
            raise OSError(errno.EIO, problem, self.name)
        return data


class Upload(io.RawIOBase):
    """Sends each part as it fills. Closing sends nothing: the owner finishes with `rest`."""

    def __init__(self, send: Callable[[bytes], object]) -> None:
        self.parts = 0
        self.rest = bytearray()
        self._send, self._size = send, 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any, /) -> int:
        view = memoryview(data)
        size = view.nbytes
        view = view.cast("B") if size else memoryview(b"")
        # Parts grow, because S3 takes at most 10,000 of them.
        while len(view) > (room := PART * (1 + self.parts // 1000) - len(self.rest)):
            self._send(b"".join([self.rest, view[:room]]))
            self.parts, self.rest, view = self.parts + 1, bytearray(), view[room:]
        self.rest += view
        self._size += size
        return size
