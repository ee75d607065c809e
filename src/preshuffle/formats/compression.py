"""Reads compressed files, which are recognised by their first bytes, and writes them."""

import bz2
import contextlib
import functools
import gzip
import io
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Callable
from typing import Any, BinaryIO

import pyarrow as pa

from preshuffle.formats.defects import Defect
from preshuffle.kernel.arrays import Bytes

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)|(?P<bz2>BZh[1-9](1AY|\x17rE))|(?P<xz>\xfd7zXZ\0)"
    rb"|(?P<lz4>\x04\x22\x4d\x18)|(?P<zip>PK\x03\x04)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|P\x2a\x4d\x18\x04\0\0\0)"  # pzstd starts with a skippable frame.
)
_FAILURES = OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, zstd.ZstdError

_STEP = 1 << 20
_READ = 1 << 16
_LONGEST_WINDOW_LOG = 31  # That of `zstd --long=31`. A frame takes only the memory that it names.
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
                return _JoinedStreams(self._file, bz2.BZ2Decompressor)
            case "xz":
                return _JoinedStreams(self._file, lzma.LZMADecompressor)
            case "zstd":
                window_log = zstd.DecompressionParameter.window_log_max
                return zstd.open(self._file, options={window_log: _LONGEST_WINDOW_LOG})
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
            raise Defect(f"the compressed data is corrupt or cut off ({error})") from None


class _JoinedStreams:
    """Reads the streams of a bzip2 or xz file, one after another.

    `bz2.open` and `lzma.open` end without an error at a later stream whose start is damaged, and at
    the zeros that xz allows between streams. Arrow fails on some sound files of several streams.
    """

    def __init__(self, file: BinaryIO, new_decompressor: Callable[[], Any]) -> None:
        self._file, self._new_decompressor = file, new_decompressor
        self._decompressor = new_decompressor()

    def readinto(self, buffer: Any) -> int:
        content = b""
        while len(buffer) and not content:
            compressed = b""
            if self._decompressor.eof:
                if not (compressed := self._start_of_next_stream()):
                    return 0
                self._decompressor = self._new_decompressor()
            elif self._decompressor.needs_input and not (compressed := self._file.read(_READ)):
                raise EOFError("the last stream has no end")
            content = self._decompressor.decompress(compressed, len(buffer))
        memoryview(buffer)[: len(content)] = content
        return len(content)

    def _start_of_next_stream(self) -> bytes:
        start: bytes = self._decompressor.unused_data.lstrip(b"\0")
        while not start and (compressed := self._file.read(_READ)):
            start = compressed.lstrip(b"\0")
        return start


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
            else zstd.ZstdCompressor(options={zstd.CompressionParameter.checksum_flag: True})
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
