"""Writes rows as a Parquet file whose bytes do not depend on how the rows were cut up."""

import base64
import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from preshuffle.errors import DataError
from preshuffle.kernel.arrays import Ints, bounds_of
from preshuffle.records.rows import digests
from preshuffle.records.rows.row_schema import RowSchema
from preshuffle.records.rows.types import leaves_of, plain_type, with_children

# A row group is the batches that start within one window of this many bytes, as the rows take in
# memory. Never change it: the reader reshuffles by the same windows.
ROW_GROUP_BYTES = 16 << 20

# A larger batch gets several row groups, because one array of Arrow holds only 2 GiB of text.
_MOST_GROUP_BYTES = 128 << 20

# Arrow ends a page only after so many values or after a chunk, and holds it four times over. Each
# column of a chunk costs several calls, so wide rows get larger chunks.
_VALUES_AT_ONCE = 1 << 16
_CHUNK_BYTES, _COLUMN_BYTES = 4 << 20, 16 << 10

_SAMPLE = 4096  # The values of a column from which its encoding is chosen.


def write_parquet(
    payloads: Iterable[pa.Array],
    batches: Iterable[tuple[Ints, Ints]],
    schema: RowSchema,
    compression: str,
    file: Any,
) -> None:
    chunk_bytes = max(_CHUNK_BYTES, len(schema.arrow) * _COLUMN_BYTES)
    groups = _regroup(payloads, group_sizes(batches), chunk_bytes)
    first = next(groups)
    written = pa.schema(
        [x.with_type(_without_views(x.type)) for x in schema.arrow], schema.arrow.metadata
    )
    own, schema = schema.arrow, dataclasses.replace(schema, arrow=written)
    with pq.ParquetWriter(
        file,
        schema.arrow,
        compression=compression,
        use_dictionary=_repetitive_leaves(first[0], schema),
        write_statistics=False,  # After a shuffle, every row group spans every value.
        write_page_checksum=True,
        write_batch_size=_VALUES_AT_ONCE,
    ) as writer:
        for chunks in itertools.chain([first], groups):
            writer.write_table(_table(chunks, schema), sum(map(len, chunks)))
        if written != own:
            writer.add_key_value_metadata({"ARROW:schema": base64.b64encode(own.serialize())})


def _without_views(kind: pa.DataType) -> pa.DataType:
    """Arrow cannot write every view, and reads one back if the stored schema asks for it."""
    is_view = kind in (pa.string_view(), pa.binary_view())
    return plain_type(kind) if is_view else with_children(kind, _without_views)


def _table(chunks: list[pa.StructArray], schema: RowSchema) -> pa.Table:
    try:
        return pa.concat_tables(map(schema.table, chunks)).unify_dictionaries()
    except pa.ArrowInvalid as error:
        raise DataError(
            f"A dictionary has more values in a shuffled row group than its type allows: {error}.\n"
            "Make that column plain text with --types NAME=text."
        ) from None


def group_sizes(batches: Iterable[tuple[Ints, Ints]]) -> list[int]:
    """The rows of each row group, given runs of batches with their offsets and sizes."""
    sizes = Counter[int]()
    for offsets, counts in batches:
        windows = np.arange(offsets[0] // ROW_GROUP_BYTES, offsets[-1] // ROW_GROUP_BYTES + 1)
        firsts = np.unique(np.searchsorted(offsets, windows * ROW_GROUP_BYTES))
        found, sums = offsets[firsts] // ROW_GROUP_BYTES, np.add.reduceat(counts, firsts)
        sizes.update(dict(zip(found.tolist(), sums.tolist(), strict=True)))
    return list(sizes.values())


def _regroup(
    payloads: Iterable[pa.Array], sizes: list[int], chunk_bytes: int
) -> Iterator[list[pa.StructArray]]:
    """The chunks of each row group. They shape the pages, so only the rows' sizes decide them."""
    chunks, held, waiting, filled = list[pa.Array](), list[pa.Array](), sizes[::-1], 0
    for rows in payloads:
        bounds, start = bounds_of(digests.sizes(rows)), 0
        while start < len(rows):
            full = min(filled - filled % chunk_bytes + chunk_bytes, _MOST_GROUP_BYTES)
            reaching = int(np.searchsorted(bounds, bounds[start] + full - filled))
            stop = min(reaching, start + waiting[-1], len(rows))
            held.append(rows[start:stop])
            filled += int(bounds[stop] - bounds[start])
            waiting[-1], start = waiting[-1] - (stop - start), stop
            if filled >= full or not waiting[-1]:
                chunks.append(held[0] if len(held) == 1 else pa.concat_arrays(held))
                held.clear()
            if filled >= _MOST_GROUP_BYTES or not waiting[-1]:
                yield chunks
                chunks.clear()  # Frees the group before the next one is gathered.
                filled = 0
            if not waiting[-1]:
                waiting.pop()
        del rows


def _repetitive_leaves(rows: pa.StructArray, schema: RowSchema) -> list[str]:
    """The columns that get a dictionary. Arrow would try one for all, in every row group anew."""
    pq.ParquetWriter(empty := pa.BufferOutputStream(), schema.arrow).close()
    paths = [leaf.path for leaf in pq.ParquetFile(pa.BufferReader(empty.getvalue())).schema]
    leaves = (
        (leaf, pa.types.is_dictionary(field.type))
        for field, column in zip(schema.arrow, rows.flatten(), strict=True)
        for leaf in leaves_of(column)
    )
    return [
        path
        for path, (leaf, is_dictionary) in zip(paths, leaves, strict=True)
        if is_dictionary or _repeats(leaf[:_SAMPLE].drop_null())
    ]


def _repeats(values: pa.Array) -> bool:
    if pa.types.is_float16(values.type) or pa.types.is_decimal(values.type) or not len(values):
        return False
    return 4 * len(values.unique()) <= 3 * len(values)
