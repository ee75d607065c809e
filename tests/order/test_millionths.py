"""Lengths with fractions are added and compared exactly."""

import numpy as np
import pytest

from preshuffle.order import millionths, seating


def test_every_decimal_of_six_places_is_its_own_length():
    counts = np.random.default_rng(0).integers(0, 10**9, 10_000)
    lengths = millionths.rounded_up(counts / 10**6)
    assert (millionths.of(lengths) == counts).all()
    assert millionths.total(lengths) == counts.sum()


def test_a_finer_length_is_never_shortened_and_a_finer_limit_never_raised():
    assert millionths.rounded_up(np.array([1 / 3, 1e-9, 2.0**40])).tolist() == [
        0.333334,
        1e-6,
        2**40,
    ]
    assert [millionths.within(x) for x in (0.3, 7.5, 2 / 3)] == [300_000, 7_500_000, 666_666]


def test_sums_of_long_lengths_do_not_overflow():
    lengths = np.full(1000, 2.0**40)
    assert millionths.add_lengths(lengths) == 1000 << 40
    assert millionths.totals_by(np.full(1000, 7), lengths) == {7: (1000 << 40) * 10**6}


@pytest.mark.parametrize(
    ("length", "limit", "size"),
    [(0.1, 1, 10), (0.1, 0.3, 3), (2.5, 7.5, 3), (2, 7.5, 3), (0, 5, 5)],
)
def test_a_batch_fills_its_budget_exactly(length, limit, size):
    batches = seating.by_tokens(np.full(30, length), np.zeros(30, np.int64), limit, key=1)
    assert set(np.bincount(batches.numbers)) == {size}
