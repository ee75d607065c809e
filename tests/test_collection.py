import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]


def collect(hash_seed):
    command = [sys.executable, "-m", "pytest", "--collect-only", "--quiet"]
    environment = os.environ | {"PYTHONHASHSEED": hash_seed, "PYTEST_ADDOPTS": ""}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return [line for line in done.stdout.splitlines() if line.startswith("tests/") and "::" in line]


def test_the_names_of_tests_depend_on_neither_the_clock_nor_the_hash_seed():
    """Parallel workers each collect the tests, and run none if their lists differ."""
    first = collect(hash_seed="1")
    time.sleep(2)  # A zip file's clock ticks this slowly.
    assert first
    assert collect(hash_seed="2") == first
