"""`--batching mixed`: examples take turns one by one, and the sequence is cut into batches."""

import numpy as np

from preshuffle.kernel.arrays import Ints
from preshuffle.options import OrderOptions
from preshuffle.order.batching.base import Batching
from preshuffle.order.rounding import Rounder, ceil_div
from preshuffle.order.turns import turns_for


class Mixed(Batching):
    """Sorts single examples, so that `pack` has nothing to do: a batch is any B in a row.

    The remainder is settled on the whole sequence and not for each class: `drop` cuts off its end,
    and `fill` starts it over.
    """

    def __init__(self, options: OrderOptions, lengths: Ints, cycle: Ints | None, key: int) -> None:
        super().__init__(options, lengths, cycle, key)
        self._turns = turns_for(options, lengths, cycle, key)
        self.span, total = self._turns.span, self._turns.total
        remainder, size = options.remainder, self.batch_size
        self.steps = total // size if remainder == "drop" else ceil_div(total, size)
        # The epoch is some whole passes over the sequence, and then its first `_extra` examples.
        self._passes, self._extra = divmod(
            total if remainder == "keep" else self.steps * size, total
        )
        self._last_cut = int(self._turns.cuts(np.array([self._extra]))[0])

    @classmethod
    def epoch_multiple(cls, options: OrderOptions) -> int:
        return 1 if options.remainder == "keep" else options.batch_size

    @classmethod
    def natural_lengths(cls, options: OrderOptions, sizes: Ints, rounder: Rounder) -> Ints:
        return sizes

    def pack(self, classes: Ints, places: Ints) -> tuple[Ints, Ints]:
        return places, np.zeros_like(places)

    def order(self, classes: Ints, batches: Ints, seats: Ints) -> Ints:
        return self._turns.sort_keys(classes, batches)

    def appearances(self, positions: Ints) -> Ints | None:
        counts = self._passes + (positions < self._last_cut)
        return None if (counts == 1).all() else np.asarray(counts)

    def written(self) -> Ints:
        if not self._passes:
            return self.lengths - self._turns.count(self._extra, self._turns.total)
        return self._passes * self.lengths + self._turns.count(0, self._extra)

    def cuts(self, steps: Ints) -> Ints:
        return self._turns.cuts(steps * self.batch_size)

    def steps_at(self, positions: Ints) -> Ints:
        return self._turns.ranks(positions) // self.batch_size

    def batch_sizes(self, positions: Ints) -> Ints:
        return np.diff(np.arange(0, len(positions), self.batch_size), append=len(positions))
