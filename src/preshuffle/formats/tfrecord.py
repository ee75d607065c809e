"""Reads a TFRecord file as blocks of checked records."""

from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from preshuffle.errors import DataError
from preshuffle.formats.compression import RECOMPRESS, DamagedStream, Decompressed, compression_of
from preshuffle.kernel import frames
from preshuffle.kernel.arrays import Bytes, allocate, binary
from preshuffle.kernel.frames import FRAMING, HEADER, FrameFault

_RESTORE = "Restore the file from its source, or write it again."


class Cursor(NamedTuple):
    """A boundary between records: how many records and how many bytes lie before it."""

    record: int = 0
    offset: int = 0


START = Cursor()


class Limits(NamedTuple):
    """The most bytes and records in a block, and the longest payload that is accepted."""

    block_bytes: int = 8 << 20
    block_rows: int = 1 << 16
    max_length: int = 1 << 62


def is_compressed(file: BinaryIO) -> bool:
    """Whether a TFRecord file is gzip or zlib."""
    head = file.read(HEADER)
    file.seek(0)
    if frames.declared_length(head) is not None:
        return False  # The length of a plain file's first record may look like gzip's magic.
    is_zlib = len(head) > 1 and head[0] & 0x8F == 0x08 and int.from_bytes(head[:2]) % 31 == 0
    return compression_of(head) == "gzip" or (is_zlib and not head[1] & 0x20)


class CorruptRecord(NamedTuple):
    """A payload that does not match its checksum. Its length is sound, so reading can go on."""

    payload: bytes
    place: str
    reason: str = "the record is corrupt (the checksum of its data is wrong)"
    cure: str = _RESTORE


def read_records(
    file: BinaryIO, name: str, limits: Limits, start: Cursor = START, stop: int | None = None
) -> Iterator[tuple[Cursor, pa.LargeBinaryArray]]:
    """Yields blocks of framed records from `start` to the offset `stop`, each with its start."""
    for at, found in salvage_records(file, name, limits, start, stop):
        if isinstance(found, CorruptRecord):
            raise DataError(f"{found.place}: {found.reason}.\n{found.cure}")
        yield at, found


def salvage_records(
    file: BinaryIO, name: str, limits: Limits, start: Cursor = START, stop: int | None = None
) -> Iterator[tuple[Cursor, pa.LargeBinaryArray | CorruptRecord]]:
    """Like `read_records`, but yields a record whose payload is corrupt, and goes on after it."""
    compressed = is_compressed(file)
    size = None if compressed else file.seek(0, 2) if stop is None else stop
    file.seek(start.offset)
    stream = Decompressed(file, "gzip") if compressed else file
    at, rest = start, np.empty(0, np.uint8)

    def place() -> str:
        unit = " of the uncompressed data" if compressed else ""
        return f"{name}, record {at.record + 1:,} at offset {at.offset}{unit}"

    def fail(problem: str, cure: str = _RESTORE) -> DataError:
        return DataError(f"{place()}: {problem}.\n{cure}")

    while True:
        # A compressed file's first buffer is small, because most such files are small.
        usual = 1 << 20 if compressed and at == start else limits.block_bytes
        wanted = max(_frame_size(rest), min(limits.block_bytes, usual))
        try:
            data = _fill(stream, rest, wanted if size is None else min(wanted, size - at.offset))
        except DamagedStream as damage:
            raise DataError(f"{name}: {damage}.\n{RECOMPRESS}") from None
        grew = len(data) > len(rest)
        while True:
            offsets, fault = frames.scan(
                data, max_count=limits.block_rows, max_length=limits.max_length
            )
            if count := len(offsets) - 1:
                used = int(offsets[-1])
                yield at, binary(data[:used], offsets)
            elif fault == FrameFault.BAD_PAYLOAD:
                count, used = 1, _frame_size(data)
                yield at, CorruptRecord(data[HEADER : used - 4].tobytes(), place())
            else:
                break
            at, data = Cursor(at.record + count, at.offset + used), data[used:]
        rest = data
        if at == START and (
            fault == FrameFault.BAD_HEADER or (not grew and 0 < len(rest) < HEADER)
        ):
            raise DataError(
                f"{name} is not a TFRecord file, or record 1 at offset 0 has a corrupt header.\n"
                "Move it out of the input, or select the data with a glob such as 'DIR/*.tfrecord'."
            )
        if fault == FrameFault.TOO_LARGE:
            length = _frame_size(rest) - FRAMING
            raise fail(
                f"it declares {length:,} bytes, over the limit of {limits.max_length:,}",
                "If the record is real, raise --max-record-size.",
            )
        if fault:
            raise fail("the record is corrupt (the checksum of its length is wrong)")
        if not grew:
            if len(rest):
                raise fail("the record is cut off")
            return


def _frame_size(data: Bytes) -> int:
    """The size of the frame that `data` starts with, or the least size if that is not known."""
    return FRAMING + (frames.declared_length(data[:HEADER].tobytes()) or 0)


def _fill(stream: Any, rest: Bytes, size: int) -> Bytes:
    """`rest`, followed by the stream's next bytes, up to `size` bytes in all."""
    buffer, filled = allocate(max(size, len(rest))), len(rest)
    buffer[:filled] = rest
    while filled < size and (count := stream.readinto(buffer[filled:])):
        filled += count
    # A short file's records may be held for a while, and should not pin a whole buffer.
    return buffer[:filled] if 2 * filled > size else buffer[:filled].copy()


def boundaries(file: BinaryIO, spacing: int) -> Iterator[Cursor]:
    """Boundaries between records, about `spacing` bytes apart, in an uncompressed file.

    The records' lengths are followed from the start, because a search for a header could find one
    inside a payload. Damage ends the walk silently: the worker that reads that part reports it.
    """
    size, at, last, window = file.seek(0, 2), START, 0, min(spacing, 1 << 20)
    while True:
        file.seek(at.offset)
        length = frames.declared_length(file.read(HEADER))
        if length is None or at.offset + FRAMING + length > size:
            return
        if at.offset - last >= spacing:
            last = at.offset
            yield at
        count, used = 1, FRAMING + length
        if used < min(window, 8 << 10):  # Reading on is faster than hopping from header to header.
            file.seek(at.offset)
            data = np.frombuffer(file.read(window), np.uint8)
            offsets, _ = frames.scan(data, max_count=window, max_length=size)
            count, used = max((count, used), (len(offsets) - 1, int(offsets[-1])))
        at = Cursor(at.record + count, at.offset + used)
