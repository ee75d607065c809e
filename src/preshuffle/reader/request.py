"""The arguments of one read of a split, and the steps that they select."""

import numbers
from collections.abc import Iterator
from dataclasses import dataclass

from preshuffle.errors import UsageError, listing, suggestion
from preshuffle.reader.example_parser import UNPARSED
from preshuffle.reader.features import CLASS


@dataclass(frozen=True)
class ReadRequest:
    """The arguments of `Dataset.batches`, `as_tf_dataset` and `as_torch`, checked on creation.

    The first two fields describe the split, so that the others can be checked against it.
    """

    stored_steps: tuple[int, ...]  # The steps in each stored epoch.
    features: tuple[str, ...]  # The names that can be parsed.
    epoch: int = 0
    start: int = 0
    rank: int = 0
    world_size: int = 1
    reshuffle: bool = True
    leftover: str = "drop"
    epochs: int = 1
    label: str | None = None
    parse: bool = False

    def __post_init__(self) -> None:
        if self.parse and not self.features:
            raise UsageError(f"The records have no features that can be parsed.\n{UNPARSED}")
        labels = [CLASS, *(self.features if self.parse else ())]
        if self.label is not None and self.label not in labels:
            raise UsageError(
                f"label cannot be {self.label!r}{'' if self.parse else ' with parse=False'}.\n"
                f"{suggestion(str(self.label), labels)}Give one of {listing(labels, 50)}."
            )
        self._check_whole("epoch", 0)
        self._check_whole("epochs", 1)
        self._check_whole("world_size", 1)
        self._check_whole("rank", 0, self.world_size - 1, "world_size - 1")
        steps = self._length(self.epoch)
        self._check_whole("start", 0, steps, f"the steps in epoch {self.epoch}")
        if self.leftover not in ("drop", "repeat"):
            raise UsageError(f"leftover cannot be {self.leftover!r}.\nGive 'drop' or 'repeat'.")
        if self.leftover == "drop" and self.world_size > steps:
            raise UsageError(
                f"Epoch {self.epoch} has too few steps ({steps}) to give one to each of "
                f"{self.world_size} ranks.\nPass leftover='repeat', or use fewer ranks."
            )

    def __len__(self) -> int:
        return sum(len(steps) for _, steps in self.steps_by_epoch())

    def steps_by_epoch(self, worker: int = 0, workers: int = 1) -> Iterator[tuple[int, range]]:
        """Yields each epoch with the steps in it that one of this rank's workers takes.

        The workers take turns, also across the end of an epoch. Under `leftover="repeat"`, steps
        may lie past the epoch's end, where they repeat its first batches.
        """
        for epoch in range(self.epoch, self.epoch + self.epochs):
            start = self.start if epoch == self.epoch else 0
            rounds, left = divmod(self._length(epoch) - start, self.world_size)
            rounds += bool(left) and self.leftover == "repeat"
            steps = range(start + self.rank, start + rounds * self.world_size, self.world_size)
            yield epoch, steps[worker::workers]
            worker = (worker - rounds) % workers

    def _length(self, epoch: int) -> int:
        return self.stored_steps[epoch % len(self.stored_steps)]

    def _check_whole(self, name: str, least: int, most: int | None = None, why: str = "") -> None:
        value = getattr(self, name)
        if not isinstance(value, numbers.Integral) or not (
            least <= int(value) <= (int(value) if most is None else most)
        ):
            bounds = f"of at least {least}" if most is None else f"from {least} to {most} ({why})"
            raise UsageError(f"{name} cannot be {value!r}.\nGive a whole number {bounds}.")
        object.__setattr__(self, name, int(value))  # NumPy's integers are accepted too.
