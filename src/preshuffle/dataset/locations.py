"""Where each batch lies, according to the shards' indexes."""

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.parquet as pq

from preshuffle.kernel.arrays import Hashes, Ints, starts_of
from preshuffle.kernel.hashing import keyed

LOCATION = np.dtype(
    [
        ("shard", np.int32),
        ("examples", np.int32),
        ("first", np.int64),  # The number of its first record in the shard.
        # In bytes before compression, once the output format has measured them.
        ("offset", np.int64),
        ("length", np.int64),
        ("classes", np.int64),  # A pure batch's class; else a hash of its sequence of classes.
    ]
)
Locations: TypeAlias = npt.NDArray[Any]


def locate(index: bytes, number: int, classes: str | None) -> Locations:
    """The batches of a shard. `classes` says what is needed of those: "name", "hash" or nothing."""
    table, parts = pq.ParquetFile(pa.BufferReader(index)), []
    columns = ["offset", "examples", *(["classes"] if classes else [])]
    for group in range(table.num_row_groups):
        rows = table.read_row_group(group, columns, use_threads=False)
        part = np.zeros(len(rows), LOCATION)
        part["offset"], part["examples"] = _ints(rows["offset"]), _ints(rows["examples"])
        if classes:
            lists = rows["classes"].combine_chunks()
            flat = _ints(lists.values)
            part["classes"] = flat if classes == "name" else _hashes(flat, _ints(lists.offsets))
        parts.append(part)
    found: Locations = np.concatenate(parts)
    found["shard"], found["first"] = number, starts_of(found["examples"].astype(np.int64))
    return found


def example_classes(index: bytes) -> npt.NDArray[Any]:
    """The class of each example in a shard, in the narrowest type that holds them."""
    table, parts = pq.ParquetFile(pa.BufferReader(index)), []
    for group in range(table.num_row_groups):
        rows = table.read_row_group(group, ["examples", "classes"], use_threads=False)
        lists = rows["classes"].combine_chunks()
        flat, listed = _ints(lists.values), np.diff(_ints(lists.offsets))
        copies = np.where(listed == 1, _ints(rows["examples"]), 1).repeat(listed)
        parts.append(flat.astype(np.min_scalar_type(flat.max())).repeat(copies))
    return np.concatenate(parts)


def _hashes(classes: Ints, bounds: Ints) -> Hashes:
    seats = np.arange(len(classes)) - bounds[:-1].repeat(np.diff(bounds))
    return np.add.reduceat(keyed(0, seats << 32 | classes), bounds[:-1])


def _ints(column: pa.Array | pa.ChunkedArray) -> Ints:
    # Arrow's own conversion imports pandas, which takes longer than all the rest of `load`.
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return np.from_dlpack(array).astype(np.int64)
