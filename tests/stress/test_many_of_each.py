"""Very many rows, files, classes, sources, shards and epochs. The benchmarks time these builds."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.cache import cached
from benchmarks.works_shapes import USUAL_COUNTS, tiny_files, usual_and_tenfold

MIB = 1 << 20


@pytest.mark.parametrize("build", tiny_files(scale=1).trials, ids=str)
def test_tiny_files_stay_within_the_limit(build_within_limit, build):
    build_within_limit(build)


@pytest.mark.parametrize("what", ["rows", "files", "classes", "sources", "shards"])
def test_ten_times_as_many_stay_within_the_limit(build_within_limit, what):
    for build in usual_and_tenfold(what, scale=1):
        build_within_limit(build)


def test_memory_does_not_grow_with_the_epochs(build_within_limit):
    few, many = map(build_within_limit, usual_and_tenfold("epochs", scale=1))
    assert many < few + 64 * MIB


def lines_run_by(build, folder):
    command = build.command_on(cached(build.data, folder), folder / f"out-{build.variant}")
    counting = [sys.executable, Path(__file__).with_name("count_lines.py")]
    arguments = [*command[command.index("build") :], "--workers=2"]
    return int(subprocess.check_output([*counting, *arguments]))


@pytest.mark.parametrize("what", USUAL_COUNTS)
def test_ten_times_as_many_run_at_most_ten_times_the_lines(tmp_path, what):
    """This finds a quadratic loop in Python. One inside a library shows only in the benchmarks."""
    usual, tenfold = usual_and_tenfold(what, scale=0.1)
    assert lines_run_by(tenfold, tmp_path) < 10 * lines_run_by(usual, tmp_path)
