"""Finds the rows of CSV text and tells what its cells hold: text.c and its Python twin."""

import enum
import re
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle import kernel
from preshuffle.kernel.arrays import Bools, Bytes, Ints, unpack

STRAY = -1
"""In place of a row's number of cells: a quote opens a cell and does not close it."""

Widths = npt.NDArray[np.int32]
_NO_BYTE = 256
# A call ends after a stray quote that was followed this far, or many of them would take very long.
_FAR = 4096


class RowSyntax(NamedTuple):
    """Finds the rows in CSV text. Without a delimiter and a quote, it finds plain lines."""

    delimiter: str = ""
    quote: str = ""
    padded: bool = False  # Whether spaces around a cell are to be ignored.

    @property
    def marks(self) -> list[int]:
        """The delimiter and the quote, as the C code takes them."""
        return [ord(mark) if mark else _NO_BYTE for mark in (self.delimiter, self.quote)]

    def __call__(self, data: Bytes, limit: int, *, final: bool) -> tuple[Ints, Widths]:
        """The end and the number of cells of each of the first `limit` whole rows in `data`.

        A blank row has 0 cells. A row with a stray quote has STRAY cells, and ends with its line.
        """
        size = min(limit, len(data))
        ends, widths = np.empty(size, np.int64), np.empty(size, np.int32)
        if kernel.compiled is None:
            count = self._split(data, ends, widths, final)
        else:
            count = kernel.compiled.split_rows(data, ends, widths, *self.marks, self.padded, final)
        return ends[:count], widths[:count]

    def _split(self, buffer: Bytes, ends: Ints, widths: Widths, final: bool) -> int:
        data, row = buffer.tobytes(), 0
        mark, quote = (re.escape(each).encode() for each in (self.delimiter, self.quote))
        pad = b" *+" if self.padded and self.delimiter != " " else b""
        quoted = b"%s(?:[^%s]++|%s%s)*+(%s)?%s|" % (*[quote] * 5, pad) if quote else b"(?!)()|"
        cell = re.compile(b"%s(?:%s()[^%s\r\n]*+)" % (pad, quoted, mark))
        rest_of_line, blank = re.compile(b"[^\r\n]*+"), re.compile(b"[ \t%s]*+" % mark)
        delimiter = self.delimiter.encode()
        for count in range(len(ends)):
            if row == len(data):
                return count
            at, width = row - 1, 0
            while width == 0 or (delimiter and data[at : at + 1] == delimiter):
                found = _match(cell, data, at + 1)
                at, width = found.end(), width + 1
            if at == len(data) and not final:
                return count
            reach = at - row
            if found.lastindex is None or data[at : at + 1] not in (b"", b"\r", b"\n"):
                at, width = _match(rest_of_line, data, row).end(), STRAY
            if _match(blank, data, row).end() >= at:
                width = 0
            if not final and data[at : at + 2] in (b"", b"\r"):
                return count
            row = min(at + 1 + (data[at : at + 2] == b"\r\n"), len(data))
            ends[count], widths[count] = row, width
            if width == STRAY and reach > _FAR:
                return count + 1
        return len(ends)


def _match(pattern: re.Pattern[bytes], data: bytes, at: int) -> re.Match[bytes]:
    found = pattern.match(data, at)
    assert found  # Each of the patterns matches the empty string.
    return found


def line_ends(data: Bytes) -> Ints:
    """The offset of each LF, and of each CR that no LF follows."""
    is_end = data == ord("\n")
    returns = np.flatnonzero(data == ord("\r"))
    is_end[returns[~is_end[np.minimum(returns + 1, len(is_end) - 1)]]] = True
    return np.flatnonzero(is_end)


def count_lines(data: Bytes) -> int:
    if kernel.compiled is None:
        return len(line_ends(data))
    return int(kernel.compiled.count_lines(data))


class Kind(enum.IntEnum):
    """What a cell of text holds. `classify_cells` gives those from BLANK to COMMA_GROUPS."""

    MISSING = 0
    BLANK = 1  # Spaces alone.
    TEXT = 2
    INTEGER = 3
    HUGE = 4  # An integer beyond int64.
    FLOAT = 5  # 1e5 or inf.
    POINT = 6  # 1.5 or 1,234.5
    COMMA = 7  # 1,5 or 1.234,5
    POINT_THREE = 8  # 1.234, which is a thousand where decimals follow a comma.
    COMMA_THREE = 9  # 1,234
    POINT_GROUPS = 10  # 1.234.567
    COMMA_GROUPS = 11  # 1,234,567
    NA = 12
    TRUE = 13
    FALSE = 14
    CODE = 15  # A number with leading zeros.


ZERO_LED = 32
"""Added to the kind of a number that has leading zeros."""

# A cell's kind is that of the first pattern that matches what follows its sign.
_HEAD, _EXPONENT = "[1-9][0-9]{0,2}", "([eE][+-]?[0-9]+)?"
_PATTERNS = {
    Kind.INTEGER: "[0-9]+",
    Kind.FLOAT: f"[0-9]+{_EXPONENT}",
    Kind.POINT_THREE: rf"{_HEAD}\.[0-9]{{3}}",
    Kind.COMMA_THREE: rf"{_HEAD},[0-9]{{3}}",
    Kind.POINT_GROUPS: rf"{_HEAD}(\.[0-9]{{3}}){{2,5}}",
    Kind.COMMA_GROUPS: rf"{_HEAD}(,[0-9]{{3}}){{2,5}}",
    Kind.POINT: rf"([0-9]+\.[0-9]*|\.[0-9]+){_EXPONENT}|{_HEAD}(,[0-9]{{3}}){{1,5}}\.[0-9]+",
    Kind.COMMA: rf"[0-9]*,[0-9]+{_EXPONENT}|{_HEAD}(\.[0-9]{{3}}){{1,5}},[0-9]+",
}


def classify_cells(cells: pa.Array) -> Bytes:
    """The `Kind` of each cell of text, perhaps plus ZERO_LED. A null's kind means nothing."""
    if kernel.compiled is None:
        return _classify(cells.fill_null(""))
    kinds = np.empty(len(cells), np.uint8)
    kernel.compiled.classify_cells(*unpack(cells), kinds)
    return kinds


def _classify(cells: pa.Array) -> Bytes:
    cells = trim(cells).cast(pa.large_binary())

    def match(pattern: str) -> Bools:
        return np.asarray(pc.match_substring_regex(cells, rf"\A(?:{pattern})"))

    fitting = [match(rf"[+-]?({pattern})\z") for pattern in _PATTERNS.values()]
    kinds = np.select([match(r"\z"), *fitting], [Kind.BLANK, *_PATTERNS], Kind.TEXT)
    for row in np.flatnonzero((kinds == Kind.INTEGER) & match("[+-]?0*[1-9][0-9]{18}")):
        cell = cells[row].as_py()
        digits = cell.lstrip(b"+-0")[:20]
        if int(digits) >= (1 << 63) + cell.startswith(b"-"):
            kinds[row] = Kind.HUGE
    kinds[(kinds > Kind.TEXT) & match("[+-]?0[0-9]")] |= ZERO_LED
    return kinds.astype(np.uint8)


def trim(cells: pa.Array) -> pa.LargeStringArray:
    return pc.ascii_trim(cells.cast(pa.large_binary()).view(pa.large_string()), " \t")
