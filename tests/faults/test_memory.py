"""Builds and verifies inputs that are larger than a hard cap on memory.

`make stress` runs the same cases at full size.
"""

import gzip
import json
import shutil
import sys
from typing import NamedTuple

import pytest

from benchmarks.measure import measure
from benchmarks.row_data import scaled
from benchmarks.sequence_data import TOKENS
from benchmarks.works_sequences import LONG
from tests.support import command, example, write_records

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap"),
]


class Sizes(NamedTuple):
    cap_mib: int
    input_bytes: int
    huge_record: int


@pytest.fixture
def sizes():
    return Sizes(cap_mib=512, input_bytes=600_000_000, huge_record=20_000_000)


@pytest.fixture
def repeated(tmp_path, sizes):
    """Writes some payloads again and again, up to the input's size, and gives their count."""

    def write(payloads, pack=bytes):
        piece = write_records(tmp_path / "piece", payloads).read_bytes()
        times, packed = sizes.input_bytes // len(piece), pack(piece)
        with (tmp_path / "data").open("wb") as file:
            file.writelines([packed] * times)
        return times * len(payloads)

    yield write
    shutil.rmtree(tmp_path)


@pytest.fixture
def capped_build(tmp_path, out, sizes):
    """The kernel refuses allocations past the cap, and resident memory must stay below it too."""

    def build(*flags):
        cap = ["sh", "-c", f'ulimit -d {sizes.cap_mib << 10} && exec "$@"', "sh"]
        limit = ["--memory-limit", f"{sizes.cap_mib}MiB", "--workers", 2]
        paths, log = ["--input", tmp_path / "data", "--output", out], tmp_path / "log"
        for arguments in (["build", *paths, *limit, *flags], ["verify", out]):
            run = measure([*cap, *command(*arguments)], log)
            assert run.exit_status == 0, log.read_text()
            assert run.peak_bytes < sizes.cap_mib << 20
        return json.loads((out / "manifest.json").read_text())["splits"]["train"]["epochs"][0]

    return build


def test_one_class_holds_99_percent(repeated, capped_build):
    count = repeated([example(label=i if i < 100 else -1, pad="x" * 200) for i in range(10_000)])
    epoch = capped_build("--class-by", "label", "--batching", "pure", "--batch-size", 64)
    assert epoch["read"] == count


def test_huge_records(repeated, capped_build, sizes):
    count = repeated([example(label=i, pad=bytes(sizes.huge_record)) for i in range(2)])
    epoch = capped_build("--class-by", "label", "--batching", "pure", "--batch-size", 10)
    assert epoch["read"] == count


def test_one_shard_holds_everything(repeated, capped_build, sizes):
    count = repeated([bytes([i]) * 2000 for i in range(256)])
    (shard,) = capped_build("--shards", 1)["shards"]
    assert (shard["examples"], shard["size"]) == (count, count * 2016)


def test_a_gzip_file_that_expands_a_thousand_times(repeated, capped_build, tmp_path, sizes):
    count = repeated([bytes(5_000_000)] * 4, pack=gzip.compress)
    assert sizes.input_bytes > 1000 * (tmp_path / "data").stat().st_size
    assert capped_build()["written"] == count


@pytest.mark.parametrize("limit_mib", [512, 640])
def test_many_workers_write_and_continue_parquet(tmp_path, limit_mib):
    """A row group takes several times its size while it is written, and while it is read again."""
    (data := tmp_path / "data").mkdir()
    scaled(LONG, 0.1).write(data)
    flags = ["--input", data, "--format=parquet", "--shards=4", "--batch-size=8"]
    flags += [f"--pack={TOKENS}", "--pack-length=2048", f"--memory-limit={limit_mib}MiB"]
    old, new, log = tmp_path / "old", tmp_path / "new", tmp_path / "log"
    for own in (["--output", old], ["--output", new, "--continue-from", old, "--at-step=3000"]):
        run = measure(command("build", *flags, "--workers=32", *own), log)
        assert run.exit_status == 0, log.read_text()
        assert run.peak_bytes < limit_mib << 20
    shutil.rmtree(tmp_path)
