"""Which examples of a class an epoch uses, and their places in the class's stream."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from preshuffle.kernel.arrays import Bools, Ints, copies
from preshuffle.kernel.hashing import keyed
from preshuffle.kernel.permutation import permute


class Places(NamedTuple):
    """Appearances of examples: which example, its place, and whether it appears earlier too."""

    examples: Ints
    places: Ints
    repeats: Bools


@dataclass(frozen=True)
class Rings:
    """One ring of examples for each class. The arrays are indexed by class.

    An epoch draws the next `drawn` examples from `start`, going round more than once if need be,
    and shuffles each lap by itself. So counts differ by at most one, and the next epoch carries on
    where this one stops. The places from `drawn` up to `slots` are fill: they repeat the stream's
    start, so that any `sizes` places in a row hold different examples.
    """

    sizes: Ints
    start: Ints
    drawn: Ints
    slots: Ints
    ring_key: int  # The same in every epoch.
    lap_key: int
    shuffle: bool

    def place(self, classes: Ints, ordinals: Ints, limit: int) -> tuple[Ints, Iterator[Places]]:
        """The examples that the epoch leaves out, and the others' places, `limit` at a time."""
        sizes, drawn = self.sizes[classes], self.drawn[classes]
        full_laps, last_lap = np.divmod(drawn, sizes)
        on_ring = ordinals.copy()
        if self.shuffle:
            # Where all laps are full, the order of the ring cannot matter.
            some = np.flatnonzero(last_lap)
            on_ring[some] = permute(
                ordinals[some], sizes[some], keyed(self.ring_key, classes[some])
            )
        ahead = on_ring - self.start[classes]
        ahead += sizes * (ahead < 0)
        laps = full_laps + (ahead < last_lap)
        return np.flatnonzero(laps == 0), self._laps(classes, ahead, laps, limit)

    def _laps(self, classes: Ints, ahead: Ints, laps: Ints, limit: int) -> Iterator[Places]:
        for examples, lap in copies(laps, limit):
            owners, places = classes[examples], ahead[examples]
            sizes, drawn, slots = self.sizes[owners], self.drawn[owners], self.slots[owners]
            if self.shuffle:
                length = np.minimum(sizes, drawn - lap * sizes)
                places = permute(places, length, keyed(keyed(self.lap_key, owners), lap))
            places += lap * sizes
            for rows, copy in copies((slots - 1 - places) // drawn + 1, limit):
                filled = places[rows] + copy * drawn[rows]
                yield Places(examples[rows], filled, filled >= sizes[rows])
