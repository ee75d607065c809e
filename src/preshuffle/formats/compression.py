"""Gzip and zlib streams, recognised by their content."""

import io
import zlib
from typing import Any, BinaryIO, Protocol

from preshuffle.kernel.arrays import Bytes

_STEP = 1 << 20
_LEVEL = 4  # Twice the speed of the default 6, for a few percent of size.


class Readable(Protocol):
    def readinto(self, buffer: Any, /) -> int: ...


class DamagedStream(Exception):
    """The compressed bytes are corrupt or end early."""


def compression_of(head: bytes) -> str:
    """What a file that starts with these bytes looks like: gzip, zlib or none."""
    if head.startswith(b"\x1f\x8b\x08"):
        return "gzip"
    is_zlib = len(head) > 1 and head[0] & 0x8F == 0x08 and int.from_bytes(head[:2]) % 31 == 0
    return "zlib" if is_zlib and not head[1] & 0x20 else "none"


class Inflater(io.RawIOBase):
    """Reads gzip or zlib streams, one after another, in memory that no ratio can blow up."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._stream = zlib.decompressobj(wbits=47)
        self._input = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        while len(buffer):
            self._input = self._input or self._file.read(_STEP >> 3)
            ended = not self._input
            if self._stream.eof:
                if ended:
                    break
                self._input = self._input.lstrip(b"\0")  # Tapes and some writers pad with zeros.
                if not self._input:
                    continue
                self._stream = zlib.decompressobj(wbits=47)
            try:
                data = self._stream.decompress(self._input, min(len(buffer), _STEP))
            except zlib.error as error:
                raise DamagedStream(f"the compressed data is corrupt ({error})") from None
            self._input = (
                self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            )
            if data:
                memoryview(buffer)[: len(data)] = data
                return len(data)
            if ended and not self._stream.eof:
                raise DamagedStream("the compressed data is cut off")
        return 0


class Deflater:
    """Makes a gzip stream whose bytes do not depend on how the input was cut up, or on the time."""

    def __init__(self) -> None:
        self._stream = zlib.compressobj(_LEVEL, wbits=31)
        self._pending = bytearray()

    def feed(self, data: bytes | Bytes) -> bytes:
        self._pending += memoryview(data)  # type: ignore[arg-type]
        starts = range(0, len(self._pending) - _STEP + 1, _STEP)
        output = b"".join(self._stream.compress(self._pending[at : at + _STEP]) for at in starts)
        del self._pending[: len(starts) * _STEP]
        return output

    def finish(self) -> bytes:
        return self._stream.compress(self._pending) + self._stream.flush()
