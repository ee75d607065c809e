"""`--batching pure`: each class's stream is cut into batches, and the batches take turns."""

import numpy as np

from preshuffle.kernel.arrays import Ints
from preshuffle.options import OrderOptions
from preshuffle.order.batching.base import Batching, turns_for, units_in
from preshuffle.order.rounding import Rounder


class Pure(Batching):
    def __init__(self, options: OrderOptions, slots: Ints, cycle: Ints | None, key: int) -> None:
        super().__init__(options, slots, cycle, key)
        self._turns = turns_for(options, units_in(slots, self.batch_size, "keep"), cycle, key)
        self.steps = self._turns.total
        self.span = self._turns.span * self.batch_size

    @staticmethod
    def unit(options: OrderOptions) -> int:
        return options.batch_size

    @classmethod
    def natural_slots(cls, options: OrderOptions, sizes: Ints, rounder: Rounder) -> Ints:
        remainder, size = options.remainder, options.batch_size
        return sizes if remainder == "keep" else units_in(sizes, size, remainder) * size

    def pack(self, classes: Ints, places: Ints) -> tuple[Ints, Ints]:
        return np.divmod(places, self.batch_size)

    def order(self, classes: Ints, batches: Ints, seats: Ints) -> Ints:
        return self._turns.keys(classes, batches) * self.batch_size + seats

    def cuts(self, steps: Ints) -> Ints:
        return self._turns.cuts(steps) * self.batch_size
