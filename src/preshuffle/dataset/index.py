"""Writes and reads a shard's index, which is a Parquet table with a row for each batch."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.parquet as pq

from preshuffle.dataset.long_table import write_row_groups
from preshuffle.dataset.manifest import FileInfo, Shard
from preshuffle.dataset.open import StoredDataset
from preshuffle.kernel.arrays import Ints, bounds_of, ints

SCHEMA = pa.schema(
    {
        "offset": pa.int64(),  # Of its first record: an uncompressed byte, or a record's number.
        "examples": pa.int32(),
        "classes": pa.list_(pa.int32()),  # Of each example, or just one if all have the same.
    }
)
_EXAMPLES_IN_A_GROUP = 1 << 18


# Where a batch is stored. The reader keeps one of these for every step that it may reshuffle.
LOCATION = np.dtype(
    [
        ("shard", np.int32),
        ("examples", np.int32),
        ("first", np.int64),  # The number of its first record in the shard.
        ("offset", np.int64),  # This and the length are in bytes before compression.
        ("length", np.int64),
        ("classes", np.int64),  # A pure batch's class; else a hash of its sequence of classes.
    ]
)
BatchLocations: TypeAlias = npt.NDArray[Any]


class IndexRows(NamedTuple):
    """Consecutive batches of a shard, as its index lists them."""

    offsets: Ints
    sizes: Ints
    listed: Ints  # The lists in the column `classes`, end to end.
    lengths: Ints  # The length of each of those lists.

    def classes(self) -> Ints:
        """The class of each example."""
        return self.listed.repeat(np.where(self.lengths == 1, self.sizes, 1).repeat(self.lengths))

    def part(self, start: int, stop: int) -> "IndexRows":
        some, before = slice(start, stop), self.lengths[:start].sum()
        listed = self.listed[before : before + self.lengths[some].sum()]
        return IndexRows(self.offsets[some], self.sizes[some], listed, self.lengths[some])


def describe(sizes: Ints, lengths: Ints, classes: Ints) -> pa.Table:
    """The index's rows for batches of these sizes, given each record's length and class."""
    firsts = bounds_of(sizes)[:-1]
    is_listed, ends = np.zeros(len(classes), bool), np.arange(len(sizes) + 1)
    is_listed[firsts] = True
    differs = np.append(False, classes[1:] != classes[:-1]) & ~is_listed  # From its neighbour.
    if differs.any():
        is_mixed = np.logical_or.reduceat(differs, firsts)
        is_listed |= is_mixed.repeat(sizes)
        ends = bounds_of(np.where(is_mixed, sizes, 1))
    lists = pa.ListArray.from_arrays(ends.astype(np.int32), classes[is_listed].astype(np.int32))
    return pa.table([bounds_of(lengths).take(firsts), sizes.astype(np.int32), lists], schema=SCHEMA)


def write_index(
    folder: str, name: str, parts: Iterable[tuple[int, pa.Table]], batch_size: int
) -> FileInfo:
    """Writes an index from the rows of a shard's parts, each with its offset in the shard."""
    return write_row_groups(
        folder,
        name,
        (rows.set_column(0, "offset", [ints(rows["offset"]) + offset]) for offset, rows in parts),
        max(_EXAMPLES_IN_A_GROUP // batch_size, 1),
        use_dictionary=["examples", "classes.list.element"],
        column_encoding={"offset": "DELTA_BINARY_PACKED"},
    )


def read_index(data: bytes, *, with_classes: bool = True) -> Iterator[IndexRows]:
    """Decodes an index, a row group at a time. Without classes, it decodes much less."""
    table = pq.ParquetFile(pa.BufferReader(data))
    for group in range(table.num_row_groups):
        rows = table.read_row_group(group, SCHEMA.names[: 2 + with_classes], use_threads=False)
        offsets, sizes, *lists = (column.combine_chunks() for column in rows.columns)
        listed = lengths = np.arange(0)
        if with_classes:
            listed, lengths = _ints(lists[0].values), np.diff(_ints(lists[0].offsets))
        yield IndexRows(_ints(offsets), _ints(sizes), listed, lengths)


def first_steps(stored: StoredDataset, shards: Iterable[Shard], steps: int) -> Iterator[IndexRows]:
    """The first batches of consecutive shards. It reads no index that it does not need."""
    groups = (rows for shard in shards for rows in read_index(stored.read(shard.index)))
    while steps > 0 and (rows := next(groups, None)):
        yield rows.part(0, steps)
        steps -= len(rows.sizes)


def _ints(column: pa.Array) -> Ints:
    # Arrow's own conversion imports pandas, which takes longer than all the rest of `load`.
    return np.from_dlpack(column).astype(np.int64)
