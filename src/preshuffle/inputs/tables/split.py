"""Splits text into records, and keeps the line on which each starts.

Arrow's CSV reader takes a stray quote for the start of a long cell and merges rows without a word,
and it cannot say on what line a row lies. So rows are found here, and only sound ones go to Arrow.
"""

import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from preshuffle import kernel
from preshuffle.errors import DataError
from preshuffle.kernel.arrays import Bytes, Ints, binary

STRAY = -1
"""In place of a row's number of cells: a quote opens a cell and does not close it."""

Widths = npt.NDArray[np.int32]
_NO_BYTE = 256
_FAR = 4096  # Each of many stray quotes could send the search to the end, in one long call.


class Splitter(Protocol):
    def __call__(self, data: Bytes, limit: int, *, final: bool) -> tuple[Ints, Widths]:
        """The ends of up to `limit` whole records that `data` starts with, and their widths."""


class Syntax(NamedTuple):
    """Splits rows of cells. Without a delimiter and a quote, they are plain lines."""

    delimiter: str = ""
    quote: str = ""
    padded: bool = False  # Whether spaces around a cell are no part of it.

    def __call__(self, data: Bytes, limit: int, *, final: bool) -> tuple[Ints, Widths]:
        """A blank row has the width 0. A stray quote spoils one line."""
        size = min(limit, len(data))
        ends, widths = np.empty(size, np.int64), np.empty(size, np.int32)
        if kernel.compiled is None:
            count = self._split(data, ends, widths, final)
        else:
            marks = (ord(mark) if mark else _NO_BYTE for mark in (self.delimiter, self.quote))
            count = kernel.compiled.split_rows(data, ends, widths, *marks, self.padded, final)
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
    assert found  # Each of the patterns can match nothing.
    return found


@dataclass(frozen=True)
class Records:
    """Records that follow each other, each with its line end."""

    path: str
    data: Bytes
    bounds: Ints
    widths: Widths
    lines_before: int

    def __len__(self) -> int:
        return len(self.widths)

    @property
    def array(self) -> pa.LargeBinaryArray:
        return binary(self.data, self.bounds)

    @functools.cached_property
    def ended_lines(self) -> int:
        """The length of `line_ends`, at a fraction of its cost."""
        if kernel.compiled is None:
            return len(self.line_ends)
        return int(kernel.compiled.count_lines(self.data))

    @functools.cached_property
    def line_ends(self) -> Ints:
        is_end = self.data == ord("\n")
        returns = np.flatnonzero(self.data == ord("\r"))
        is_end[returns[~is_end[np.minimum(returns + 1, len(is_end) - 1)]]] = True
        return np.flatnonzero(is_end)

    def line(self, index: int) -> int:
        start = int(self.bounds[index])
        while start < self.bounds[index + 1] - 1 and self.data[start] in (9, 10, 13, 32):
            start += 1  # An item of a JSON array starts with the line end before it.
        return self.lines_before + int(np.searchsorted(self.line_ends, start)) + 1

    def place(self, index: int) -> str:
        return f"{self.path}, line {self.line(index)}"

    def content(self, index: int) -> bytes:
        return self.data[self.bounds[index] : self.bounds[index + 1]].tobytes().rstrip(b"\r\n")


class Sizes(NamedTuple):
    block_bytes: int
    block_rows: int
    longest: int  # The most bytes in one record.


def read_records(
    read: Callable[[int], bytes], split: Splitter, path: str, sizes: Sizes, lines_before: int = 0
) -> Iterator[Records]:
    """Yields all the text, as blocks of whole records."""
    data, ended, wanted = np.zeros(0, np.uint8), False, min(sizes.block_bytes, sizes.longest)
    while True:
        pieces, size = [data], len(data)
        while size < wanted and not ended:
            pieces.append(np.frombuffer(read(wanted - size), np.uint8))
            size, ended = size + len(pieces[-1]), not len(pieces[-1])
        data = np.concatenate(pieces)
        del pieces
        while len(data):
            # No record may be longer than this window, so none depends on the size of a block.
            window = data[: sizes.longest]
            ends, widths = split(window, sizes.block_rows, final=ended and len(window) == len(data))
            if not len(ends) and len(window) == sizes.longest:
                ends, widths = _give_up(window, split, path, lines_before)
            if not len(ends):
                break
            records = Records(path, data[: ends[-1]], np.append(0, ends), widths, lines_before)
            yield records
            data, lines_before = data[ends[-1] :], lines_before + records.ended_lines
        if ended:
            return
        wanted = min(max(sizes.block_bytes, 2 * len(data)), sizes.longest)


def _give_up(window: Bytes, split: Splitter, path: str, lines_before: int) -> tuple[Ints, Widths]:
    """A row that outgrows the limit over several lines is taken for a stray quote."""
    if isinstance(split, Syntax) and len(ends := Syntax()(window, 1, final=False)[0]):
        return ends, np.array([STRAY], np.int32)
    raise too_long(f"{path}, line {lines_before + 1}", len(window))


def too_long(place: str, limit: int) -> DataError:
    return DataError(
        f"{place}: the record is longer than {limit:,} bytes.\n"
        "If it is real, raise --max-record-size."
    )


def skip_lines(read: Callable[[int], bytes], count: int) -> tuple[Callable[[int], bytes], int]:
    """A reader of what follows the first lines, and their size. They need not be sound rows."""
    pending, skipped, ended = b"", 0, False
    while count and not ended:
        more = read(max(len(pending), 1 << 12))
        pending, ended = pending + more, not more
        ends, _ = Syntax()(np.frombuffer(pending, np.uint8), count, final=ended)
        used = int(ends[-1]) if len(ends) else 0
        pending, skipped, count = pending[used:], skipped + used, count - len(ends)

    def read_rest(size: int) -> bytes:
        nonlocal pending
        data, pending = pending[:size], pending[size:]
        return data or read(size)

    return read_rest, skipped
