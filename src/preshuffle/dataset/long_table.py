"""Writes a Parquet table of any length, whose bytes do not depend on how its rows arrive."""

import itertools
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from preshuffle.dataset.checksum import create_summed
from preshuffle.dataset.manifest import FileInfo


def write_row_groups(
    folder: str, name: str, parts: Iterable[pa.Table], group_rows: int, **settings: Any
) -> FileInfo:
    """Every row group but the last has `group_rows`. `settings` are those of a `ParquetWriter`.

    The first part gives the schema, so there must be one. It may be empty.
    """
    rest = iter(parts)
    first = next(rest)
    pending = first[:0]
    with (
        create_summed(folder, name) as file,
        pq.ParquetWriter(file, first.schema, compression="zstd", **settings) as writer,
    ):
        for rows in itertools.chain([first], rest):
            pending = pa.concat_tables([pending, rows])
            while len(pending) >= group_rows:
                writer.write_table(pending[:group_rows].combine_chunks(), group_rows)
                pending = pending[group_rows:]
        if len(pending):
            writer.write_table(pending.combine_chunks(), group_rows)
    return file.info()
