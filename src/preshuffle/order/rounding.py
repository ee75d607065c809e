"""Divides a whole number in given proportions, with exact integer arithmetic."""

import numpy as np

from preshuffle.kernel.arrays import Ints
from preshuffle.kernel.hashing import keyed


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def mul_div(a: int | Ints, b: int | Ints, c: int | Ints, add: int | Ints = 0) -> tuple[Ints, Ints]:
    """`divmod(a * b + add, c)`, exact even if the product overflows, for quotients below 2**52.

    A floating-point estimate of the quotient is off by a few at most. The remainder that it leaves
    is small, so wrapping 64-bit arithmetic gets it right, and that remainder corrects the estimate.
    """
    a, b, c = (np.atleast_1d(np.asarray(x, np.int64)) for x in (a, b, c))
    estimate = ((a.astype(np.float64) * b + add) / c).astype(np.int64)
    correction, remainder = np.divmod(a * b + add - estimate * c, c)
    return estimate + correction, remainder


class Rounder:
    """Gives each class the floor or the ceiling of its share of a total, epoch after epoch.

    The classes that are rounded up are those that have lost the most to rounding so far, counting
    earlier epochs. So no class is rounded down in every epoch. The key breaks ties.
    """

    def __init__(self, classes: int, key: int) -> None:
        self._owed = np.zeros(classes)
        self._key = key

    def share(self, total: int, weights: Ints) -> Ints:
        whole = int(weights.sum())
        counts, remainders = mul_div(total, weights, whole)
        self._owed += remainders / whole
        rounded = np.flatnonzero(remainders)
        ranking = np.lexsort((keyed(self._key, rounded), -self._owed[rounded]))
        winners = rounded[ranking[: total - int(counts.sum())]]
        self._owed[winners] -= 1
        counts[winners] += 1
        return counts

    def share_within(self, total: int, weights: Ints, caps: int | Ints) -> Ints:
        """Like `share`, but no class gets more than its cap. The excess goes to the others."""
        capped = np.zeros(len(weights), np.bool_)
        while True:
            fixed, free = np.where(capped, caps, 0), np.where(capped, 0, weights)
            rest = total - int(fixed.sum())
            if not rest:
                return fixed
            floors, remainders = mul_div(rest, free, int(free.sum()))
            over = floors + (remainders > 0) > caps
            if not over.any():
                return fixed + self.share(rest, free)
            capped |= over
