"""Parquet whose large rows lie together, at full size."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks.measure import measure
from benchmarks.shape_data import UnevenRows
from benchmarks.works_shapes import OUTPUT_FORMATS, limited_build, long_texts_together
from tests.support import command

LISTS = UnevenRows(small_rows=500_000, large_rows=4000)


@pytest.mark.parametrize("format_", OUTPUT_FORMATS)
@pytest.mark.parametrize(
    "data",
    [
        LISTS,
        replace(LISTS, start=0, use_dictionary=False),
        replace(LISTS, kind="binary"),
        replace(LISTS, kind="texts", start=0.5, page_version="2.0"),
        replace(LISTS, kind="structs", start=0.5, page_index=True),
    ],
    ids=lambda data: data.name,
)
def test_large_rows_together_stay_within_the_limit(build_within_limit, data, format_):
    build_within_limit(limited_build(data, f"--format={format_}"))


def test_nested_lists_together_stay_within_the_limit(build_within_limit):
    build_within_limit(limited_build(replace(LISTS, kind="nested"), "--format=parquet"))


def test_more_large_rows_stay_within_the_default_limit(build_within_limit):
    data = replace(LISTS, large_rows=12_000)
    build_within_limit(limited_build(data, "--format=parquet", limit_mib=2048))


@pytest.mark.parametrize("build", long_texts_together(scale=1).trials, ids=str)
def test_long_texts_together_stay_within_the_limit(build_within_limit, build):
    build_within_limit(build)


@pytest.mark.parametrize("format_", OUTPUT_FORMATS)
@pytest.mark.parametrize(("group_rows", "groups"), [(100, 8), (400, 2)])
def test_images_stay_within_the_advised_limit(tmp_path, out, group_rows, groups, format_):
    random, log = np.random.default_rng(0), tmp_path / "log"
    images = pa.table({"image": [random.bytes(1 << 20) for _ in range(group_rows)]})
    with pq.ParquetWriter(tmp_path / "in", images.schema) as writer:
        for _ in range(groups):
            writer.write_table(images)
    flags = "--format", format_, "--batch-size", "32", "--memory-limit"
    build = command("build", "--input", tmp_path / "in", "--output", out, *flags)
    refused = measure([*build, "512MiB"], log)
    assert refused.exit_status == 1 and refused.peak_bytes < 512 << 20
    limit = int(re.search(r"--memory-limit (\d+)MiB", log.read_text())[1])
    run = measure([*build, f"{limit}MiB"], log)
    assert run.exit_status == 0 and run.peak_bytes < limit << 20
    shutil.rmtree(tmp_path)
