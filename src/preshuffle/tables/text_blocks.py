"""Reads text as blocks of whole records, and knows the line on which each record starts.

Arrow's CSV reader takes a stray quote for the start of a long cell and silently merges rows, and it
cannot say on which line a row lies. So rows are found here, and only well-formed ones are parsed.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from preshuffle.errors import DataError
from preshuffle.formats.limits import Limits
from preshuffle.kernel.arrays import Bytes, Ints, allocate, binary
from preshuffle.kernel.text import STRAY, RowSyntax, Widths, count_lines, line_ends
from preshuffle.records.places import Places

_STEP = 1 << 20
_IS_LINE_END = np.isin(np.arange(256), list(b"\r\n"))


@dataclass(frozen=True)
class TextBlock:
    """Records that follow each other, each with its line end."""

    path: str
    data: Bytes
    bounds: Ints
    widths: Widths  # The number of cells in each: 0 if it is blank, or STRAY.
    lines_before: int
    offset: int = 0  # How many bytes of the stream lie before it.

    def __len__(self) -> int:
        return len(self.widths)

    @property
    def array(self) -> pa.LargeBinaryArray:
        return binary(self.data, self.bounds)

    @functools.cached_property
    def line_count(self) -> int:
        return count_lines(self.data)

    @functools.cached_property
    def line_ends(self) -> Ints:
        return line_ends(self.data)

    @functools.cached_property
    def lines(self) -> Ints:
        """The line on which each record starts, counting from 1."""
        if self.line_count == len(self) and _IS_LINE_END[self.data[self.bounds[1:] - 1]].all():
            return self.lines_before + 1 + np.arange(len(self))
        return self.lines_before + np.searchsorted(self.line_ends, self.bounds[:-1]) + 1

    @property
    def places(self) -> Places:
        return Places([self.path], "line", self.lines)

    def content(self, index: int) -> bytes:
        return self.data[self.bounds[index] : self.bounds[index + 1]].tobytes().rstrip(b"\r\n")


def read_blocks(
    read: Callable[[int], bytes],
    split: RowSyntax,
    path: str,
    limits: Limits,
    lines: int = 0,
    skip: int = 0,
) -> Iterator[TextBlock]:
    """Yields the records that follow the file's first `skip` lines, which may hold anything.

    `lines` is the number of lines in the file before the text that `read` gives.
    """
    data, ended, offset = np.zeros(0, np.uint8), False, 0
    while not ended:
        wanted = min(max(limits.block_bytes, 2 * len(data)), limits.max_length)
        data, ended = _fill(data, read, wanted)
        while len(data):
            # The limit on a record's length is applied here, whatever the size of a block.
            window = data[: limits.max_length]
            how, most = (RowSyntax(), skip - lines) if lines < skip else (split, limits.block_rows)
            ends, widths = how(window, most, final=ended and len(window) == len(data))
            if not len(ends) and len(window) == limits.max_length:
                ends, widths = _overlong(window, path, lines)
            if not len(ends):
                break
            block = TextBlock(path, data[: ends[-1]], np.append(0, ends), widths, lines, offset)
            if lines >= skip:
                yield block
            data, offset = data[len(block.data) :], offset + len(block.data)
            lines += block.line_count


def _fill(rest: Bytes, read: Callable[[int], bytes], wanted: int) -> tuple[Bytes, bool]:
    """`rest` and the next text, of about `wanted` bytes in all, and whether the text has ended.

    Small reads and Arrow's pool reuse their memory, where large reads would ask for new pages.
    """
    # A read of transcoded text can give twice what was asked for.
    buffer, size = allocate(max(wanted, len(rest)) + min(wanted, _STEP) + 8), len(rest)
    buffer[:size] = rest
    while size < wanted and (piece := read(min(wanted - size, _STEP))):
        buffer[size : size + len(piece)] = np.frombuffer(piece, np.uint8)
        size += len(piece)
    # A short file's lines may be held for a while, and should not pin a whole buffer.
    return buffer[:size] if 2 * size > wanted else buffer[:size].copy(), size < wanted


def _overlong(window: Bytes, path: str, lines: int) -> tuple[Ints, Widths]:
    """A row that passes the limit over several lines has a stray quote. Any other is an error."""
    if len(ends := RowSyntax()(window, 1, final=False)[0]):
        return ends, np.array([STRAY], np.int32)
    raise too_long(f"{path}, line {lines + 1}", len(window))


def too_long(place: str, limit: int) -> DataError:
    return DataError(
        f"{place}: the record is longer than {limit:,} bytes.\n"
        "If it is real, raise --max-record-size."
    )
