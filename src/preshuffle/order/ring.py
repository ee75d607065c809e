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

    In a continuation, a ring begins with the class's unseen examples. They are a lap by themselves,
    and every later lap ends where they end, whichever epoch it began in.
    """

    sizes: Ints
    start: Ints  # In a continuation, all that the earlier epochs have drawn.
    drawn: Ints
    lengths: Ints
    ring_key: int  # Orders the ring, and is the same in every epoch.
    lap_key: int  # Shuffles the laps, and differs for each epoch.
    shuffle: bool
    unseen: Ints | None = None  # Before the first epoch. They have the first ordinals.

    @property
    def crosses_laps(self) -> bool:
        """Whether some stream of a continuation goes on after its first lap, if only as fill."""
        if self.unseen is None:
            return False
        used = np.flatnonzero(self.lengths)
        return bool(self.lap_of(used, self.lengths[used] - 1).any())

    def lap_of(self, classes: Ints, places: Ints) -> Ints:
        """The lap of the epoch that each place is in. Fill counts as a lap of its own."""
        laps = (places + self._behind(classes)) // self.sizes[classes]
        return np.asarray(laps + (places >= self.drawn[classes]))

    def are_unseen(self, classes: Ints, ordinals: Ints) -> Bools:
        """Whether each example is still unseen when this epoch of a continuation begins."""
        if self.unseen is None:
            return np.zeros(len(ordinals), bool)
        on_ring = self._on_ring(classes, ordinals)
        return (self.start[classes] <= on_ring) & (on_ring < self.unseen[classes])

    def place(
        self, classes: Ints, ordinals: Ints, limit: int
    ) -> tuple[Ints, Iterator[Appearances]]:
        """The indices of the examples that the epoch leaves out, and the others' appearances.

        The appearances come at most `limit` at a time, since an example may repeat very often.
        """
        classes = collapsed(classes)
        sizes, drawn = self.sizes[classes], self.drawn[classes]
        full_laps, last_lap = np.divmod(drawn, sizes)
        ahead = self._on_ring(classes, ordinals) - self.start[classes] % sizes
        np.add(ahead, sizes, out=ahead, where=ahead < 0)
        laps = full_laps + (ahead < last_lap)
        return np.flatnonzero(laps == 0), self._laps(classes, ahead, laps, limit)

    def _on_ring(self, classes: Ints, ordinals: Ints) -> Ints:
        if not self.shuffle:
            return ordinals
        sizes, keys = self.sizes[classes], keyed(self.ring_key, classes)
        if self.unseen is not None:
            unseen = self.unseen[classes]
            is_seen = ordinals >= unseen
            first = unseen * is_seen
            return first + permute(ordinals - first, np.where(is_seen, sizes - first, unseen), keys)
        # A class whose laps are all complete uses every example, so its ring needs no order.
        if not (last_lap := self.drawn[classes] % sizes).any():
            return ordinals
        return np.where(last_lap, permute(ordinals, sizes, keys), ordinals)

    def _behind(self, classes: Ints) -> Ints:
        """By how many examples the epoch's first lap falls short of a whole one."""
        if self.unseen is None:
            return np.zeros(1, np.int64)
        return (self.start[classes] - self.unseen[classes]) % self.sizes[classes]

    def _laps(self, classes: Ints, ahead: Ints, laps: Ints, limit: int) -> Iterator[Appearances]:
        for examples, earlier in copies(laps, limit):
            owners, repeats = among(classes, examples), earlier > 0
            sizes, drawn, lengths = self.sizes[owners], self.drawn[owners], self.lengths[owners]
            places = ahead.take(examples) + collapsed(earlier) * sizes
            if self.shuffle:
                lap = collapsed(earlier if self.unseen is None else self.lap_of(owners, places))
                end = (lap + 1) * sizes - self._behind(owners)
                first, keys = (end - sizes).clip(min=0), keyed(keyed(self.lap_key, owners), lap)
                places = first + permute(places - first, np.minimum(end, drawn) - first, keys)
            if (lengths == drawn).all():
                yield Appearances(examples, places, repeats)
                continue
            for rows, copy in copies((lengths - 1 - places) // drawn + 1, limit):
                filled = places.take(rows) + copy * among(drawn, rows)
                yield Appearances(examples.take(rows), filled, repeats.take(rows) | (copy > 0))
