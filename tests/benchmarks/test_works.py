import pytest

from benchmarks.measure import Measurement
from benchmarks.report import as_json
from benchmarks.rounds import Result
from benchmarks.works import WORKS


@pytest.mark.parametrize("name", WORKS)
def test_every_work_can_be_set_up(name):
    assert WORKS[name](0.001).trials


def test_a_ratio_is_to_the_first_trial_of_its_group():
    work = WORKS["many-columns"](0.001)
    results = [
        Result(trial, runs=[Measurement(seconds, 0, 0, out_of_memory=False)])
        for trial, seconds in zip(work.trials, [2, 3, 10, 40], strict=True)
    ]
    assert [row["ratio"] for row in as_json(work, results)] == [1, 1.5, 1, 4]
    assert [row["ratio"] for row in as_json(work, results[1:])] == [None, 1, 4]
