"""The plans of many epochs, in a memory that hardly grows with their number."""

import uuid
import weakref
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from preshuffle.kernel.arrays import Ints
from preshuffle.planning.epoch import EpochPlan

WHOLE_AT_LEAST = 4
# The threads of a local build share one list, and each is at another epoch.
_IN_USE = weakref.WeakValueDictionary[tuple[uuid.UUID, int], EpochPlan]()


class Draw(NamedTuple):
    """What an epoch takes from each class: see `Rings`. All else about it follows from this."""

    start: Ints
    drawn: Ints
    lengths: Ints
    cycle: Ints | None


class Epochs:
    """A list of plans. A plan has several numbers for each class, so only the first are kept whole.

    Of the others it keeps the compressed `Draw`, and plans them again when they are asked for.
    """

    def __init__(self, classes: int, room: int) -> None:
        """`room` is for how many classes, in all epochs together, whole plans are kept."""
        self._classes, self._most_whole = classes, max(room // classes, WHOLE_AT_LEAST)
        self._whole: list[EpochPlan] = []
        self._rest: list[tuple[Callable[[Draw], EpochPlan], bytes, bool]] = []
        self._name = uuid.uuid4()
        self._last: EpochPlan | None = None  # Keeps it in use.

    def add(self, plan_of: Callable[[Draw], EpochPlan], draw: Draw) -> None:
        if len(self._whole) < self._most_whole:
            self._whole.append(plan_of(draw))
            return
        numbers = np.concatenate([each for each in draw if each is not None])
        self._rest.append((plan_of, zlib.compress(numbers.data), draw.cycle is not None))

    def __len__(self) -> int:
        return len(self._whole) + len(self._rest)

    def __iter__(self) -> Iterator[EpochPlan]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> EpochPlan:
        if index < len(self._whole):
            return self._whole[index]
        if (plan := _IN_USE.get((self._name, index))) is None:
            plan_of, packed, has_cycle = self._rest[index - len(self._whole)]
            numbers = np.frombuffer(zlib.decompress(packed), np.int64)
            start, drawn, lengths, cycle = np.split(numbers, self._classes * np.arange(1, 4))
            draw = Draw(start, drawn, lengths, cycle if has_cycle else None)
            plan = _IN_USE[self._name, index] = plan_of(draw)
        self._last = plan
        return plan
