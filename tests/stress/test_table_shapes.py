"""Wide and uneven tables at full size."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks.measure import measure
from benchmarks.row_data import Table
from benchmarks.shape_data import Floats
from benchmarks.works_shapes import OUTPUT_FORMATS, limited_build, long_text, many_columns
from tests.support import command


@pytest.mark.parametrize("format_", OUTPUT_FORMATS)
@pytest.mark.parametrize(("columns", "limit_mib"), [(300, 512), (1500, 2048)])
def test_a_wide_row_group_stays_within_the_limit(build_within_limit, columns, limit_mib, format_):
    floats = Floats(rows=200_000, columns=columns)
    build_within_limit(limited_build(floats, f"--format={format_}", limit_mib=limit_mib))


@pytest.mark.parametrize("build", many_columns(scale=1).trials, ids=str)
def test_many_columns_stay_within_the_limit(build_within_limit, build):
    build_within_limit(build)


@pytest.mark.parametrize("build", long_text(scale=1).trials, ids=str)
def test_one_long_text_among_short_ones_stays_within_the_limit(build_within_limit, build):
    build_within_limit(build)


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


def test_rows_that_fill_a_large_limit_stay_within_it(build_within_limit):
    """The more rows a build holds, the more it matters what the allocator adds to them."""
    data = Table(48_000_000)
    build_within_limit(limited_build(data, "--format=parquet", batch_size=64, limit_mib=6144))
