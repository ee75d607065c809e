"""A shard's index: a Parquet table with a row for each batch."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from preshuffle.dataset.checksum import create_summed
from preshuffle.dataset.manifest import FileInfo
from preshuffle.kernel.arrays import Ints, bounds_of, ints, starts_of
from preshuffle.storage import storage_of

SCHEMA = pa.schema(
    {
        "offset": pa.int64(),  # Of its first record: an uncompressed byte, or a record's number.
        "examples": pa.int32(),
        "classes": pa.list_(pa.int32()),  # Of each example, or just one if all have the same.
    }
)
_EXAMPLES_IN_A_GROUP = 1 << 18


class Batches(NamedTuple):
    """Consecutive batches of a shard: where each starts, its size, and each example's class."""

    offsets: Ints
    sizes: Ints
    classes: Ints


def describe(sizes: Ints, lengths: Ints, classes: Ints) -> pa.Table:
    """The rows for batches of these sizes, whose records have these lengths and classes."""
    firsts = starts_of(sizes)
    uniform = np.minimum.reduceat(classes, firsts) == np.maximum.reduceat(classes, firsts)
    listed = ~uniform.repeat(sizes)
    listed[firsts] = True
    bounds = bounds_of(np.where(uniform, 1, sizes)).astype(np.int32)
    lists = pa.ListArray.from_arrays(bounds, classes[listed].astype(np.int32))
    return pa.table([starts_of(lengths)[firsts], sizes.astype(np.int32), lists], schema=SCHEMA)


def write_index(
    folder: str, name: str, parts: Iterable[tuple[int, pa.Table]], batch_size: int
) -> FileInfo:
    """Joins rows, each part's moved by its offset. The bytes do not depend on where parts end."""
    group, pending = max(_EXAMPLES_IN_A_GROUP // batch_size, 1), SCHEMA.empty_table()
    settings = {
        "compression": "zstd",
        "use_dictionary": ["examples", "classes.list.element"],
        "column_encoding": {"offset": "DELTA_BINARY_PACKED"},
    }
    with create_summed(folder, name) as file, pq.ParquetWriter(file, SCHEMA, **settings) as writer:
        for offset, rows in parts:
            moved = rows.set_column(0, "offset", [ints(rows["offset"]) + offset])
            pending = pa.concat_tables([pending, moved])
            while len(pending) >= group:
                writer.write_table(pending[:group].combine_chunks())
                pending = pending[group:]
        if len(pending):
            writer.write_table(pending.combine_chunks())
    return file.info()


def read_index(path: str) -> Iterator[Batches]:
    with storage_of(path).open(path) as file:
        table = pq.ParquetFile(file)
        for group in range(table.num_row_groups):
            rows = table.read_row_group(group, use_threads=False)
            sizes, lists = ints(rows["examples"]), rows["classes"].combine_chunks()
            listed = ints(lists.value_lengths())
            classes = ints(lists.flatten()).repeat(np.where(listed == 1, sizes, 1).repeat(listed))
            yield Batches(ints(rows["offset"]), sizes, classes)
