"""Computes a file's size and CRC32C while it is written, or by reading it."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any, BinaryIO

from preshuffle.dataset.manifest import FileInfo
from preshuffle.kernel.frames import crc32c
from preshuffle.storage import join, storage_of
from preshuffle.storage.direct_io import DirectFile

CHUNK = 1 << 20


class SummedFile(io.RawIOBase):
    def __init__(self, file: BinaryIO | DirectFile, name: str) -> None:
        self._file, self._name = file, name
        self._size = self._crc = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any, /) -> int:
        self._file.write(data)
        self._size, self._crc = self._size + len(data), crc32c(data, self._crc)
        return len(data)

    def info(self) -> FileInfo:
        return FileInfo(name=self._name, size=self._size, crc32c=f"{self._crc:08x}")


@contextlib.contextmanager
def create_summed(folder: str, name: str, *, direct: bool = False) -> Iterator[SummedFile]:
    """`direct` bypasses the page cache, for a large file that the build does not read again."""
    storage = storage_of(folder)
    with storage.create(join(folder, name)) as file:
        if not (direct and storage.local):
            yield SummedFile(file, name)
            return
        with DirectFile(file.fileno()) as past_cache:
            yield SummedFile(past_cache, name)
            past_cache.finish()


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
