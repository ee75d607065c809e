"""Chooses the examples of each class that an epoch uses, and shuffles them into a stream."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from preshuffle.kernel.arrays import Bools, Ints, among, collapsed, copies
from preshuffle.kernel.hashing import keyed
from preshuffle.kernel.permutation import permute


class Appearances(NamedTuple):
    """One entry for each time that an example appears in the stream of its class."""

    examples: Ints  # Indices into the arguments of `Rings.place`.
    places: Ints
    repeats: Bools  # Whether the example also has an earlier place.


@dataclass(frozen=True)
class Rings:
    """Keeps the examples of each class in a ring, from which epoch after epoch draws them.

    An epoch draws the next `drawn` examples from `start`. It goes round the ring more than once if
    the class must repeat, and shuffles each lap by itself. So all the examples of a class appear
    equally often, give or take one, and the next epoch carries on where this one stops.

    A stream may be longer than `drawn`, to fill the last batch. Those places repeat the start of
    the stream, and not random examples, so that the batch holds no example twice if it can be
    avoided. The arrays are indexed by class.
    """

    sizes: Ints
    start: Ints
    drawn: Ints
    lengths: Ints
    ring_key: int  # Orders the ring, and is the same in every epoch.
    lap_key: int  # Shuffles the laps, and differs for each epoch.
    shuffle: bool

    def place(
        self, classes: Ints, ordinals: Ints, limit: int
    ) -> tuple[Ints, Iterator[Appearances]]:
        """The indices of the examples that the epoch leaves out, and the others' appearances.

        The appearances come at most `limit` at a time, since an example may repeat very often.
        """
        classes = collapsed(classes)
        sizes, drawn = self.sizes[classes], self.drawn[classes]
        full_laps, last_lap = np.divmod(drawn, sizes)
        on_ring = ordinals
        # A class whose laps are all complete uses every example, so its ring needs no order.
        if self.shuffle and last_lap.any():
            ordered = permute(ordinals, sizes, keyed(self.ring_key, classes))
            on_ring = np.where(last_lap, ordered, ordinals)
        ahead = on_ring - self.start[classes]
        np.add(ahead, sizes, out=ahead, where=ahead < 0)
        laps = full_laps + (ahead < last_lap)
        return np.flatnonzero(laps == 0), self._laps(classes, ahead, laps, limit)

    def _laps(self, classes: Ints, ahead: Ints, laps: Ints, limit: int) -> Iterator[Appearances]:
        for examples, lap in copies(laps, limit):
            owners, places, lap = among(classes, examples), ahead.take(examples), collapsed(lap)
            sizes, drawn, lengths = self.sizes[owners], self.drawn[owners], self.lengths[owners]
            if self.shuffle:
                length = np.minimum(sizes, drawn - lap * sizes)
                places = permute(places, length, keyed(keyed(self.lap_key, owners), lap))
            places += lap * sizes
            if (lengths == drawn).all():
                yield Appearances(examples, places, places >= sizes)
                continue
            for rows, copy in copies((lengths - 1 - places) // drawn + 1, limit):
                filled = places.take(rows) + copy * among(drawn, rows)
                yield Appearances(examples.take(rows), filled, filled >= among(sizes, rows))
