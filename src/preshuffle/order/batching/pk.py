"""`--batching pk`: every batch holds P different classes, with a unit of K examples of each."""

import bisect
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from preshuffle.errors import UsageError
from preshuffle.kernel.arrays import (
    Ints,
    bounds_of,
    ranks_in_runs,
    slices_within,
    starts_of,
    sums_by,
)
from preshuffle.kernel.hashing import derive, keyed
from preshuffle.kernel.permutation import permute
from preshuffle.options import OrderOptions
from preshuffle.order.batching.base import Batching, list_classes, units_in
from preshuffle.order.rounding import Rounder, ceil_div

_TABLE_CELLS = 1 << 17  # Bounds windows x classes, though there is always at least one window.
_NARROWEST_WINDOW = 4  # In columns.
_SORTED_AT_ONCE = 1 << 16  # In units.


class PK(Batching):
    """Writes the units, class after class, into a grid of P rows. Each column is a batch.

    No class has more units than the grid has columns, so no class is twice in one batch.

    With only that grid, the same classes would share a batch every time. So the columns are divided
    into windows: column c belongs to window c % windows. Each window writes its own units again,
    with the classes in a new order, and then shuffles each of its rows. A class that runs over from
    one row into the next is not shuffled, since it could land twice in a column.

    Where laps must keep their order, the windows follow each other in time. A class's stream then
    visits them in that order, and its units are sorted by step only in a window where a lap begins.
    """

    short_batch_is_last = False

    def __init__(self, options: OrderOptions, lengths: Ints, cycle: Ints | None, key: int) -> None:
        super().__init__(options, lengths, cycle, key)
        self._key, self._k = key, self.unit(options)
        self._p = self.batch_size // self._k
        units = units_in(lengths, self._k, "keep")
        self.steps = _steps_to_hold(units, self._p)
        self.span = self.steps * self.batch_size
        # A last, imaginary class takes the seats that `--remainder keep` leaves empty.
        units = np.append(units, self.steps * self._p - units.sum())
        classes = len(units)
        class_order = permute(np.arange(classes), classes, derive(key, "line"))
        self._firsts = starts_of(sums_by(class_order, units, classes))[class_order]
        wanted = min(self.steps * self._p, _TABLE_CELLS) // np.count_nonzero(units)
        limit = min(self.steps // _NARROWEST_WINDOW, _TABLE_CELLS // classes)
        self._windows = max(1, min(int(wanted), limit))
        self._in_order = options.laps_in_order
        self._lay_out_windows(units)

    @staticmethod
    def unit(options: OrderOptions) -> int:
        return options.batch_size // (options.classes_per_batch or 1)

    @classmethod
    def check(cls, options: OrderOptions, names: pa.Array, weights: Ints) -> None:
        p, classes = options.classes_per_batch or 1, np.count_nonzero(weights)
        if classes < p:
            raise UsageError(
                f"--classes-per-batch is {p}, but there are only {classes} classes to train on: "
                f"{list_classes(names, weights > 0)}.\nLower it, or check --class-by."
            )
        heaviest, whole = int(weights.argmax()), int(weights.sum())
        if options.weighted and int(weights[heaviest]) * p > whole:
            raise UsageError(
                f"The class {names[heaviest].as_py()!r} gets {weights[heaviest] / whole:.1%} of "
                f"the examples, but with {p} classes in each batch none can have over 1/{p}.\n"
                "Even out the weights, or lower --classes-per-batch."
            )

    @classmethod
    def natural_lengths(cls, options: OrderOptions, sizes: Ints, rounder: Rounder) -> Ints:
        remainder, k = options.remainder, cls.unit(options)
        p, units = options.batch_size // k, units_in(sizes, k, remainder)
        if remainder == "keep":
            return sizes
        if remainder == "fill":
            steps = _steps_to_hold(units, p)
            missing = steps * p - int(units.sum())
            return (units + rounder.share_within(missing, sizes, steps - units)) * k
        steps = _steps_to_fill(units, p)
        units = np.minimum(units, steps)
        surplus = int(units.sum()) - steps * p
        return (units - rounder.share(surplus, units)) * k if steps else units

    @classmethod
    def share(cls, options: OrderOptions, units: int, weights: Ints, rounder: Rounder) -> Ints:
        return rounder.share_within(units, weights, units * cls.unit(options) // options.batch_size)

    def pack(self, classes: Ints, places: Ints) -> tuple[Ints, Ints]:
        units, within = np.divmod(places, self._k)
        if self._in_order:
            windows, earlier = self._in_order_of_laps(classes, units)
        else:
            firsts = self._firsts[classes]
            windows = (firsts + units) % self.steps % self._windows
            earlier = self._in_window(firsts + units, windows) - self._in_window(firsts, windows)
        batches, rows = self._locate(classes, windows, earlier)
        # Each batch rotates its rows by a random amount, so that no class keeps one seat.
        turned = (keyed(derive(self._key, "seats"), batches) >> 1).astype(np.int64) + rows
        return batches, turned % self._p * self._k + within

    def order(self, classes: Ints, batches: Ints, seats: Ints) -> Ints:
        return self._steps_of(batches) * self.batch_size + seats

    def _steps_of(self, batches: Ints) -> Ints:
        key = derive(self._key, "steps")
        if not self._in_order:
            return permute(batches, self.steps, key)
        columns, windows = np.divmod(batches, self._windows)
        within = permute(columns, self._widths[windows], keyed(key, windows))
        return self._first_steps[windows] + within

    def _in_order_of_laps(self, classes: Ints, units: Ints) -> tuple[Ints, Ints]:
        """Each unit's window, and its number among its class's units there."""
        origins = self._visits[classes * self._windows]
        visits = np.searchsorted(self._visits, origins + units, side="right") - 1
        firsts, stops = self._visits[visits] - origins, self._visits[visits + 1] - origins
        before, last = firsts * self._k - 1, np.minimum(stops * self._k, self.lengths[classes]) - 1
        turning = self.rings.lap_of(classes, before) != self.rings.lap_of(classes, last)
        earlier, turning = units - firsts, np.flatnonzero(turning)
        distinct, back = np.unique(visits[turning], return_inverse=True)
        counts = self._visits[distinct + 1] - self._visits[distinct]
        for some in slices_within(counts, _SORTED_AT_ONCE):
            owners, turns = np.divmod(distinct[some].repeat(counts[some]), self._windows)
            numbers = ranks_in_runs(counts[some])
            steps = self._steps_of(self._locate(owners, self._timetable[turns], numbers)[0])
            by_step = numbers[np.argsort(owners * self.steps + steps)]
            own = np.flatnonzero((some.start <= back) & (back < some.stop))
            starts = starts_of(counts[some])[back[own] - some.start]
            earlier[turning[own]] = by_step[starts + earlier[turning[own]]]
        return self._timetable[visits % self._windows], earlier

    def _locate(self, classes: Ints, windows: Ints, earlier: Ints) -> tuple[Ints, Ints]:
        """The batch and the row of the unit that follows `earlier` of its class in a window."""
        widths = self._widths[windows]
        rows, columns = np.divmod(self._starts[windows, classes] + earlier, widths)
        grid_rows = windows * self._p + rows
        low, high = self._heads[grid_rows], widths - self._tails[grid_rows]
        free = np.flatnonzero((low <= columns) & (columns < high))
        keys = keyed(derive(self._key, "rows"), grid_rows[free])
        columns[free] = low[free] + permute((columns - low)[free], (high - low)[free], keys)
        return columns * self._windows + windows, rows

    def warnings(self, options: OrderOptions, names: pa.Array, sizes: Ints) -> Iterator[str]:
        units, written = units_in(sizes, self._k, options.remainder), self.written()
        if options.natural and (large := (units - 1) * self._p >= units.sum()).any():
            cost = {
                "fill": f"{(written - sizes).clip(min=0).sum():,} examples are repeated",
                "drop": f"{(sizes - written).clip(min=0).sum():,} examples are dropped",
                "keep": f"the mean batch size is {written.sum() / self.steps:.1f}",
            }[options.remainder]
            yield (
                f"{list_classes(names, large, 5)} exceeds the share of 1/{self._p} "
                f"that pk allows, so {cost}."
            )

    def _in_window(self, units: Ints, windows: Ints) -> Ints:
        """Of the first `units` cells of the original grid, how many belong to each window."""
        rows, columns = np.divmod(units, self.steps)
        return (
            rows * self._widths[windows] + (columns - windows + self._windows - 1) // self._windows
        )

    def _lay_out_windows(self, units: Ints) -> None:
        """Finds where each class starts in each window's grid, and what may be shuffled."""
        windows = np.arange(self._windows)[:, None]
        self._widths = (self.steps - windows[:, 0] + self._windows - 1) // self._windows
        counts = self._in_window(self._firsts + units, windows)
        counts -= self._in_window(self._firsts, windows)
        if self._in_order:
            self._timetable = permute(windows[:, 0], self._windows, derive(self._key, "timetable"))
            self._first_steps = starts_of(self._widths[self._timetable])[self._timetable.argsort()]
            # Where each class's visit to each window begins, among the units of all the streams.
            self._visits = bounds_of(counts[self._timetable].T.ravel())
        draws = keyed(derive(self._key, "windows"), np.arange(counts.size)).reshape(counts.shape)
        class_orders = np.argsort(draws, axis=1)
        counts = np.take_along_axis(counts, class_orders, axis=1)
        self._starts = np.empty_like(counts)
        np.put_along_axis(self._starts, class_orders, np.cumsum(counts, axis=1) - counts, axis=1)
        # The cells at each row's head and tail whose class is also in a neighbouring row.
        edges = np.append(0, np.cumsum(counts))
        lengths = self._widths.repeat(self._p)
        row_starts, row_ends = starts_of(lengths), np.cumsum(lengths)
        self._heads = edges[np.searchsorted(edges, row_starts)] - row_starts
        self._tails = row_ends - edges[np.searchsorted(edges, row_ends, side="right") - 1]


def _steps_to_hold(units: Ints, p: int) -> int:
    """The fewest batches that hold every unit."""
    return max(ceil_div(int(units.sum()), p), int(units.max()))


def _steps_to_fill(units: Ints, p: int) -> int:
    """The most batches that the units can fill with P different classes each."""
    candidates = range(1, int(units.sum()) // p + 1)
    return bisect.bisect(candidates, False, key=lambda n: int(np.minimum(units, n).sum()) < n * p)
