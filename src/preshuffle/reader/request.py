"""The arguments of one read of a split, and the steps that they select."""

import bisect
import numbers
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from preshuffle.errors import UsageError, listing, suggestion
from preshuffle.reader.example_parser import UNPARSED
from preshuffle.reader.features import CLASS
from preshuffle.reader.steps import Steps


@dataclass(frozen=True)
class ReadRequest:
    """The arguments of `Dataset.batches` and the other ways to read, checked on creation.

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
    epochs: int | str = 1
    skip: Iterable[int] = ()  # Becomes a sorted tuple.
    split_batches: bool = False
    label: str | None = None
    parse: bool = False
    dealt_to: int = 1  # The ranks to which a loader deals this read. `leftover` holds for them.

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
        if self.epochs != "all":
            self._check_whole("epochs", 1, other=", or 'all' for the rest of the stored ones")
        elif not self.epoch_numbers:
            raise UsageError(
                f"epochs='all' ends with epoch {len(self.stored_steps) - 1}, the last that is "
                f"stored, so it cannot start at {self.epoch}.\nGive a number of epochs."
            )
        self._check_whole("world_size", 1)
        self._check_whole("rank", 0, self.world_size - 1, "world_size - 1")
        steps = self._length(self.epoch)
        self._check_whole("start", 0, steps, f"the steps in epoch {self.epoch}")
        self._check_skip(steps)
        if self.leftover not in ("drop", "repeat"):
            raise UsageError(f"leftover cannot be {self.leftover!r}.\nGive 'drop' or 'repeat'.")
        if self.leftover == "drop" and self._takers * self.dealt_to > steps:
            raise UsageError(
                f"Epoch {self.epoch} has too few steps ({steps}) to give one to each of "
                f"{self.world_size * self.dealt_to} ranks.\n"
                "Pass leftover='repeat', or use fewer ranks."
            )

    def __len__(self) -> int:
        return sum(len(steps.turns) for steps in self.steps_by_epoch())

    @property
    def epoch_numbers(self) -> range:
        stop = len(self.stored_steps) if self.epochs == "all" else self.epoch + int(self.epochs)
        return range(self.epoch, stop)

    def at_epoch(self, epoch: int) -> "ReadRequest":
        """The same from another epoch on. `start` and `skip` belong to the epoch that was given."""
        return self if epoch == self.epoch else replace(self, epoch=epoch, start=0, skip=())

    def steps_by_epoch(self, worker: int = 0, workers: int = 1, taken: int = 0) -> Iterator[Steps]:
        """Yields the steps of one of this rank's workers, after the first `taken` of them.

        The workers take turns, also across the end of an epoch.
        """
        takers, rank = self._takers, 0 if self.split_batches else self.rank
        for epoch in self.epoch_numbers:
            start, skip = (self.start, tuple(self.skip)) if epoch == self.epoch else (0, ())
            first, length = start - bisect.bisect_left(skip, start), self._length(epoch)
            rounds, left = divmod(length - len(skip) - first, takers * self.dealt_to)
            rounds += bool(left) and self.leftover == "repeat"
            rounds *= self.dealt_to
            turns = range(first + rank, first + rounds * takers, takers)[worker::workers]
            if taken < len(turns):
                yield Steps(epoch, length, skip, turns[taken:])
            worker, taken = (worker - rounds) % workers, max(taken - len(turns), 0)

    @property
    def _takers(self) -> int:
        """The ranks that take turns."""
        return 1 if self.split_batches else self.world_size

    def _check_skip(self, steps: int) -> None:
        is_list = isinstance(self.skip, Iterable) and not isinstance(self.skip, str | bytes)
        given = list(self.skip) if is_list else []
        wrong = [x for x in given if not (isinstance(x, numbers.Integral) and 0 <= int(x) < steps)]
        if wrong or not is_list:
            fault = f"hold {wrong[0]!r}" if wrong else f"be {self.skip!r}"
            raise UsageError(
                f"skip cannot {fault}.\n"
                f"Give a list of steps in epoch {self.epoch}, each from 0 to {steps - 1}."
            )
        object.__setattr__(self, "skip", tuple(sorted(set(map(int, given)))))

    def _length(self, epoch: int) -> int:
        return self.stored_steps[epoch % len(self.stored_steps)]

    def _check_whole(
        self, name: str, least: int, most: int | None = None, why: str = "", other: str = ""
    ) -> None:
        value = getattr(self, name)
        if not isinstance(value, numbers.Integral) or not (
            least <= int(value) <= (int(value) if most is None else most)
        ):
            bounds = f"of at least {least}" if most is None else f"from {least} to {most} ({why})"
            raise UsageError(f"{name} cannot be {value!r}.\nGive a whole number {bounds}{other}.")
        object.__setattr__(self, name, int(value))  # NumPy's integers are accepted too.
