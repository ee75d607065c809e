"""Millions of classes stay within the memory limit, or are refused with a limit that holds."""

import re
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from benchmarks.measure import measure
from preshuffle.verify.dataset_checks import verify
from tests.support import command

MILLION, ROW_GROUP = 10**6, 20_000
PK = "--batching=pk --classes-per-batch=16 --remainder=keep"
SHAPES = {
    "mixed": "--format=parquet",
    "tfrecord": "--format=tfrecord",
    "unique": "--format=parquet --unique-by=id",
    "pure": "--batching=pure --remainder=keep --order=round-robin",
    "in order": "--no-shuffle",
    "stratified": "--format=parquet --batching=stratified --weights=uniform --epochs=2",
    "pk": f"{PK} --unique-by=id",
    "lengths": "--format=parquet --length-by=length --split=train=0.8,validation=0.1,test=0.1",
    "tokens": "--format=parquet --batching=pure --length-by=length --batch-tokens=200 --epochs=2",
    "packed": "--format=parquet --pack=tokens --pack-length=4",
}


def rows_with(ids, classes, name_bytes, text_bytes):
    numbers = pa.array(ids * 7919 % classes).cast(pa.string())
    return pa.table(
        {
            "id": ids,
            "label": pc.utf8_lpad(numbers, name_bytes, "x"),
            "length": ids % 97 + 1,
            "tokens": pa.repeat([1, 2, 3], len(ids)),
            "text": pa.repeat("x" * text_bytes, len(ids)),
        }
    )


@pytest.fixture
def builder(tmp_path):
    """Writes an input, and gives a function that builds it: see `build`."""

    def write(classes, rows=0, name_bytes=8, text_bytes=0):
        groups = np.arange(rows or classes).reshape(-1, ROW_GROUP)
        tables = (rows_with(ids, classes, name_bytes, text_bytes) for ids in groups)
        with pq.ParquetWriter(tmp_path / "in", (first := next(tables)).schema) as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table)
        return build

    def build(flags, limit_mib):
        """Holds the run to its limit. Gives the advised limit if it is refused, or else None."""
        size = [] if "--batch-tokens" in flags else ["--batch-size=32"]
        paths = "--input", tmp_path / "in", "--output", tmp_path / "out"
        own = "--class-by=label", f"--memory-limit={limit_mib}MiB", *size, *flags.split()
        run = measure(command("build", *paths, *own), tmp_path / "log")
        assert run.peak_bytes < limit_mib << 20
        if run.exit_status:
            log = (tmp_path / "log").read_text()
            (advised,) = re.findall(r"classes do not fit.*\nAdd --memory-limit (\d+)MiB", log)
            return int(advised)
        assert not verify(str(tmp_path / "out")).faults
        return None

    yield write
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_million_fit_in_the_default_limit(builder, shape):
    assert builder(MILLION, rows=2 * MILLION)(SHAPES[shape], 2048) is None


def test_a_million_fit_in_a_small_limit(builder):
    assert builder(MILLION, rows=2 * MILLION)(SHAPES["mixed"], 512) is None


@pytest.mark.parametrize("shape", SHAPES)
def test_the_advised_limit_holds(builder, shape):
    build = builder(3 * MILLION)
    assert build(SHAPES[shape], advised := build(SHAPES[shape], 512)) is None, advised


@pytest.mark.parametrize(
    ("rows", "flags"),
    [
        pytest.param({"name_bytes": 200}, SHAPES["mixed"], id="long names"),
        pytest.param({"name_bytes": 200}, SHAPES["pk"], id="long names in pk"),
        pytest.param({"rows": 2 * MILLION}, SHAPES["unique"], id="windows"),
        pytest.param({}, "--format=parquet --weights=uniform --epochs=7", id="epochs"),
    ],
)
def test_the_advised_limit_holds_for_a_million(builder, rows, flags):
    build = builder(MILLION, **rows)
    assert build(flags, advised := build(flags, 512)) is None, advised


def test_rows_that_fill_the_memory_give_way_to_the_classes(builder):
    assert builder(7 * MILLION, text_bytes=200)(SHAPES["mixed"], 2048) is None
