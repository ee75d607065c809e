"""Which steps a rank takes, and which of those each of its workers does."""

import numbers
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from preshuffle.errors import UsageError


class Stint(NamedTuple):
    """Steps of one epoch. Those past the epoch's end repeat its first batches."""

    epoch: int
    steps: range


@dataclass(frozen=True)
class Schedule:
    lengths: Sequence[int]  # The steps in each stored epoch.
    epoch: int = 0
    start: int = 0
    rank: int = 0
    world_size: int = 1
    reshuffle: bool = True
    leftover: str = "drop"
    epochs: int = 1

    def __post_init__(self) -> None:
        self._take_whole("epoch", 0)
        self._take_whole("epochs", 1)
        self._take_whole("world_size", 1)
        self._take_whole("rank", 0, self.world_size - 1, "world_size - 1")
        self._take_whole("start", 0, self.length(self.epoch), f"the steps in epoch {self.epoch}")
        if self.leftover not in ("drop", "repeat"):
            raise UsageError(f"leftover cannot be {self.leftover!r}.\nGive 'drop' or 'repeat'.")
        if self.leftover == "drop" and self.world_size > self.length(self.epoch):
            raise UsageError(
                f"Epoch {self.epoch} has too few steps ({self.length(self.epoch)}) to give one to "
                f"each of {self.world_size} ranks.\nPass leftover='repeat', or use fewer ranks."
            )

    def length(self, epoch: int) -> int:
        return self.lengths[epoch % len(self.lengths)]

    def __len__(self) -> int:
        return sum(len(stint.steps) for stint in self.stints())

    def stints(self, worker: int = 0, workers: int = 1) -> Iterator[Stint]:
        """The workers take turns at the rank's steps, also across the end of an epoch."""
        for epoch in range(self.epoch, self.epoch + self.epochs):
            start = self.start if epoch == self.epoch else 0
            rounds, left = divmod(self.length(epoch) - start, self.world_size)
            rounds += bool(left) and self.leftover == "repeat"
            steps = range(start + self.rank, start + rounds * self.world_size, self.world_size)
            if own := steps[worker::workers]:
                yield Stint(epoch, own)
            worker = (worker - rounds) % workers

    def _take_whole(self, name: str, least: int, most: int | None = None, why: str = "") -> None:
        value = getattr(self, name)
        if not isinstance(value, numbers.Integral) or not (
            least <= int(value) <= (int(value) if most is None else most)
        ):
            bounds = f"of at least {least}" if most is None else f"from {least} to {most} ({why})"
            raise UsageError(f"{name} cannot be {value!r}.\nGive a whole number {bounds}.")
        object.__setattr__(self, name, int(value))
