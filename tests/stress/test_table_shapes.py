"""Wide and uneven tables at full size. Their cost is counted in CPU time, which load spares."""

import json
import resource
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from benchmarks.measure import measure
from tests.support import command

FORMATS = pytest.mark.parametrize("format_", ["tfrecord", "parquet"])


def floats(rows, columns):
    random = np.random.default_rng(0)
    return pa.table({f"c{number}": random.random(rows) for number in range(columns)})


@pytest.fixture
def built(tmp_path, out):
    """Builds within a limit, and gives the CPU time."""

    def build(table, write, limit_mib, format_):
        rows, log = len(table), tmp_path / "log"
        write(table, tmp_path / "in")
        flags = ["--memory-limit", f"{limit_mib}MiB", "--format", format_, "--overwrite"]
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        run = measure(command("build", "--input", tmp_path / "in", "--output", out, *flags), log)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        assert run.exit_status == 0, log.read_text()
        assert run.peak_bytes < limit_mib << 20
        manifest = json.loads((out / "manifest.json").read_text())
        assert manifest["splits"]["train"]["epochs"][0]["written"] == rows
        return sum(after[:2]) - sum(before[:2])

    yield build
    shutil.rmtree(tmp_path)


@FORMATS
@pytest.mark.parametrize(("columns", "limit_mib"), [(300, 512), (1500, 2048)])
def test_a_wide_row_group_stays_within_the_limit(built, columns, limit_mib, format_):
    built(floats(200_000, columns), pq.write_table, limit_mib, format_)


@pytest.mark.parametrize("write", [pq.write_table, pyarrow.csv.write_csv])
def test_ten_times_the_columns_take_at_most_twice_as_long(built, write):
    few, many = (built(floats(10**7 // n, n), write, 512, "tfrecord") for n in (400, 4000))
    assert many < 2 * few


@FORMATS
@pytest.mark.parametrize("limit_mib", [512, 2048])
def test_one_long_text_among_short_ones_costs_little(built, limit_mib, format_):
    texts = [f"short text {number}" for number in range(100_000)]
    without = built(pa.table({"text": texts}), pq.write_table, limit_mib, format_)
    texts[50_000] = "x" * 10_000_000
    assert built(pa.table({"text": texts}), pq.write_table, limit_mib, format_) < 1.5 * without


def test_pages_too_large_for_the_limit_are_refused_with_one_that_does(tmp_path, out):
    random, log = np.random.default_rng(0), tmp_path / "log"
    pq.write_table(pa.table({"x": [random.bytes(300_000) for _ in range(1000)]}), tmp_path / "in")
    build = command("build", "--input", tmp_path / "in", "--output", out, "--memory-limit")
    refused = measure([*build, "512MiB"], log)
    assert refused.exit_status == 1 and refused.peak_bytes < 512 << 20
    limit = log.read_text().partition("--memory-limit ")[2].partition("MiB")[0]
    run = measure([*build, f"{limit}MiB"], log)
    assert run.exit_status == 0 and run.peak_bytes < int(limit) << 20
    shutil.rmtree(tmp_path)
