"""`--order random` where each class must keep its own sequence, as under `--no-shuffle`."""

from preshuffle.kernel.arrays import Ints
from preshuffle.kernel.binomial import descend
from preshuffle.kernel.hashing import keyed
from preshuffle.order.turns.base import TimedTurns


class RiffleTurns(TimedTurns):
    """Gives each class random times in the epoch. Its turn k gets the k-th smallest of them.

    Listing and sorting those times would take memory for the whole epoch. Instead, a binomial draw
    says how many of a class's turns fall in the first half of the epoch, another how many of those
    fall in the first quarter, and so on. Only the intervals that hold a wanted turn are followed.
    Each draw is a hash of the class and the interval, so all the workers agree.
    """

    def __init__(self, counts: Ints, key: int) -> None:
        super().__init__(counts, key, times=1 << max(int(counts.sum()).bit_length() + 4, 28))

    def time(self, classes: Ints, turns: Ints) -> Ints:
        return descend(keyed(self._key, classes), self.counts[classes], turns, self.times, False)

    def before(self, classes: Ints, times: Ints) -> Ints:
        return descend(keyed(self._key, classes), self.counts[classes], times, self.times, True)
