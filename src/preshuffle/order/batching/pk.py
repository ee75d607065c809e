"""`--batching pk`: every batch holds P different classes, with a chunk of K examples of each."""

import bisect

import numpy as np

from preshuffle.kernel.arrays import Ints, starts_of, sums_by
from preshuffle.kernel.hashing import derive, keyed
from preshuffle.kernel.permutation import permute
from preshuffle.options import OrderOptions
from preshuffle.order.batching.base import Batching, units_in
from preshuffle.order.rounding import Rounder, ceil_div

_TABLE_CELLS = 1 << 17  # Windows x classes; one window is allowed however many classes there are.
_NARROWEST_WINDOW = 4


class PK(Batching):
    """Deals the chunks, class after class, into P rows with one column for each batch.

    No class has more chunks than there are columns, so none meets itself. Dealing alone would make
    the same classes meet every time. So the columns are divided among windows, each window deals
    its own chunks again in a new order of classes, and each of its rows is then shuffled, apart
    from the classes that run on into another row.
    """

    def __init__(self, options: OrderOptions, slots: Ints, cycle: Ints | None, key: int) -> None:
        super().__init__(options, slots, cycle, key)
        self._key, self._k = key, self.unit(options)
        self._p = self.batch_size // self._k
        chunks = units_in(slots, self._k, "keep")
        self.steps = _steps_to_hold(chunks, self._p)
        self.span = self.steps * self.batch_size
        # A last, imaginary class takes the seats that `--remainder keep` leaves empty.
        chunks = np.append(chunks, self.steps * self._p - chunks.sum())
        classes = len(chunks)
        line = permute(np.arange(classes), classes, derive(key, "line"))
        self._firsts = starts_of(sums_by(line, chunks, classes))[line]
        wanted = min(self.steps * self._p, _TABLE_CELLS) // np.count_nonzero(chunks)
        limit = min(self.steps // _NARROWEST_WINDOW, _TABLE_CELLS // classes)
        self._windows = max(1, min(int(wanted), limit))
        self._deal_windows(chunks)

    @staticmethod
    def unit(options: OrderOptions) -> int:
        return options.batch_size // (options.classes_per_batch or 1)

    @classmethod
    def natural_slots(cls, options: OrderOptions, sizes: Ints, rounder: Rounder) -> Ints:
        remainder, k = options.remainder, cls.unit(options)
        p, chunks = options.batch_size // k, units_in(sizes, k, remainder)
        if remainder == "keep":
            return sizes
        if remainder == "fill":
            steps = _steps_to_hold(chunks, p)
            missing = steps * p - int(chunks.sum())
            return (chunks + rounder.share_within(missing, sizes, steps - chunks)) * k
        steps = _steps_to_fill(chunks, p)
        chunks = np.minimum(chunks, steps)
        return (
            (chunks - rounder.share(int(chunks.sum()) - steps * p, chunks)) * k if steps else chunks
        )

    @classmethod
    def share(cls, options: OrderOptions, units: int, weights: Ints, rounder: Rounder) -> Ints:
        return rounder.share_within(units, weights, units * cls.unit(options) // options.batch_size)

    def pack(self, classes: Ints, places: Ints) -> tuple[Ints, Ints]:
        chunks, within = np.divmod(places, self._k)
        firsts = self._firsts[classes]
        windows = (firsts + chunks) % self.steps % self._windows
        earlier = self._in_window(firsts + chunks, windows) - self._in_window(firsts, windows)
        widths = self._widths[windows]
        rows, columns = np.divmod(self._starts[windows, classes] + earlier, widths)
        lanes = windows * self._p + rows
        low, high = self._heads[lanes], widths - self._tails[lanes]
        free = np.flatnonzero((low <= columns) & (columns < high))
        keys = keyed(derive(self._key, "rows"), lanes[free])
        columns[free] = low[free] + permute((columns - low)[free], (high - low)[free], keys)
        batches = columns * self._windows + windows
        turned = (keyed(derive(self._key, "seats"), batches) >> 1).astype(np.int64) + rows
        return batches, turned % self._p * self._k + within

    def order(self, classes: Ints, batches: Ints, seats: Ints) -> Ints:
        return permute(batches, self.steps, derive(self._key, "steps")) * self.batch_size + seats

    def _in_window(self, chunks: Ints, windows: Ints) -> Ints:
        """How many of the first `chunks` of the first deal fall to each window."""
        rows, columns = np.divmod(chunks, self.steps)
        return (
            rows * self._widths[windows] + (columns - windows + self._windows - 1) // self._windows
        )

    def _deal_windows(self, chunks: Ints) -> None:
        windows = np.arange(self._windows)[:, None]
        self._widths = (self.steps - windows[:, 0] + self._windows - 1) // self._windows
        counts = self._in_window(self._firsts + chunks, windows)
        counts -= self._in_window(self._firsts, windows)
        draws = keyed(derive(self._key, "windows"), np.arange(counts.size)).reshape(counts.shape)
        lines = np.argsort(draws, axis=1)
        counts = np.take_along_axis(counts, lines, axis=1)
        self._starts = np.empty_like(counts)
        np.put_along_axis(self._starts, lines, np.cumsum(counts, axis=1) - counts, axis=1)
        # How far a class from the row before reaches into each row, and one from the row after.
        edges = np.append(0, np.cumsum(counts))
        lengths = self._widths.repeat(self._p)
        row_starts, row_ends = starts_of(lengths), np.cumsum(lengths)
        self._heads = edges[np.searchsorted(edges, row_starts)] - row_starts
        self._tails = row_ends - edges[np.searchsorted(edges, row_ends, side="right") - 1]


def _steps_to_hold(chunks: Ints, p: int) -> int:
    """The fewest batches that hold every chunk."""
    return max(ceil_div(int(chunks.sum()), p), int(chunks.max()))


def _steps_to_fill(chunks: Ints, p: int) -> int:
    """The most batches that the chunks fill."""
    candidates = range(1, int(chunks.sum()) // p + 1)
    return bisect.bisect(candidates, False, key=lambda n: int(np.minimum(chunks, n).sum()) < n * p)
