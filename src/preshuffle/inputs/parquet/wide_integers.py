"""Lets Arrow open a file with Polars' integers of 128 bits, so that its other columns can be read.

Arrow fails on the whole schema that Polars stores in the footer. Without that schema, categories
and durations would lose their types. So a copy of the footer declares those integers as 64 bits.
"""

import base64
import re
import struct
from typing import IO

import pyarrow as pa

_STORED_SCHEMA = re.compile(rb"ARROW:schema\x18[\x80-\xff]*[\0-\x7f]([A-Za-z0-9+/]+=*)")
# From Arrow's Message.fbs and Schema.fbs: the numbers of some members, and that of the type Int.
_HEADER, _FIELDS, _TYPE_TAG, _TYPE, _CHILDREN, _BIT_WIDTH, _INT = 2, 1, 2, 3, 5, 0, 2


def narrowed_footer(file: IO[bytes]) -> pa.BufferReader:
    file.seek(-8, 2)
    file.seek(-8 - int.from_bytes(file.read(4), "little"), 2)
    return pa.BufferReader(b"PAR1" + _STORED_SCHEMA.sub(_narrowed, file.read()))


def _narrowed(found: re.Match[bytes]) -> bytes:
    data = bytearray(base64.b64decode(found[1]))

    def number(at: int, code: str = "<i") -> int:
        return int(struct.unpack_from(code, data, at)[0])

    def follow(at: int) -> int:
        return at + number(at)

    def member(table: int, index: int) -> int:
        """Where a member of a FlatBuffers table lies, or 0 if it is absent."""
        offsets, slot = table - number(table), 4 + 2 * index
        offset = number(offsets + slot, "<H") if slot < number(offsets, "<H") else 0
        return offset and table + offset

    def narrow(table: int, index: int) -> None:
        vector = (at := member(table, index)) and follow(at)
        for field in (follow(vector + 4 + 4 * n) for n in range(vector and number(vector))):
            if data[member(field, _TYPE_TAG)] == _INT:
                width = member(follow(member(field, _TYPE)), _BIT_WIDTH)
                data[width] = min(data[width], 64)
            narrow(field, _CHILDREN)

    narrow(follow(member(follow(8), _HEADER)), _FIELDS)  # The message follows a mark and a length.
    return found[0].replace(found[1], base64.b64encode(data))
