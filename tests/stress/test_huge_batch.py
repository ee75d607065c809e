"""A batch with more of one column than the 2 GiB that an array of Arrow holds."""

import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import preshuffle
from benchmarks.measure import measure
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
