"""Turns weights into whole numbers, so that all later arithmetic is exact."""

import decimal
import math
from collections.abc import Iterable
from fractions import Fraction

import numpy as np

from preshuffle.kernel.arrays import Ints

# The largest weight after rounding. Every number up to 16 divides it, so simple ratios stay exact.
_SCALE = 720_720 << 14


def whole_numbers(values: Iterable[float]) -> Ints:
    """Integers in the proportions that the user wrote: 0.1 is a tenth and 0.3333333333 a third."""
    distinct, back = np.unique(np.fromiter(values, np.float64), return_inverse=True)
    ratios = [Fraction(value) / Fraction(distinct[-1]) for value in distinct.tolist()]
    simple = [ratio.limit_denominator(10**9) or ratio for ratio in ratios]
    scale = 1
    for ratio in simple:
        scale = min(math.lcm(scale, ratio.denominator), _SCALE + 1)
    scale = min(scale, _SCALE)
    return np.array([max(round(ratio * scale), ratio > 0) for ratio in simple], np.int64)[back]


def tempered(sizes: Ints, temperature: float) -> Ints:
    """Integers in proportion to size ** (1 / temperature)."""
    if temperature == 1:
        return sizes
    distinct, back = np.unique(sizes, return_inverse=True)
    # Decimal powers are the same everywhere; the C library's may differ in the last digit.
    with decimal.localcontext(decimal.Context(prec=30)):
        exponent, largest = 1 / decimal.Decimal(repr(temperature)), int(distinct[-1])
        powers = [(decimal.Decimal(size) / largest) ** exponent for size in distinct.tolist()]
        weights = [max(round(power * _SCALE), 1) for power in powers]
    return np.where(sizes > 0, np.array(weights, np.int64)[back], 0)
