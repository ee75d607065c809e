"""`--order even`: each class's turns are evenly spaced over the epoch."""

import numpy as np

from preshuffle.kernel.arrays import Ints
from preshuffle.kernel.hashing import keyed
from preshuffle.order.rounding import mul_div
from preshuffle.order.turns.base import TimedTurns


class EvenTurns(TimedTurns):
    """Turn k of a class with n turns comes at (k + phase) / n of the epoch.

    Each class has its own random phase from 0 to 1. With a shared phase, all the classes that have
    a single turn would come at the same moment.
    """

    def __init__(self, counts: Ints, key: int) -> None:
        super().__init__(counts, key, times=max(int(counts.sum()), 1 << 20))
        self._phases = (keyed(key, np.arange(len(counts))) % self.times).astype(np.int64)

    def time(self, classes: Ints, turns: Ints) -> Ints:
        return mul_div(turns, self.times, self.counts[classes], self._phases[classes])[0]

    def before(self, classes: Ints, times: Ints) -> Ints:
        round_up = self.times - 1 - self._phases[classes]
        return mul_div(times, self.counts[classes], self.times, round_up)[0]
