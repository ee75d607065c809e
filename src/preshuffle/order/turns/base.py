"""The interface of an order of turns, the random order, and what the other orders share."""

from abc import ABC, abstractmethod

import numpy as np

from preshuffle.kernel.arrays import Ints, collapsed, starts_of
from preshuffle.kernel.permutation import permute, unpermute

_MOST_PAIRS = 1 << 18  # Of a sort key and a class, that are looked at together.


class Turns(ABC):
    """Gives each turn a distinct sort key below `span`. Class c has `counts[c]` turns.

    A turn's rank is the number of turns that come before it. For most orders we can compute when a
    class's k-th turn is due, but not its rank. So sort keys may leave gaps, and workers sort by
    them.
    """

    span: int

    def __init__(self, counts: Ints, key: int) -> None:
        self.counts = counts
        self.total = int(counts.sum())
        self._key = key

    @abstractmethod
    def sort_keys(self, classes: Ints, turns: Ints) -> Ints:
        """The sort key of turn number `turns[i]` of class `classes[i]`, for each i."""

    @abstractmethod
    def cuts(self, ranks: Ints) -> Ints:
        """For each rank, a sort key that has exactly that many turns below it."""

    def ranks(self, keys: Ints) -> Ints:
        """The inverse of `cuts`. Where that would take long, most ranks are interpolated."""
        return keys

    @abstractmethod
    def count(self, start: int, stop: int) -> Ints:
        """How many turns each class has among those ranked from `start` up to `stop`."""


class RandomTurns(Turns):
    """`--order random`: a uniform permutation of all the turns, so a sort key is a rank."""

    def __init__(self, counts: Ints, key: int) -> None:
        super().__init__(counts, key)
        self.span = self.total
        self._firsts = starts_of(counts)

    def sort_keys(self, classes: Ints, turns: Ints) -> Ints:
        return permute(self._firsts[collapsed(classes)] + turns, self.total, self._key)

    def cuts(self, ranks: Ints) -> Ints:
        return ranks

    def count(self, start: int, stop: int) -> Ints:
        turns = unpermute(np.arange(start, stop), self.total, self._key)
        classes = np.searchsorted(self._firsts, turns, side="right") - 1
        return np.bincount(classes, minlength=len(self.counts))


class RisingTurns(Turns):
    """An order in which the sort keys of each class's turns rise with the turn's number.

    The turns below any sort key can then be counted, so bisection finds the sort key of a rank.
    """

    @abstractmethod
    def below(self, classes: Ints, keys: Ints) -> Ints:
        """How many turns class `classes[i]` has below the sort key `keys[i]`, for each i."""

    def cuts(self, ranks: Ints) -> Ints:
        at_once = max(1, _MOST_PAIRS // len(self.counts))
        groups = (ranks[first : first + at_once] for first in range(0, len(ranks), at_once))
        return np.concatenate([self._bisect(group) for group in groups])

    def ranks(self, keys: Ints) -> Ints:
        classes, known = np.flatnonzero(self.counts), np.unique(keys)
        most = min(max(_MOST_PAIRS // len(classes), 5), len(known))
        known = known[np.linspace(0, len(known) - 1, most).round().astype(np.int64)]
        ranks = [self.below(classes, np.full_like(classes, key)).sum() for key in known]
        return np.asarray(np.interp(keys, known, ranks), np.int64)

    def count(self, start: int, stop: int) -> Ints:
        classes = np.arange(len(self.counts))
        first, last = (np.full_like(classes, cut) for cut in self.cuts(np.array([start, stop])))
        return self.below(classes, last) - self.below(classes, first)

    def _bisect(self, ranks: Ints) -> Ints:
        # A (rank, class) pair is dropped once the class has no turn between the rank's bounds. So
        # a million small classes are visited a few times, and not once for each bit of the key.
        low, high = np.zeros_like(ranks), np.full_like(ranks, self.span)
        missing = ranks.copy()
        which, classes = np.divmod(np.arange(len(ranks) * len(self.counts)), len(self.counts))
        under_low, under_high = np.zeros_like(classes), self.counts[classes]
        while np.any(high - low > 1) and missing.any():
            middle = low + (high - low) // 2
            under = self.below(classes, middle[which])
            gained = np.bincount(which, under - under_low, len(ranks)).astype(np.int64)
            rise = (gained <= missing) & (missing > 0)
            low, high = np.where(rise, middle, low), np.where(rise, high, middle)
            missing -= gained * rise
            under_low = np.where(rise[which], under, under_low)
            under_high = np.where(rise[which], under_high, under)
            live = np.flatnonzero((under_low < under_high) & (missing[which] > 0))
            which, classes = which[live], classes[live]
            under_low, under_high = under_low[live], under_high[live]
        return np.where(missing > 0, high, low)


class TimedTurns(RisingTurns):
    """Gives each turn a time below `times`. Turns with equal times are sorted by class."""

    def __init__(self, counts: Ints, key: int, times: int) -> None:
        super().__init__(counts, key)
        self.times = times
        self.span = times * len(counts)

    @abstractmethod
    def time(self, classes: Ints, turns: Ints) -> Ints:
        """The time of each of these turns. A class's later turn has a strictly later time."""

    @abstractmethod
    def before(self, classes: Ints, times: Ints) -> Ints:
        """How many turns class `classes[i]` has before `times[i]`, for each i."""

    def sort_keys(self, classes: Ints, turns: Ints) -> Ints:
        return self.time(classes, turns) * len(self.counts) + classes

    def below(self, classes: Ints, keys: Ints) -> Ints:
        times, tied = np.divmod(keys, len(self.counts))
        return self.before(classes, times + (classes < tied))
