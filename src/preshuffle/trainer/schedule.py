"""`Schedule`: how the stored steps become a Trainer's updates."""

import math
from dataclasses import dataclass
from typing import NamedTuple


class Place(NamedTuple):
    epoch: int
    rounds: int  # Those that have been taken in that epoch.


@dataclass(frozen=True)
class Schedule:
    """In a *round*, each rank takes one batch. An *update* of the weights follows a few rounds.

    Steps that do not fill an epoch's last round are left out. Its last update may be short.
    """

    stored_steps: tuple[int, ...]  # In each stored epoch.
    ranks: int
    accumulation: int  # The rounds in an update.

    def rounds(self, epoch: int) -> int:
        return self.stored_steps[epoch % len(self.stored_steps)] // self.ranks

    def updates(self, epoch: int) -> int:
        return math.ceil(self.rounds(epoch) / self.accumulation)

    def updates_in(self, epochs: float) -> int:
        """In so many epochs from the beginning. The last may be a fraction."""
        whole = math.floor(epochs)
        laps, rest = divmod(whole, len(self.stored_steps))
        started = math.ceil((epochs - whole) * self.updates(whole))
        return laps * self._updates_in_lap + sum(map(self.updates, range(rest))) + started

    def place_after(self, updates: int) -> Place:
        laps, rest = divmod(updates, self._updates_in_lap)
        epoch = laps * len(self.stored_steps)
        while rest >= self.updates(epoch):
            epoch, rest = epoch + 1, rest - self.updates(epoch)
        return Place(epoch, rest * self.accumulation)

    def updates_before(self, place: Place) -> int:
        return self.updates_in(place.epoch) + place.rounds // self.accumulation

    def place_at(self, epochs: float) -> Place:
        """From the Trainer's `state.epoch`."""
        epoch = math.floor(epochs)
        return Place(epoch, round((epochs - epoch) * self.rounds(epoch)))

    @property
    def _updates_in_lap(self) -> int:
        return sum(map(self.updates, range(len(self.stored_steps))))
