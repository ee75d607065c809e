"""`--batching stratified`: every batch holds the floor or the ceiling of each class's share."""

import numpy as np

from preshuffle.kernel.arrays import Ints, among, collapsed, starts_of, sums_by
from preshuffle.kernel.halving import find_steps
from preshuffle.kernel.hashing import derive, keyed
from preshuffle.kernel.permutation import permute
from preshuffle.options import OrderOptions
from preshuffle.order.batching.base import Batching, units_in
from preshuffle.order.rounding import Rounder, ceil_div


class Stratified(Batching):
    """Lays the streams end to end, and deals them like cards: one column for each full batch.

    Every column then has the same number of a class's examples, except for a run of neighbouring
    columns that have one more. To spread that run over the epoch, the even columns become the first
    half of the steps and the odd columns the second, and so on within each half. A class's examples
    fill its seats in step order, which keeps each stream in sequence.
    """

    def __init__(self, options: OrderOptions, lengths: Ints, cycle: Ints | None, key: int) -> None:
        super().__init__(options, lengths, cycle, key)
        total, size, classes = int(lengths.sum()), self.batch_size, len(lengths)
        self.steps = ceil_div(total, size)
        self.span = self.steps * size
        self._columns = total // size
        self._seat_key = None if options.no_shuffle else derive(key, "seats")
        # The examples that are not dealt form the short last batch.
        self._dealt = Rounder(classes, derive(key, "short")).share(self._columns * size, lengths)
        self._short_firsts = starts_of(lengths - self._dealt)
        class_order = permute(np.arange(classes), classes, derive(key, "line"))
        self._first_column = derive(key, "first column") % max(self._columns, 1)
        self._firsts = (
            starts_of(sums_by(class_order, self._dealt, classes))[class_order] + self._first_column
        )

    @classmethod
    def natural_lengths(cls, options: OrderOptions, sizes: Ints, rounder: Rounder) -> Ints:
        remainder, size = options.remainder, options.batch_size
        if remainder == "keep":
            return sizes
        return rounder.share(int(units_in(sizes.sum(), size, remainder)) * size, sizes)

    def pack(self, classes: Ints, places: Ints) -> tuple[Ints, Ints]:
        classes = collapsed(classes)
        dealt, columns = self._dealt[classes], max(self._columns, 1)
        steps, seats = find_steps(self._firsts[classes], dealt, places, self._first_column, columns)
        short = np.flatnonzero(places >= dealt)
        steps[short] = self._columns
        seats[short] = places[short] + among(self._short_firsts[classes] - dealt, short)
        return steps, seats

    def order(self, classes: Ints, batches: Ints, seats: Ints) -> Ints:
        if self._seat_key is not None:
            seats = permute(seats, self.batch_size, keyed(self._seat_key, batches))
        return batches * self.batch_size + seats
