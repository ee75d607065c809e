"""A type that Arrow would read as another is refused by name, and each cure works."""

import datetime
from decimal import Decimal

import duckdb
import polars as pl
import pyarrow as pa
import pytest

from preshuffle import DataError
from tests.quick_read import ROOMY, blocks_in


def table_in(path, **options):
    blocks, inputs = blocks_in(ROOMY, path, format="parquet", **options)
    return inputs.rows.table(pa.concat_arrays([block["payload"] for block in blocks]))


@pytest.mark.parametrize(
    ("value", "name", "plain", "converted", "result"),
    [
        ("{'a': 1}::VARIANT", "VARIANT", None, "{}::JSON", '{"a":1}'),
        ("INTERVAL 3 SECOND", "INTERVAL", bytes(8) + b"\xb8\x0b\0\0", "epoch({})", 3.0),
        ("[INTERVAL 3 SECOND]", "INTERVAL", [bytes(8) + b"\xb8\x0b\0\0"], "[epoch({}[1])]", [3.0]),
        ("'10:00:00+02'::TIMETZ", "TIMETZ", "08:00:00.000000", "{}::TIME", datetime.time(10)),
    ],
)
def test_duckdbs_own_types(tmp_path, value, name, plain, converted, result):
    path = tmp_path / "in.parquet"
    duckdb.sql(f"COPY (SELECT {{'k': 1}} AS a, {value} AS x, 2 AS z) TO '{path}'")
    with pytest.raises(DataError, match=f"'x' has the type {name}, .*\n.*--types x=skip") as error:
        table_in(path)
    for options in ({"types": "x=skip"}, {"columns": "a,z"}):
        assert table_in(path, **options).to_pylist() == [{"a": {"k": 1}, "z": 2}]
    if plain:
        word = str(error.value).partition("take it as ")[2].split()[0]
        assert table_in(path, types=f"x={word}")["x"].to_pylist() == [plain]
    duckdb.sql(f"COPY (SELECT {converted.format(f'({value})')} AS x) TO '{path}'")
    assert table_in(path)["x"].to_pylist() == [result]


def test_a_geometry_needs_geoparquets_metadata(tmp_path):
    copy = f"COPY (SELECT 'POINT(1 2)'::GEOMETRY AS x) TO '{(path := tmp_path / 'in.parquet')}'"
    duckdb.sql(f"{copy} (GEOPARQUET_VERSION 'NONE')")
    with pytest.raises(DataError, match="'x' has the type GEOMETRY"):
        table_in(path)
    duckdb.sql(f"{copy} (GEOPARQUET_VERSION 'BOTH')")
    assert b"geo" in table_in(path).schema.metadata


@pytest.mark.parametrize("wide", [pl.Int128, pl.UInt128])
def test_polars_wide_integers_leave_the_other_columns_their_types(tmp_path, wide):
    others = {"wait": [datetime.timedelta(1)], "e": pl.Series(["a"], dtype=pl.Enum(["b", "a"]))}
    frame = pl.DataFrame(others | {"x": pl.Series([2**100], dtype=wide)})
    frame.with_columns(within=pl.concat_list("x")).write_parquet(path := tmp_path / "in.parquet")
    with pytest.raises(DataError, match=r"'x' has the type Int128 or UInt128, .*\n.*x=skip"):
        table_in(path)
    with pytest.raises(DataError, match="'within' has the type Int128"):
        table_in(path, types="x=skip")
    for options in ({"types": "x=skip,within=skip"}, {"columns": "wait,e"}):
        found = pl.from_arrow(table_in(path, **options))
        assert (found.schema, found.rows()) == (frame.drop("x").schema, frame.drop("x").rows())
    raw = table_in(path, columns="x", types="x=bytes")["x"].to_pylist()
    assert raw == [(2**100).to_bytes(16, "little")]
    frame.with_columns(pl.col("x").cast(pl.Decimal(38, 0))).write_parquet(path)
    assert table_in(path)["x"].to_pylist() == [Decimal(2**100)]
