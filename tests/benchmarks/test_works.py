import pytest

from benchmarks.works import WORKS


@pytest.mark.parametrize("name", WORKS)
def test_every_work_can_be_set_up(name):
    assert WORKS[name](0.001).trials
