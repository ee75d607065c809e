"""TFRecord frames: a length (8 bytes), its checksum (4), the payload, and its checksum (4).

Records stay framed from input to output, in Arrow arrays, so their checksums are made only once.
"""

import enum
import struct

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle import kernel
from preshuffle.kernel.arrays import Bytes, Hashes, Ints, allocate, binary, unpack
from preshuffle.kernel.hashing import keyed

HEADER = 12
FRAMING = 16

_HEADER = struct.Struct("<QI")
_CHECKSUM = struct.Struct("<I")


class FrameFault(enum.IntEnum):
    """What is wrong with the frame at which `scan` stopped."""

    NONE = 0
    BAD_HEADER = 1
    BAD_PAYLOAD = 2
    TOO_LARGE = 3


def crc32c(data: bytes | Bytes, crc: int = 0) -> int:
    """The CRC-32C of `data`, continued from that of the bytes before it."""
    if kernel.compiled is None:
        return int(google_crc32c.extend(crc, bytes(data)))
    return int(kernel.compiled.crc32c(data, crc))


def _masked(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def declared_length(header: bytes) -> int | None:
    """The payload length that a frame header declares, or None if its checksum is wrong."""
    if len(header) < HEADER:
        return None
    length, checksum = _HEADER.unpack_from(header)
    return int(length) if _masked(header[:8]) == checksum else None


def scan(data: Bytes, *, max_count: int, max_length: int) -> tuple[Ints, FrameFault]:
    """The offsets of the complete, valid frames that `data` starts with, and why they end."""
    offsets = np.zeros(min(max_count, len(data) // FRAMING + 1) + 1, np.int64)
    walk = _scan if kernel.compiled is None else kernel.compiled.scan
    count, fault = walk(data, offsets[1:], max_length)
    return offsets[: count + 1], FrameFault(fault)


def _scan(buffer: Bytes, ends: Ints, max_length: int) -> tuple[int, FrameFault]:
    data, at = buffer.tobytes(), 0
    for count in range(len(ends)):
        if len(header := data[at : at + HEADER]) < HEADER:
            return count, FrameFault.NONE
        if (length := declared_length(header)) is None:
            return count, FrameFault.BAD_HEADER
        if length > max_length:
            return count, FrameFault.TOO_LARGE
        end = at + HEADER + length
        if end + 4 > len(data):
            return count, FrameFault.NONE
        if _masked(data[at + HEADER : end]) != _CHECKSUM.unpack_from(data, end)[0]:
            return count, FrameFault.BAD_PAYLOAD
        ends[count] = at = end + 4
    return len(ends), FrameFault.NONE


def frame(payloads: pa.Array) -> pa.LargeBinaryArray:
    """Frames each payload, which makes it a record."""
    if kernel.compiled is None:
        return pa.array(map(_frame, payloads.to_pylist()), pa.large_binary(), size=len(payloads))
    data, offsets = unpack(payloads)
    framed = allocate(len(data) + FRAMING * len(payloads))
    kernel.compiled.frame(data, offsets, framed)
    return binary(framed, offsets + FRAMING * np.arange(len(offsets)))


def _frame(payload: bytes) -> bytes:
    header = _HEADER.pack(len(payload), _masked(len(payload).to_bytes(8, "little")))
    return header + payload + _CHECKSUM.pack(_masked(payload))


def payloads(records: pa.Array) -> pa.LargeBinaryArray:
    """The inverse of `frame`."""
    return pc.binary_slice(records, HEADER, -4)


def hashes(records: pa.Array, salts: Hashes) -> Hashes:
    """Hashes each record's length and stored checksum, together with a salt for its class."""
    data, offsets = unpack(records)
    if kernel.compiled is not None:
        found = np.broadcast_to(salts, len(records)).astype(np.uint64)
        kernel.compiled.hash_frames(data, offsets, found)
        return found
    words = np.ndarray((max(len(data) - 3, 0),), "<u4", data, strides=(1,))
    return keyed(salts, np.diff(offsets) << 32 | words[offsets[1:] - 4])
