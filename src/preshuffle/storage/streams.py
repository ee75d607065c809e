"""What fsspec's files lack: a read-ahead that suits both scans and jumps, and parts that grow."""

import errno
import io
from collections.abc import Callable
from typing import Any

from fsspec.spec import AbstractBufferedFile

from preshuffle.errors import UsageError
from preshuffle.kernel.frames import crc32c

PART = 8 << 20
MOST_PARTS = 10_000  # Of one object in S3.

_LEAST_AHEAD = 64 << 10


class Download(AbstractBufferedFile):
    """Reads ahead by as much as has been read since the last jump, up to one part.

    So a jump to one batch costs little more than its bytes, and a scan makes few requests.
    """

    def __init__(self, path: str, size: int, read: Callable[[int, int], bytes]) -> None:
        super().__init__(None, path, size=size, block_size=_LEAST_AHEAD)
        self.name, self._read = path, read
        self._jump = self._stop = 0

    def readinto(self, buffer: Any, /) -> int:
        if self.loc > self._stop or self.loc < self.cache.start:
            self._jump = self.loc
        self.cache.blocksize = min(max(self.loc - self._jump, _LEAST_AHEAD), PART)
        return int(super().readinto(memoryview(buffer).cast("B")[:PART]))

    def _fetch_range(self, start: int, stop: int) -> bytes:
        data, self._stop = self._read(start, stop), stop
        if len(data) != stop - start:
            problem = f"The store sent {len(data):,} bytes when asked for {stop - start:,}"
            raise OSError(errno.EIO, problem, self.name)
        return data


class Upload(io.RawIOBase):
    """Passes data to an fsspec file, a part at a time. Closing it leaves that file open."""

    def __init__(
        self, path: str, file: Any, write: Callable[[memoryview], object], equal_parts: bool
    ) -> None:
        self._path, self._file, self._write, self._equal_parts = path, file, write, equal_parts
        self.crc: int | None = None  # Set it to 0 to get that of all that is then written.

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return int(self._file.tell())

    def write(self, data: Any, /) -> int:
        size = memoryview(data).nbytes
        if self._equal_parts and self.tell() + size > MOST_PARTS * PART:
            raise UsageError(
                f"{self._path} would be over {MOST_PARTS * PART >> 30} GiB, the most that "
                "preshuffle can upload to this store as one file.\nRaise --shards."
            )
        for start in range(0, size, PART):
            if not self._equal_parts:  # They grow once a tenth of them are used up.
                self._file.blocksize = PART * (1 + self.tell() // (MOST_PARTS // 10 * PART))
            self._write(memoryview(data).cast("B")[start : start + PART])
        if self.crc is not None:
            self.crc = crc32c(data, self.crc)
        return size
