"""`--order round-robin` and `pattern:...`: a fixed cycle that skips classes that have run out."""

import numpy as np

from preshuffle.kernel.arrays import Ints, starts_of
from preshuffle.order.turns.base import RisingTurns


class CycleTurns(RisingTurns):
    """Repeats `cycle`, a list of classes, without end. A turn's sort key is its index in that."""

    def __init__(self, counts: Ints, cycle: Ints) -> None:
        super().__init__(counts, key=0)
        self._length = len(cycle)
        self._per_cycle = np.bincount(cycle, minlength=len(counts))
        self._firsts = starts_of(self._per_cycle)
        self._offsets = np.argsort(cycle, kind="stable")  # Indices into the cycle, by class.
        self._sorted = cycle[self._offsets] * self._length + self._offsets
        self.span = (int((counts // np.maximum(self._per_cycle, 1)).max()) + 1) * self._length

    def sort_keys(self, classes: Ints, turns: Ints) -> Ints:
        cycles, nth = np.divmod(turns, self._per_cycle[classes])
        return np.asarray(cycles * self._length + self._offsets[self._firsts[classes] + nth])

    def below(self, classes: Ints, keys: Ints) -> Ints:
        cycles, offsets = np.divmod(keys, self._length)
        earlier = np.searchsorted(self._sorted, classes * self._length + offsets)
        turns = cycles * self._per_cycle[classes] + earlier - self._firsts[classes]
        return np.asarray(np.minimum(turns, self.counts[classes]))
