"""The batching of an epoch whose examples have already been given their seats, window by window."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from preshuffle.kernel.arrays import Ints, starts_of
from preshuffle.options import OrderOptions
from preshuffle.order.batching.base import Batching, units_in
from preshuffle.order.rounding import Rounder
from preshuffle.order.turns import turns_for


class Reseated(Batching):
    """Has the batches of another mode, with other examples in them. A place is a position."""

    def __init__(self, drafted: Batching) -> None:
        self.drafted = drafted
        self.batch_size, self.lengths = drafted.batch_size, drafted.lengths
        self.steps, self.span = drafted.steps, drafted.span

    @classmethod
    def natural_lengths(cls, options: OrderOptions, sizes: Ints, rounder: Rounder) -> Ints:
        raise TypeError("The drafted mode has decided the lengths.")

    def places(self, windows: Ints, batches: Ints, seats: Ints) -> Ints:
        """The places of examples, from what their windows have given them."""
        return seats

    def pack(self, classes: Ints, places: Ints) -> tuple[Ints, Ints]:
        return places, np.zeros_like(places)

    def order(self, classes: Ints, batches: Ints, seats: Ints) -> Ints:
        return batches

    def written(self) -> Ints:
        return self.drafted.written()

    def cuts(self, steps: Ints) -> Ints:
        return self.drafted.cuts(steps)

    def batch_sizes(self, positions: Ints) -> Ints:
        return self.drafted.batch_sizes(positions)

    def warnings(self, options: OrderOptions, names: pa.Array, sizes: Ints) -> Iterator[str]:
        return self.drafted.warnings(options, names, sizes)


class Units(Reseated):
    """A draft in which each unit of another mode is a batch, class after class.

    The units of a small class lie far apart in the epoch. Only here do they meet in one window.
    """

    def __init__(self, drafted: Batching, unit: int) -> None:
        super().__init__(drafted)
        units = units_in(self.lengths, unit, "keep")
        self.batch_size, self.steps, self._firsts = unit, int(units.sum()), starts_of(units)
        self.span = self.steps * unit

    def pack(self, classes: Ints, places: Ints) -> tuple[Ints, Ints]:
        return np.divmod(places, self.batch_size)

    def order(self, classes: Ints, batches: Ints, seats: Ints) -> Ints:
        return (self._firsts[classes] + batches) * self.batch_size + seats

    def cuts(self, steps: Ints) -> Ints:
        return Batching.cuts(self, steps)

    def batch_sizes(self, positions: Ints) -> Ints:
        return Batching.batch_sizes(self, positions)


class AfterUnits(Reseated):
    """The other mode itself, with reordered streams. A place is a position in `Units`."""

    def __init__(self, drafted: Batching, unit: int) -> None:
        super().__init__(drafted)
        self._firsts = starts_of(units_in(self.lengths, unit, "keep")) * unit

    def pack(self, classes: Ints, places: Ints) -> tuple[Ints, Ints]:
        return self.drafted.pack(classes, places - self._firsts[classes])

    def order(self, classes: Ints, batches: Ints, seats: Ints) -> Ints:
        return self.drafted.order(classes, batches, seats)


class ByTokens(Reseated):
    """Under `--batch-tokens`, the windows have cut the batches too. These take turns.

    `by_window` and `by_group` count the batches. A group is a class under `pure`; under `mixed`
    there is only one. `largest` is the most examples in a batch.
    """

    def __init__(
        self,
        drafted: Batching,
        options: OrderOptions,
        cycle: Ints | None,
        key: int,
        counts: tuple[Ints, Ints],
        largest: int,
    ) -> None:
        super().__init__(drafted)
        by_window, by_group = counts
        self._window_firsts, self._group_firsts = starts_of(by_window), starts_of(by_group)
        self._turns, self.batch_size = turns_for(options, by_group, cycle, key), largest
        self.steps, self.span = self._turns.total, self._turns.span * largest

    def places(self, windows: Ints, batches: Ints, seats: Ints) -> Ints:
        return (self._window_firsts[windows] + batches) * self.batch_size + seats

    def pack(self, classes: Ints, places: Ints) -> tuple[Ints, Ints]:
        return np.divmod(places, self.batch_size)

    def order(self, classes: Ints, batches: Ints, seats: Ints) -> Ints:
        groups = classes if len(self._group_firsts) > 1 else np.zeros_like(classes)
        turns = batches - self._group_firsts[groups]
        return self._turns.sort_keys(groups, turns) * self.batch_size + seats

    def cuts(self, steps: Ints) -> Ints:
        return self._turns.cuts(steps) * self.batch_size

    def batch_sizes(self, positions: Ints) -> Ints:
        return Batching.batch_sizes(self, positions)
