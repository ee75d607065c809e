import pytest

from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_the_seeds_and_earlier_findings_pass(name):
    check, seeds = TARGETS[name]
    for seed in (b"", *seeds):
        check(seed)
