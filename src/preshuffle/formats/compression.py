"""Reads compressed files, which are recognised by their first bytes, and writes them."""

import bz2
import contextlib
import functools
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import zstandard

from preshuffle.formats.defects import Defect
from preshuffle.kernel.arrays import Bytes

_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)|(?P<bz2>BZh[1-9](1AY|\x17rE))|(?P<xz>\xfd7zXZ\0)"
    rb"|(?P<lz4>\x04\x22\x4d\x18)|(?P<zip>PK\x03\x04)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|P\x2a\x4d\x18\x04\0\0\0)"  # pzstd starts with a skippable frame.
)
_FAILURES = OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, zstandard.ZstdError

_STEP = 1 << 20
_ARROW_WINDOW = 1 << 27  # Arrow refuses zstd that needs more memory than this.
_LEVEL = 4  # Twice the speed of the default 6, for a few percent of size.


def compression_of(head: bytes) -> str | None:
    """The compression of a file that starts with these 8 bytes. Zlib has no magic to tell it by."""
    magic = _MAGIC.match(head)
    return magic.lastgroup if magic else None


class Decompressed(io.RawIOBase):
    """A compressed file's content as a stream. Reading raises a `Defect` if it is damaged."""

    def __init__(self, file: BinaryIO, compression: str) -> None:
        self._file, self._compression = file, compression

    @functools.cached_property
    def _stream(self) -> Any:
        match self._compression:
            case "gzip":
                return gzip.open(self._file)  # Arrow's fails on zero padding after the stream.
            case "zlib":
                return pa.CompressedInputStream(self._file, "gzip")  # It reads both.
            case "bz2":
                return bz2.open(self._file)  # Arrow's fails on some files of several streams.
            case "xz":
                return lzma.open(self._file)
            case "zstd" if _window_of(self._file) > _ARROW_WINDOW:
                return _LongZstd(self._file)
            case "zip":
                return _only_member(zipfile.ZipFile(self._file))
        return pa.CompressedInputStream(self._file, self._compression)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        try:
            if self._compression == "gzip":  # In steps, so that all before any damage is given.
                return int(self._stream.readinto1(memoryview(buffer)[: 1 << 16]))
            return int(self._stream.readinto(buffer))
        except _FAILURES as error:
            if isinstance(error, OSError) and error.errno:
                raise  # The disk or the store failed, which says nothing about the data.
            if "too much memory" in str(error):
                raise Defect(
                    "a later part of the zstd data needs a longer window than its start",
                    "Unpack the file with `zstd -d --long=31`.",
                ) from None
            raise Defect(f"the compressed data is corrupt or cut off ({error})") from None


def _window_of(file: BinaryIO) -> int:
    """How much of its output the zstd frame that starts here keeps in memory."""
    start, head = file.tell(), file.read(18)
    file.seek(start)
    return zstandard.get_frame_parameters(head).window_size if head else 0


class _LongZstd:
    """Reads what `zstd --long` writes. The library's own reader misses that a file is cut off."""

    def __init__(self, file: BinaryIO) -> None:
        self._pieces, self._piece = self._decompress(file), memoryview(b"")

    @staticmethod
    def _decompress(file: BinaryIO) -> Iterator[bytes]:
        library, data = zstandard.ZstdDecompressor(max_window_size=1 << 31), b""
        # The steps are small, because a kilobyte can stand for 32 MiB.
        while data := data or file.read(1 << 10):
            frame = library.decompressobj()
            while not frame.eof:
                if not (data := data or file.read(1 << 10)):
                    raise EOFError("the last frame has no end")
                yield frame.decompress(data)
                data = frame.unused_data

    def readinto(self, buffer: Any) -> int:
        self._piece = self._piece or memoryview(next(filter(None, self._pieces), b""))
        count = min(len(buffer), len(self._piece))
        memoryview(buffer)[:count], self._piece = self._piece[:count], self._piece[count:]
        return count


def _only_member(archive: zipfile.ZipFile) -> Any:
    """Opens the one file of an archive. Folders and hidden files do not count."""
    members = [x for x in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX/)", x)]
    if len(members) == 1:
        with contextlib.suppress(RuntimeError):  # A password, or a method that Python lacks.
            return archive.open(members[0])
    raise Defect(
        "it is a workbook, or an archive that is not one plain table",
        "Save the sheet as CSV, or unpack the archive.",
    )


class Compressor:
    """Writes gzip or zstd whose bytes depend neither on the time nor on the pieces fed in."""

    def __init__(self, compression: str) -> None:
        self._stream: Any = (
            zlib.compressobj(_LEVEL, wbits=31)
            if compression == "gzip"
            else zstandard.ZstdCompressor(write_checksum=True).compressobj()
        )
        self._pending = bytearray()

    def feed(self, data: bytes | Bytes) -> bytes:
        self._pending += memoryview(data)  # type: ignore[arg-type]
        starts = range(0, len(self._pending) - _STEP + 1, _STEP)
        output = b"".join(self._stream.compress(self._pending[at : at + _STEP]) for at in starts)
        del self._pending[: len(starts) * _STEP]
        return output

    def finish(self) -> bytes:
        return bytes(self._stream.compress(self._pending) + self._stream.flush())
