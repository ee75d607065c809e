"""Computes a file's size and CRC32C while it is written, or by reading it."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any, BinaryIO

from preshuffle.dataset.manifest import FileInfo
from preshuffle.dataset.staging import is_staged_dataset
from preshuffle.kernel.frames import crc32c
from preshuffle.storage import join, local, storage_of
from preshuffle.storage.direct_io import PIECE, DirectFile

CHUNK = 1 << 20

_WRITEBACK = 16 << 20


class SummedFile(io.RawIOBase):
    """With a `descriptor`, the disk starts on each few megabytes as soon as they are written."""

    def __init__(self, file: BinaryIO | DirectFile, name: str, descriptor: int | None) -> None:
        self._file, self._name, self._descriptor = file, name, descriptor
        self._size = self._crc = self._sent = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any, /) -> int:
        self._file.write(data)
        self._size, self._crc = self._size + len(data), crc32c(data, self._crc)
        if self._size - self._sent >= _WRITEBACK:
            self.send_to_disk()
        return len(data)

    def send_to_disk(self) -> None:
        if self._descriptor is not None:
            # `DirectFile` may still hold the last two pieces, so those are named again each time.
            local.start_writeback(self._descriptor, max(self._sent - 2 * PIECE, 0))
        self._sent = self._size

    def info(self) -> FileInfo:
        return FileInfo(name=self._name, size=self._size, crc32c=f"{self._crc:08x}")


@contextlib.contextmanager
def create_summed(folder: str, name: str, *, direct: bool = False) -> Iterator[SummedFile]:
    """`direct` bypasses the page cache, for a large file that the build does not read again."""
    storage = storage_of(folder)
    with storage.create(join(folder, name)) as file:
        # The commit will sync a dataset's files. Parts are deleted, and need not reach the disk.
        descriptor = file.fileno() if storage.local and is_staged_dataset(folder) else None
        if direct and storage.local:
            with DirectFile(file.fileno()) as past_cache:
                yield (summed := SummedFile(past_cache, name, descriptor))
                past_cache.finish()
        else:
            yield (summed := SummedFile(file, name, descriptor))
            file.flush()
        summed.send_to_disk()


def chunks_of(path: str) -> Iterator[bytes]:
    with storage_of(path).open(path) as file:
        while data := file.read(CHUNK):
            yield data


def measure(folder: str, name: str) -> FileInfo:
    """The size and checksum of a file as it is now."""
    size = crc = 0
    for data in chunks_of(join(folder, name)):
        size, crc = size + len(data), crc32c(data, crc)
    return FileInfo(name=name, size=size, crc32c=f"{crc:08x}")
