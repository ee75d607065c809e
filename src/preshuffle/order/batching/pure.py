"""`--batching pure`: each class's stream is cut into batches, and the batches take turns."""

import numpy as np

from preshuffle.kernel.arrays import Ints
from preshuffle.options import OrderOptions
from preshuffle.order.batching.base import Batching, units_in
from preshuffle.order.rounding import Rounder
from preshuffle.order.turns import turns_for


class Pure(Batching):
    short_batch_is_last = False

    def __init__(self, options: OrderOptions, lengths: Ints, cycle: Ints | None, key: int) -> None:
        super().__init__(options, lengths, cycle, key)
        self._turns = turns_for(options, units_in(lengths, self.batch_size, "keep"), cycle, key)
        self.steps = self._turns.total
        self.span = self._turns.span * self.batch_size

    @staticmethod
    def unit(options: OrderOptions) -> int:
        return options.batch_size

    @classmethod
    def natural_lengths(cls, options: OrderOptions, sizes: Ints, rounder: Rounder) -> Ints:
        remainder, size = options.remainder, options.batch_size
        return sizes if remainder == "keep" else units_in(sizes, size, remainder) * size

    def pack(self, classes: Ints, places: Ints) -> tuple[Ints, Ints]:
        return np.divmod(places, self.batch_size)

    def order(self, classes: Ints, batches: Ints, seats: Ints) -> Ints:
        return self._turns.sort_keys(classes, batches) * self.batch_size + seats

    def cuts(self, steps: Ints) -> Ints:
        return self._turns.cuts(steps) * self.batch_size

    def steps_at(self, positions: Ints) -> Ints:
        return self._turns.ranks(positions // self.batch_size)
