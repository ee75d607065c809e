"""Shuffles tables with DuckDB or Polars, or only copies them: `row_shufflers WAY INPUT OUTPUT`."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path


def with_duckdb(files: list[Path], output: Path, *, distinct: bool = False) -> None:
    """`distinct` keeps one row for each `id` or else for each value of the only column."""
    import duckdb

    read = "read_csv" if files[0].suffix == ".csv" else "read_parquet"
    rows, key = f"{read}($files)", "id"
    if distinct:
        key = "id" if "id" in (names := duckdb.read_parquet(str(files[0])).columns) else names[0]
        rows = f"(SELECT DISTINCT ON ({key}) * FROM {rows})"
    duckdb.connect(
        config={"memory_limit": "2GiB", "temp_directory": str(output / "spill")}
    ).execute(
        f"COPY (SELECT * FROM {rows} ORDER BY hash({key})) TO $output (COMPRESSION snappy)",
        {"files": list(map(str, files)), "output": str(output / "all.parquet")},
    )


def with_polars(files: list[Path], output: Path) -> None:
    import polars as pl

    shuffled = pl.scan_parquet(files).sort(pl.col("id").hash(0))
    shuffled.sink_parquet(output / "all.parquet", compression="snappy")


def unshuffled(files: list[Path], output: Path) -> None:
    """Decodes and encodes each row group, with a file on each core."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def copy(path: Path) -> None:
        file = pq.ParquetFile(path)
        with pq.ParquetWriter(output / path.name, file.schema_arrow) as writer:
            for group in range(file.num_row_groups):
                writer.write_table(file.read_row_group(group, use_threads=False))

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        list(pool.map(copy, files))


if __name__ == "__main__":
    way, source, output = sys.argv[1], *map(Path, sys.argv[2:])
    output.mkdir()
    ways = {"duckdb": with_duckdb, "polars": with_polars, "floor": unshuffled}
    ways["duckdb-distinct"] = partial(with_duckdb, distinct=True)
    ways[way](sorted(source.iterdir()), output)
