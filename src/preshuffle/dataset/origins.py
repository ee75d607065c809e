"""`--origins`: the file, and the row or line there, from which each example came.

Each shard has a table with a row for each of its examples. The table of files gives their paths.
Under `--pack`, each column is a list with a value for each piece.
"""

import functools
import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from preshuffle.dataset import filenames
from preshuffle.dataset.long_table import write_row_groups
from preshuffle.dataset.manifest import FileInfo, Shard
from preshuffle.dataset.open import StoredDataset
from preshuffle.errors import UsageError

SCHEMA = pa.schema({"file_id": pa.int64(), "file_row": pa.int64()})
FILES_SCHEMA = pa.schema({"file_id": pa.int64(), "path": pa.string(), "unit": pa.string()})
COLUMNS = (*SCHEMA.names, "file_offset")  # Only pieces have an offset.
_EXAMPLES_IN_A_GROUP, _PACKED_ROWS_IN_A_GROUP = 1 << 17, 1 << 10


class Origin(NamedTuple):
    """Where an example lay in the input."""

    path: str
    unit: str  # What `number` counts from 1: "line", "row" or "record"; "" for a whole file.
    number: int

    def __str__(self) -> str:
        return f"{self.path}, {self.unit} {self.number:,}" if self.unit else self.path


class PieceOrigin(NamedTuple):
    """The `Origin` of the example from which a piece of a packed row was cut, and where in it."""

    path: str
    unit: str
    number: int
    offset: int  # How many values of the example come before the piece.

    def __str__(self) -> str:
        return f"{Origin(self.path, self.unit, self.number)}, offset {self.offset:,}"


def columns_in(rows: pa.RecordBatch) -> dict[str, pa.Array]:
    """Those of the `COLUMNS` that the rows have. Without `--origins` they have none."""
    return {name: rows[name] for name in COLUMNS if name in rows.column_names}


def write_origins(
    folder: str, name: str, parts: Iterable[pa.Table], *, is_packed: bool
) -> FileInfo:
    leaf = ".list.element" if is_packed else ""
    return write_row_groups(
        folder,
        name,
        parts,
        _PACKED_ROWS_IN_A_GROUP if is_packed else _EXAMPLES_IN_A_GROUP,
        use_dictionary=[f"file_id{leaf}", f"file_offset{leaf}"],
        column_encoding={f"file_row{leaf}": "DELTA_BINARY_PACKED"},
    )


def origins_of(stored: StoredDataset, shard: Shard, first: int, count: int) -> list[Any]:
    """The origins of `count` examples of a shard, from its example number `first` on.

    Each is an `Origin` or, of a packed row, a list with a `PieceOrigin` for each piece.
    """
    if not shard.origins:
        raise UsageError(
            f"The dataset in {stored.root} does not store origins.\nBuild it again with --origins: "
            "the same input and options give the same steps."
        )
    table, is_packed = _file(stored, shard.origins), bool(stored.options.pack)
    size = _PACKED_ROWS_IN_A_GROUP if is_packed else _EXAMPLES_IN_A_GROUP
    groups = range(first // size, (first + count - 1) // size + 1)
    rows = pa.concat_tables(_group(table, group) for group in groups).slice(first % size, count)
    ids, *numbers = map(pc.list_flatten, rows.columns) if is_packed else rows.columns
    files = _files(stored)
    named = files.take(files["file_id"].to_numpy().searchsorted(ids.to_numpy()))
    columns = [column.to_pylist() for column in (named["path"], named["unit"], *numbers)]
    if not is_packed:
        return list(map(Origin, *columns))
    pieces, counts = map(PieceOrigin, *columns), pc.list_value_length(rows["file_id"])
    return [list(itertools.islice(pieces, count)) for count in counts.to_pylist()]


@functools.lru_cache(maxsize=8)
def _file(stored: StoredDataset, file: FileInfo) -> bytes:
    return stored.read(file)


@functools.lru_cache(maxsize=8)
def _group(table: bytes, group: int) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(table)).read_row_group(group, use_threads=False)


@functools.lru_cache(maxsize=1)
def _files(stored: StoredDataset) -> pa.Table:
    return stored.whole_table(filenames.FILES).combine_chunks()
