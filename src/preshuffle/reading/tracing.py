"""`--origins`: notes each example's file and row while a chunk is read."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from preshuffle.dataset import origins
from preshuffle.errors import DataError
from preshuffle.options.source import as_text
from preshuffle.reading.chunks import Chunk
from preshuffle.records.places import Places

COLUMN = "_origin"
"""Takes the origins through the function of `--map`, which may drop or copy rows."""


class Tracer:
    def __init__(self, chunk: Chunk) -> None:
        self._ids = {x.file.path: chunk.source << 32 | x.file.number for x in chunk.spans}
        self._units: dict[str, str] = {}

    def columns(self, places: Places) -> dict[str, pa.Array]:
        """The columns of `origins.SCHEMA`, for the examples at these places."""
        self._units |= dict.fromkeys(places.paths, places.unit)
        files = np.array([self._ids[path] for path in places.paths])
        ids = np.broadcast_to(files, len(places.numbers))
        return {"file_id": pa.array(ids), "file_row": pa.array(places.numbers, pa.int64())}

    def files(self) -> pa.RecordBatch:
        """The files that gave examples."""
        ids, paths = [self._ids[x] for x in self._units], [as_text(x) for x in self._units]
        return pa.record_batch([ids, paths, list(self._units.values())], origins.FILES_SCHEMA)


def attach(table: pa.Table, columns: Mapping[str, pa.Array]) -> pa.Table:
    if not columns:
        return table
    if COLUMN in table.column_names:
        raise DataError(
            f"The input has a column {COLUMN!r}, and --origins needs that name under --map.\n"
            "Leave that column out with --columns, or rename it in an earlier build."
        )
    return table.append_column(COLUMN, pa.record_batch(dict(columns)).to_struct_array())


def detach(table: pa.Table, place: str) -> tuple[pa.Table, dict[str, pa.Array]]:
    """What the function gave, without the origins, and those."""
    found = table[COLUMN].combine_chunks() if COLUMN in table.column_names else pa.nulls(1)
    if found.null_count or not pa.types.is_struct(found.type):
        raise DataError(
            f"--map dropped or changed the column {COLUMN!r} for {place}, which --origins needs."
            f'\nPass it on, as in pa.table({{..., "{COLUMN}": table["{COLUMN}"]}}).'
        )
    return table.drop_columns(COLUMN), {
        x: found.field(x).cast(pa.int64()) for x in origins.SCHEMA.names
    }
