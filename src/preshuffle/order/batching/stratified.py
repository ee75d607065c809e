"""`--batching stratified`: every batch holds the floor or the ceiling of each class's share."""

import numpy as np

from preshuffle.kernel.arrays import Ints, starts_of, sums_by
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
        beyond = places - self._dealt[classes]
        steps, seats = np.full_like(places, self._columns), self._short_firsts[classes] + beyond
        dealt = np.flatnonzero(beyond < 0)
        # In pieces that stay in the processor's cache while `_locate` loops over them.
        for rows in np.array_split(dealt, len(dealt) // 16384 + 1):
            steps[rows], seats[rows] = self._locate(classes[rows], places[rows])
        return steps, seats

    def order(self, classes: Ints, batches: Ints, seats: Ints) -> Ints:
        if self._seat_key is not None:
            seats = permute(seats, self.batch_size, keyed(self._seat_key, batches))
        return batches * self.batch_size + seats

    def _locate(self, classes: Ints, k: Ints) -> tuple[Ints, Ints]:
        """The step and seat of each class's k-th example, found by halving the columns."""
        firsts, columns = self._firsts[classes], max(self._columns, 1)
        row, low = np.divmod(firsts, columns)
        last_row, high = np.divmod(firsts + self._dealt[classes], columns)
        rows, steps = last_row - row, np.zeros_like(k)
        # Four counts of the current half's columns: those before the class's first example, those
        # before its end, those before the column where dealing started, and all of them.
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
