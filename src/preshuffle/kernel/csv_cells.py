"""Reads the cells of CSV where they lie in its text: csv_cells.c, and Arrow's reader as its twin.

Only `texts` is needed. The others are short cuts, which leave to it every column that is unusual.
"""

import codecs
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from preshuffle import kernel
from preshuffle.kernel.arrays import Bools, allocate, bounds_of, unpack
from preshuffle.kernel.text import Kind, RowSyntax

_FILLED = [kind for kind in Kind if kind != Kind.MISSING]


class RowLayout(NamedTuple):
    """Describes rows of text that are well formed, and have no spaces to ignore."""

    syntax: RowSyntax
    width: int
    columns: Mapping[str, int]  # The wanted ones, each with its index.


class KindCount(NamedTuple):
    """The cells of one kind in one column."""

    kind: Kind
    cells: int
    first_row: int


class Cells:
    """The cells of some rows, by the names of their columns."""

    def __init__(self, rows: pa.Array, layout: RowLayout) -> None:
        (self._data, bounds), self._length = unpack(rows), len(rows)
        self._syntax, self._width, self._columns = layout
        if kernel.compiled:
            # Where each cell starts, and where one more would.
            self._starts = _matrix(len(rows), self._width + 1, np.uint32)
            kernel.compiled.find_cells(self._data, bounds, *self._syntax.marks, self._starts)

    def texts(self, names: Sequence[str]) -> dict[str, pa.Array]:
        """An empty cell is a null."""
        if not names:
            return {}
        if kernel.compiled is None:
            return self._read_by_arrow(names)
        sizes = np.diff(self._starts.sum(axis=0, dtype=np.uint32))  # What wraps round cancels out.
        rooms = bounds_of(sizes[[self._columns[name] for name in names]])
        offsets, data = _matrix(len(names), self._length + 1, np.int32), allocate(rooms[-1])
        kernel.compiled.copy_cells(*self._table(names), rooms, offsets, data)
        parts = (
            data[start : start + size] for start, size in zip(rooms, offsets[:, -1], strict=False)
        )
        arrays = _arrays(pa.string(), offsets[:, 1:] != offsets[:, :-1], offsets, parts)
        return dict(zip(names, arrays, strict=True))

    def numbers(self, names: Sequence[str], kind: pa.DataType) -> dict[str, pa.Array]:
        """As int64 or float64, the columns whose cells are all empty, or short and like -12.50."""
        if kernel.compiled is None or not names:
            return {}
        values, valid = (_matrix(len(names), self._length, x) for x in (np.int64, np.bool_))
        parsed = np.empty(len(names), np.bool_)
        kernel.compiled.parse_cells(*self._table(names), kind != pa.int64(), values, valid, parsed)
        if not parsed.all():
            values, valid = values[parsed], valid[parsed]
        return dict(
            zip(itertools.compress(names, parsed), _arrays(kind, valid, values), strict=True)
        )

    def tallies(
        self, names: Sequence[str], in_words: Bools, longest_word: int
    ) -> dict[str, list[KindCount]]:
        """Counts the kinds of `classify_cells`, with CODE for all that are led by zeros.

        It leaves out a column with a short text whose first and last bytes are both `in_words`.
        """
        if kernel.compiled is None:
            return {}
        counts, firsts = np.zeros((2, len(names), len(Kind)), np.int64)
        kernel.compiled.tally_cells(*self._table(names), in_words, longest_word, counts, firsts)
        return {
            name: [KindCount(x, count[x], first[x]) for x in _FILLED if count[x]]
            for name, count, first in zip(names, counts.tolist(), firsts.tolist(), strict=True)
            if not count[Kind.NA]
        }

    def text_at(self, name: str, row: int) -> bytes:
        """A cell that has been tallied."""
        start, following = self._starts[row, self._columns[name] :][:2]
        text, quote = self._data[start : following - 1].tobytes(), self._syntax.quote.encode()
        return text[1:-1].replace(2 * quote, quote) if text[:1] == quote else text

    def _table(self, names: Sequence[str]) -> tuple[Any, ...]:
        columns = np.array([self._columns[name] for name in names], np.int64)
        return self._data, self._starts, self._width, self._syntax.marks[1], columns

    def _read_by_arrow(self, names: Sequence[str]) -> dict[str, pa.Array]:
        from pyarrow import csv

        data, numbers = self._data, [str(self._columns[name]) for name in names]
        every = list(map(str, range(self._width)))
        if data[0] == codecs.BOM_UTF8[0]:  # Or Arrow would drop a U+FEFF that starts the block.
            data = np.append(np.uint8(ord("\n")), data)
        table = csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)),
            csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=every),
            csv.ParseOptions(
                delimiter=self._syntax.delimiter,
                quote_char=self._syntax.quote or False,
                newlines_in_values=True,
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(numbers, pa.string()),
                include_columns=numbers,
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
        assert len(table) == self._length, "Arrow and the splitter disagree about the rows."
        return {name: x.chunk(0) for name, x in zip(names, table.combine_chunks(), strict=True)}


def _matrix(height: int, width: int, kind: type) -> npt.NDArray[Any]:
    return allocate(height * width * np.dtype(kind).itemsize).view(kind).reshape(height, width)


def _arrays(kind: pa.DataType, valid: Bools, *buffers: Iterable[Any]) -> Iterator[pa.Array]:
    """An array for each row of `valid`, with the next of each of the `buffers`."""
    bitmaps, are_full = np.packbits(valid, axis=1, bitorder="little"), valid.all(axis=1)
    for bitmap, is_full, *own in zip(bitmaps, np.ravel(are_full), *buffers, strict=True):
        nulls = None if is_full else pa.py_buffer(bitmap)
        yield pa.Array.from_buffers(kind, valid.shape[1], [nulls, *map(pa.py_buffer, own)])
