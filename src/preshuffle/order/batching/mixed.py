"""`--batching mixed`: examples take turns one by one, and the sequence is cut into batches."""

import numpy as np

from preshuffle.kernel.arrays import Ints
from preshuffle.options import OrderOptions
from preshuffle.order.batching.base import Batching, turns_for
from preshuffle.order.rounding import Rounder, ceil_div


class Mixed(Batching):
    """The remainder belongs to no class here: the sequence is cut short, or starts over."""

    def __init__(self, options: OrderOptions, slots: Ints, cycle: Ints | None, key: int) -> None:
        super().__init__(options, slots, cycle, key)
        self._turns = turns_for(options, slots, cycle, key)
        self.span, total = self._turns.span, self._turns.total
        remainder = options.remainder
        size = self.batch_size
        self.steps = total // size if remainder == "drop" else ceil_div(total, size)
        self._laps, self._extra = divmod(total if remainder == "keep" else self.steps * size, total)
        self._last_cut = int(self._turns.cuts(np.array([self._extra]))[0])

    @classmethod
    def natural_slots(cls, options: OrderOptions, sizes: Ints, rounder: Rounder) -> Ints:
        return sizes

    def pack(self, classes: Ints, places: Ints) -> tuple[Ints, Ints]:
        return places, np.zeros_like(places)

    def order(self, classes: Ints, batches: Ints, seats: Ints) -> Ints:
        return self._turns.keys(classes, batches)

    def appearances(self, positions: Ints) -> Ints | None:
        if (self._laps, self._extra) == (1, 0):
            return None
        return np.asarray(self._laps + (positions < self._last_cut))

    def written(self) -> Ints:
        if not self._laps:
            return self.slots - self._turns.count(self._extra, self._turns.total)
        return self._laps * self.slots + self._turns.count(0, self._extra)

    def cuts(self, steps: Ints) -> Ints:
        return self._turns.cuts(steps * self.batch_size)

    def batch_sizes(self, positions: Ints) -> Ints:
        return np.diff(np.arange(0, len(positions), self.batch_size), append=len(positions))
