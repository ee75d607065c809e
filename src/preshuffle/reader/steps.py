"""`Steps`: the steps that one process takes in one epoch."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from preshuffle.kernel.arrays import Ints

_RUN = 1 << 16


class Steps(NamedTuple):
    """A *turn* is a place among the steps that are not skipped. Past the last, they start over.

    A step that is repeated in this way has its own number plus the epoch's length.
    """

    epoch: int
    length: int  # The steps in the whole epoch.
    skip: tuple[int, ...]  # In ascending order.
    turns: range

    def runs(self) -> Iterator[Ints]:
        """The steps' numbers, a bounded number at a time."""
        for at in range(0, len(self.turns), _RUN):
            yield self.numbers(self.turns[at : at + _RUN])

    def numbers(self, turns: range) -> Ints:
        counted = np.arange(turns.start, turns.stop, turns.step)
        laps, places = np.divmod(counted, self.length - len(self.skip))
        kept_before = np.array(self.skip, np.int64) - np.arange(len(self.skip))
        skipped = np.searchsorted(kept_before, places, side="right")
        return np.asarray(laps * self.length + places + skipped)
