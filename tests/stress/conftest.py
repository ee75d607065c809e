import shutil

import pytest

from benchmarks.rounds import run_rounds


@pytest.fixture
def build_within_limit(tmp_path):
    """Runs a `LimitedBuild`, checks its dataset and its memory, and gives its peak in bytes."""

    def run(build):
        (result,) = run_rounds([build], tmp_path, runs=1)
        assert result.failure is None
        assert result.peak_bytes < build.limit_mib << 20
        return result.peak_bytes

    yield run
    shutil.rmtree(tmp_path)
