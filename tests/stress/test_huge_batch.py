"""Batches that are heavy, or have more of one column than the 2 GiB that an Arrow array holds."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import preshuffle
from benchmarks.measure import measure
from benchmarks.shape_data import UnevenRows
from benchmarks.works_shapes import limited_build
from preshuffle.verify.dataset_checks import verify
from tests.support import command

ROWS, BYTES = 270, 8 << 20


@pytest.mark.parametrize("format_", ["parquet", "tfrecord", "jsonl"])
def test_it_is_written_within_the_memory_limit_and_read(tmp_path, out, format_):
    with pq.ParquetWriter(tmp_path / "in", pa.schema({"id": "int64", "x": "string"})) as writer:
        for number in range(ROWS):
            writer.write_table(pa.table({"id": [number], "x": [f"{number:08}" * (BYTES // 8)]}))
    flags = f"--format={format_}", f"--batch-size={ROWS}"
    build = command("build", "--input", tmp_path / "in", "--output", out, *flags)
    run = measure(build, tmp_path / "log")
    assert run.exit_status == 0 and run.peak_bytes < 2 << 30
    assert not verify(str(out)).faults
    (batch,) = preshuffle.load(out)
    features = batch.features
    assert sorted(features["id"]) == list(range(ROWS))
    assert [(len(x), int(x[:8])) for x in features["x"]] == [(BYTES, n) for n in features["id"]]
    assert batch.table["id"].to_pylist() == features["id"].tolist()
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("nested", [False, True])
def test_more_items_than_one_array_of_lists_holds(tmp_path, out, nested):
    column = pa.ListArray.from_arrays([0, BYTES], np.ones(BYTES, np.int8))
    column = pa.StructArray.from_arrays([column], ["items"]) if nested else column
    with pq.ParquetWriter(tmp_path / "in", pa.schema({"id": "int64", "x": column.type})) as writer:
        for number in range(ROWS):
            writer.write_table(pa.table({"id": [number], "x": column}))
    flags = "--format=parquet", f"--batch-size={ROWS}"
    build = command("build", "--input", tmp_path / "in", "--output", out, *flags)
    run = measure(build, tmp_path / "log")
    assert run.exit_status == 0 and run.peak_bytes < 2 << 30
    (batch,) = preshuffle.load(out)
    assert sorted(batch.table["id"].to_pylist()) == list(range(ROWS))
    assert batch.table["x"][-1] == column[0]


@pytest.mark.parametrize("limit_mib", [512, 1024])
@pytest.mark.parametrize("batch_size", [320, 900, 4000])
def test_heavy_batches_of_parquet_stay_within_the_limit(build_within_limit, batch_size, limit_mib):
    data = UnevenRows(small_rows=0, large_rows=8000, kind="binary")
    build_within_limit(
        limited_build(data, "--format=parquet", batch_size=batch_size, limit_mib=limit_mib)
    )
