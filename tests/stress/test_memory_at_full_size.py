"""The cases of tests/faults/test_memory.py with 10 GB each. They need 30 GB of disk."""

import pytest

from tests.faults.test_memory import *  # noqa: F403
from tests.faults.test_memory import Sizes


@pytest.fixture
def sizes():
    return Sizes(cap_mib=2048, input_bytes=10_000_000_000, huge_record=100_000_000)
