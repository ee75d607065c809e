"""Very many files, shards, epochs, classes and sources. Cost is CPU time, which load spares."""

import json
import resource
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

from benchmarks.measure import measure
from preshuffle.kernel import frames
from preshuffle.kernel.arrays import unpack
from preshuffle.records.rows import examples
from tests.support import command

MIB = 1 << 20


def table_of(rows, classes=10):
    ids = np.arange(rows)
    return pa.table({"id": ids, "label": ids % classes, "text": [f"text {n}" for n in range(rows)]})


def write_tfrecord(table, path):
    rows = table.to_batches()[0].to_struct_array()
    path.write_bytes(unpack(frames.frame(examples.serialize(rows)))[0])


def write_files(folder, table, files, write=write_tfrecord, suffix="tfrecord"):
    folder.mkdir()
    for number in range(files):
        rows = table.slice(number * len(table) // files, len(table) // files)
        write(rows, folder / f"{number:06}.{suffix}")
    return folder


@pytest.fixture
def built(tmp_path, out):
    """Builds within 512 MiB, and gives the CPU time and the peak memory."""

    def build(*flags):
        shutil.rmtree(out, ignore_errors=True)
        before, log = resource.getrusage(resource.RUSAGE_CHILDREN), tmp_path / "log"
        run = measure(command("build", "--output", out, "--memory-limit=512MiB", *flags), log)
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])
        assert run.exit_status == 0, log.read_text()
        assert json.loads((out / "manifest.json").read_text())["splits"]["train"]
        print(*flags[-3:], f"{seconds:.1f} s, {run.peak_bytes // MIB} MiB")
        assert run.peak_bytes < 512 * MIB
        return seconds, run.peak_bytes

    yield build
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("format_", ["tfrecord", "parquet"])
@pytest.mark.parametrize("kind", [(write_tfrecord, "tfrecord"), (pyarrow.csv.write_csv, "csv")])
def test_tiny_files_take_at_most_three_times_as_long_as_one(built, tmp_path, kind, format_):
    folders = (write_files(tmp_path / f"{n}", table_of(200_000), n, *kind) for n in (1, 20_000))
    (one, _), (many, _) = (built("--format", format_, "--input", folder) for folder in folders)
    assert many < 3 * one


def test_memory_does_not_grow_with_the_epochs(built, tmp_path):
    folder = write_files(tmp_path / "in", table_of(20_000, classes=10_000), 1)
    flags = "--input", folder, "--class-by=label", "--batching=stratified", "--batch-size=64"
    few, many = (built(*flags, f"--epochs={epochs}") for epochs in (50, 500))
    assert many[0] < 10 * few[0] and many[1] < few[1] + 64 * MIB


@pytest.mark.parametrize("axis", ["rows", "files", "classes", "sources", "shards"])
def test_ten_times_as_many_take_at_most_ten_times_as_long(built, tmp_path, axis):
    def cost(factor):
        usual = {"rows": 300_000, "files": 3000, "classes": 10_000, "sources": 30, "shards": 300}
        n = dict.fromkeys(usual, 1) | {"rows": usual["rows"], axis: usual[axis] * factor}
        table = table_of(n["rows"], n["classes"])
        folder = write_files(tmp_path / f"{factor}", table, n["files"] * n["sources"])
        inputs = [f"--input=s{x.stem}={x}" for x in folder.iterdir()] * (axis == "sources")
        flags = "--class-by=label", "--batch-size=8", f"--shards={n['shards']}"
        return built(*flags, *(inputs or [f"--input={folder}"]))[0]

    usual = cost(1)
    assert cost(10) < 10 * usual
