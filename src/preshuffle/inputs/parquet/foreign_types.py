"""Refuses the columns of a Parquet file that Arrow would read as something else."""

import base64
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from preshuffle.errors import DataError, types_flag
from preshuffle.records.rows.column_notes import GEO
from preshuffle.records.rows.types import types_within
from preshuffle.tables.column_flags import ColumnFlags


class _ForeignType(NamedTuple):
    name: str
    conversion: str  # How the program that wrote it makes a type of it that can be kept.
    plain: str | None  # The word of --types that asks for the values as Arrow reads them.


_INT128 = _ForeignType("Int128 or UInt128", "Polars' cast(pl.Decimal(38, 0))", "bytes")
_TIMETZ = _ForeignType("TIMETZ", "DuckDB's ::TIME", "text")
_GEOMETRY = _ForeignType("GEOMETRY or GEOGRAPHY", "GeoParquet's metadata", "bytes")
# By what pyarrow prints of a field. It shows the annotation of a group in no other way.
_ANNOTATED = {
    "Variant": _ForeignType("VARIANT", "DuckDB's ::JSON or Spark's to_json", None),
    "Interval": _ForeignType("INTERVAL", "DuckDB's epoch() for seconds", "bytes"),
    "Time(isAdjustedToUTC=true": _TIMETZ,
    "Geometry": _GEOMETRY,
    "Geography": _GEOMETRY,
}
_ANNOTATION = re.compile(rf" \(({'|'.join(map(re.escape, _ANNOTATED))})[(,)].*[;{{]$", re.MULTILINE)


def check_types(parquet: Any, flags: ColumnFlags, path: str) -> None:
    for column, kind in (*_annotated(parquet), *_wide_integers(parquet)):
        if flags.wants(column) and not (kind.plain and flags.given_type(column) == kind.plain):
            plain = kind.plain and f"take it as {kind.plain} with {types_flag(kind.plain, column)}"
            skip = f"leave it out with {types_flag('skip', column)}"
            raise DataError(
                f"{path}: the column {column!r} has the type {kind.name}, which cannot be kept.\n"
                f"Write the file again with {kind.conversion}, or "
                f"{' or '.join(filter(None, (plain, skip)))}."
            )


def _annotated(parquet: Any) -> Iterator[tuple[str, _ForeignType]]:
    if not _ANNOTATION.search(text := str(parquet.schema)):
        return
    arrow = parquet.schema_arrow
    described = GEO.entries(geo) if (geo := GEO.read(arrow)) else {}
    # Other writers mark every time of day as UTC, and mean none.
    has_zones = (parquet.metadata.created_by or "").startswith("DuckDB")
    columns = re.split(r"\n  (?=required|optional|repeated)", text)[1:]
    for name, printed in zip(arrow.names, columns, strict=False):
        for kind in map(_ANNOTATED.__getitem__, _ANNOTATION.findall(printed)):
            if (kind != _TIMETZ or has_zones) and (kind != _GEOMETRY or name not in described):
                yield name, kind


def _wide_integers(parquet: Any) -> Iterator[tuple[str, _ForeignType]]:
    """Those that `open_parquet` has declared as narrow, and that Arrow so reads as bytes."""
    stored = (parquet.metadata.metadata or {}).get(b"ARROW:schema", b"")
    for column in parquet.schema_arrow if stored else ():
        raw = {x for x, kind in types_within(column.name, column.type) if kind == pa.binary(16)}
        if raw:
            declared = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored)))
            inner = (pair for x in declared for pair in types_within(x.name, x.type))
            yield from ((x, _INT128) for x, kind in inner if x in raw and pa.types.is_integer(kind))
