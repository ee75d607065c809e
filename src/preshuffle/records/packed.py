"""The columns of a packed row, and how rows are cut into pieces, joined and padded."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from preshuffle.errors import listing
from preshuffle.formats.defects import Defect
from preshuffle.kernel.arrays import Ints, bounds_of, copies, slices_within
from preshuffle.kernel.decode import Array
from preshuffle.options.memory import Budget
from preshuffle.order.batching.base import units_in
from preshuffle.records.rows import digests
from preshuffle.records.rows.flat import unnested
from preshuffle.records.rows.types import is_list, items_of

SEQ_LENGTHS = "seq_lengths"


def packed_type(rows: pa.StructType, names: Sequence[str]) -> pa.StructType:
    """The named lists stay lists. Any other column becomes a list with a value for each piece."""
    if SEQ_LENGTHS in rows.names:
        raise Defect(
            f"the examples have a column {SEQ_LENGTHS!r} already",
            "Build from the examples before they were packed, or leave it out with --columns.",
        )
    rows = unnested(pa.nulls(0, rows), names).type
    if others := [x.name for x in rows if is_list(x.type) and x.name not in names]:
        raise Defect(
            f"--pack does not name the list {listing(others)}",
            f"Name a list in --pack if it is as long as {names[0]!r}, or else leave it out with "
            "--columns or in --map.",
        )
    columns = {x.name: pa.list_(x.type.field(0).type if is_list(x.type) else x.type) for x in rows}
    return pa.struct(columns | {SEQ_LENGTHS: pa.list_(pa.int32())})


def padded(values: Array, counts: Ints, width: int, value: float | bytes) -> Array:
    """Rows of one width, from their values end to end and the count in each."""
    rows = np.empty((len(counts), width), values.dtype)
    rows.fill(value)
    rows[np.arange(width) < counts[:, None]] = values
    return rows


class Cut(NamedTuple):
    """Consecutive pieces."""

    payloads: pa.StructArray
    owners: Ints  # The example of each.
    numbers: Ints  # Which of that example's pieces it is.
    lengths: Ints


class Pieces:
    """Rows whose named columns are lists of one length. A single value counts as a list of one."""

    def __init__(self, rows: pa.StructArray, names: Sequence[str]) -> None:
        rows = unnested(rows, names)
        self._length, self._first = len(rows), names[0]
        self._columns = dict(zip(rows.type.names, rows.flatten(), strict=True))
        self._lists = {
            name: items_of(column) if is_list(column.type) else (column, np.arange(len(rows) + 1))
            for name, column in self._columns.items()
            if name in names
        }

    def in_parts(self, tokens: Ints, length: int, budget: Budget) -> Iterator[Cut]:
        """Cuts the first `tokens` values of each row into pieces of at most `length`."""
        for owners, numbers in copies(units_in(tokens, length, "keep"), budget.block_rows):
            starts = numbers * length
            lengths = np.minimum(tokens[owners] - starts, length)
            for part in slices_within(self._weights(owners, lengths), 2 * budget.block_bytes):
                payloads = self.cut(owners[part], starts[part], lengths[part])
                yield Cut(payloads, owners[part], numbers[part], lengths[part])

    def _weights(self, rows: Ints, lengths: Ints) -> Ints:
        """About the bytes of pieces of these rows and lengths."""
        others = {x: y for x, y in self._columns.items() if x not in self._lists}
        rest = digests.sizes(pa.record_batch(others).to_struct_array())[rows] if others else 0
        return 8 * len(self._lists) * lengths + rest

    def cut(self, rows: Ints, starts: Ints, lengths: Ints) -> pa.StructArray:
        """A row for each piece, with a stretch of each list and all of the other values."""
        columns, ends = [], pa.array(bounds_of(lengths), pa.int32())
        for name, column in self._columns.items():
            if name in self._lists:
                items, bounds = self._lists[name]
                stretches = pa.LargeListViewArray.from_arrays(bounds[rows] + starts, lengths, items)
                columns.append(pa.ListArray.from_arrays(ends, stretches.flatten()))
            else:
                columns.append(column.take(rows))
        return pa.StructArray.from_arrays(columns, list(self._columns))

    def joined(self, bounds: Ints, kind: pa.StructType) -> pa.StructArray:
        """A packed row for the pieces between each two bounds. No value is copied."""
        lengths = pa.array(np.diff(self._lists[self._first][1]), pa.int32())
        columns = []
        for field, column in zip(kind, [*self._columns.values(), lengths], strict=True):
            items, starts = self._lists.get(field.name, (column, np.arange(self._length + 1)))
            columns.append(pa.ListArray.from_arrays(starts[bounds], items, type=field.type))
        return pa.StructArray.from_arrays(columns, fields=list(kind))
