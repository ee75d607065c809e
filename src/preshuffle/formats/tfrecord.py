"""Reads a TFRecord file as blocks of checked records."""

import re
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from preshuffle.errors import DataError
from preshuffle.formats.compression import Decompressed, compression_of
from preshuffle.formats.defects import BadRecord, Defect, too_large
from preshuffle.formats.limits import Limits
from preshuffle.formats.stand_ins import stand_in
from preshuffle.kernel import frames
from preshuffle.kernel.arrays import Bytes, allocate, binary
from preshuffle.kernel.frames import FRAMING, HEADER, FrameFault

_BAD_LENGTH = Defect("the record is corrupt (the checksum of its length is wrong)")
_BAD_PAYLOAD = Defect("the record is corrupt (the checksum of its data is wrong)")
_TEXT_NAME = re.compile(r"\.(txt|text)(\.\w+)?$", re.IGNORECASE)
_NOT_TEXT = re.compile(rb"[\0-\x08\x0e-\x1f]")


class Cursor(NamedTuple):
    """A boundary between records: how many records and how many bytes lie before it."""

    record: int = 0
    offset: int = 0


START = Cursor()


def compression_in(file: BinaryIO) -> str | None:
    """A TFRecord file's compression: "gzip", "zlib" or None."""
    head = file.read(HEADER)
    file.seek(0)
    if frames.declared_length(head) is not None:
        return None  # The length of a plain file's first record may look like gzip's magic.
    if compression_of(head) == "gzip":
        return "gzip"
    is_zlib = len(head) > 1 and head[0] & 0x8F == 0x08 and int.from_bytes(head[:2]) % 31 == 0
    return "zlib" if is_zlib and not head[1] & 0x20 else None


def read_records(
    file: BinaryIO, name: str, limits: Limits, start: Cursor = START, stop: int | None = None
) -> Iterator[tuple[Cursor, pa.LargeBinaryArray]]:
    """Yields blocks of framed records from `start` to the offset `stop`, each with its start."""
    for at, found in salvage_records(file, name, limits, start, stop):
        if isinstance(found, BadRecord):
            raise DataError(str(found))
        yield at, found


def salvage_records(
    file: BinaryIO, name: str, limits: Limits, start: Cursor = START, stop: int | None = None
) -> Iterator[tuple[Cursor, pa.LargeBinaryArray | BadRecord]]:
    """Like `read_records`, but yields a record whose payload is corrupt, and goes on after it."""
    compression = compression_in(file)
    size = None if compression else file.seek(0, 2) if stop is None else stop
    file.seek(start.offset)
    stream = Decompressed(file, compression) if compression else file
    at, rest = start, np.empty(0, np.uint8)

    def place() -> str:
        unit = " of the uncompressed data" if compression else ""
        return f"{name}, record {at.record + 1:,} at offset {at.offset}{unit}"

    while True:
        # A compressed file's first buffer is small, because most such files are small.
        usual = 1 << 20 if compression and at == start else limits.block_bytes
        wanted = max(_frame_size(rest), min(limits.block_bytes, usual))
        if size is not None:
            wanted = min(wanted, size - at.offset)
        data, damage = _fill(stream, rest, wanted)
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
                yield at, _BAD_PAYLOAD.record(place(), data[HEADER : used - 4].tobytes())
            else:
                break
            at, data = Cursor(at.record + count, at.offset + used), data[used:]
        rest = data
        is_stub = not (grew or damage) and 0 < len(rest) < HEADER
        is_no_zlib = compression == "zlib" and _TEXT_NAME.search(name)  # Text can look like it.
        if at == START and (fault == FrameFault.BAD_HEADER or is_stub or is_no_zlib):
            raise _not_tfrecord(name, rest[:256].tobytes())
        if fault == FrameFault.TOO_LARGE:
            raise too_large(_frame_size(rest) - FRAMING, limits.max_length).error(place())
        if fault:
            raise _BAD_LENGTH.error(place())
        if damage:
            raise Defect(f"reading stops here, because {damage}").error(place())
        if not grew:
            if len(rest):
                raise Defect("the record is cut off").error(place())
            return


def _not_tfrecord(name: str, head: bytes) -> DataError:
    if found := stand_in(head):
        return found.error(name)
    otherwise = "it out of the input, or select the data with a glob such as 'DIR/*.tfrecord'."
    if head.startswith(b"\x93NUMPY") or name.lower().endswith(".npz"):
        return DataError(
            f"{name} is a NumPy array, which preshuffle does not read.\nSave it as Parquet, with "
            f"pq.write_table(pa.table({{'x': list(array)}}), PATH). Or move {otherwise}"
        )
    if _TEXT_NAME.search(name) or (len(head) > FRAMING and not _NOT_TEXT.search(head)):
        return DataError(
            f"{name} is a text file, and not TFRecord.\nAdd --input-format text to take each line "
            "as an example, or --input-format files for each file, and --encoding if it is not "
            f"UTF-8. Or move {otherwise}"
        )
    return DataError(
        f"{name} is not a TFRecord file, or record 1 at offset 0 has a corrupt header.\n"
        f"If it is text that is not UTF-8, add --encoding. Or move {otherwise}"
    )


def _frame_size(data: Bytes) -> int:
    """The size of the frame that `data` starts with, or the least size if that is not known."""
    return FRAMING + (frames.declared_length(data[:HEADER].tobytes()) or 0)


def _fill(stream: Any, rest: Bytes, size: int) -> tuple[Bytes, str | None]:
    """`rest` and the stream's next bytes, up to `size` in all, and any damage that ended them."""
    buffer, filled = allocate(max(size, len(rest))), len(rest)
    buffer[:filled] = rest
    try:
        while filled < size and (count := stream.readinto(buffer[filled:])):
            filled += count
    except Defect as damage:
        return buffer[:filled], damage.reason
    # A short file's records may be held for a while, and should not pin a whole buffer.
    return buffer[:filled] if 2 * filled > size else buffer[:filled].copy(), None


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
