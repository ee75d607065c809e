"""`--batching stratified`: every batch holds the floor or the ceiling of each class's share."""

import numpy as np

from preshuffle.kernel.arrays import Ints, starts_of, sums_by
from preshuffle.kernel.hashing import derive, keyed
from preshuffle.kernel.permutation import permute
from preshuffle.options import OrderOptions
from preshuffle.order.batching.base import Batching, units_in
from preshuffle.order.rounding import Rounder, ceil_div


class Stratified(Batching):
    """Lays the streams end to end and deals them like cards, one column for each full batch.

    A class then has one card more in a run of neighbouring columns. Putting the even columns in
    the epoch's first half and the odd ones in its second, and so on within each half, spreads any
    such run over the whole epoch. A class's k-th card in time takes its k-th place.
    """

    def __init__(self, options: OrderOptions, slots: Ints, cycle: Ints | None, key: int) -> None:
        super().__init__(options, slots, cycle, key)
        total, size, classes = int(slots.sum()), self.batch_size, len(slots)
        self.steps = ceil_div(total, size)
        self.span = self.steps * size
        self._columns = total // size
        self._seat_key = None if options.no_shuffle else derive(key, "seats")
        # What is not dealt forms the short last batch.
        self._dealt = Rounder(classes, derive(key, "short")).share(self._columns * size, slots)
        self._short_firsts = starts_of(slots - self._dealt)
        line = permute(np.arange(classes), classes, derive(key, "line"))
        self._first_column = derive(key, "first column") % max(self._columns, 1)
        self._firsts = starts_of(sums_by(line, self._dealt, classes))[line] + self._first_column

    @classmethod
    def natural_slots(cls, options: OrderOptions, sizes: Ints, rounder: Rounder) -> Ints:
        remainder, size = options.remainder, options.batch_size
        if remainder == "keep":
            return sizes
        return rounder.share(int(units_in(sizes.sum(), size, remainder)) * size, sizes)

    def pack(self, classes: Ints, places: Ints) -> tuple[Ints, Ints]:
        beyond = places - self._dealt[classes]
        steps, seats = np.full_like(places, self._columns), self._short_firsts[classes] + beyond
        dealt = np.flatnonzero(beyond < 0)
        # Few enough at a time to stay in the processor's cache through all the halvings.
        for rows in np.array_split(dealt, len(dealt) // 16384 + 1):
            steps[rows], seats[rows] = self._find_card(classes[rows], places[rows])
        return steps, seats

    def order(self, classes: Ints, batches: Ints, seats: Ints) -> Ints:
        if self._seat_key is not None:
            seats = permute(seats, self.batch_size, keyed(self._seat_key, batches))
        return batches * self.batch_size + seats

    def _find_card(self, classes: Ints, k: Ints) -> tuple[Ints, Ints]:
        """The step and seat of each class's k-th card, found by halving the columns."""
        firsts, columns = self._firsts[classes], max(self._columns, 1)
        row, low = np.divmod(firsts, columns)
        last_row, high = np.divmod(firsts + self._dealt[classes], columns)
        rows, steps = last_row - row, np.zeros_like(k)
        # Columns of the current half: before the class starts, before it ends, before dealing
        # starts, and in all.
        counts = np.stack(
            [low, high, np.full_like(k, self._first_column), np.full_like(k, columns)]
        )
        for _ in range((columns - 1).bit_length()):
            evens = (counts + 1) >> 1
            early = rows * evens[3] + evens[1] - evens[0]
            late = k >= early
            k, steps = k - early * late, steps + evens[3] * late
            counts = (counts + ~late) >> 1
        return steps, row + counts[0] - counts[2] + k
