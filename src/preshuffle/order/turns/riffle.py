"""`--order random` where each class must keep its own sequence, as under `--no-shuffle`."""

import numpy as np

from preshuffle.kernel.arrays import Hashes, Ints, starts_of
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
        self._firsts = starts_of(counts)

    def time(self, classes: Ints, turns: Ints) -> Ints:
        wanted, back = np.unique(self._firsts[classes] + turns, return_inverse=True)
        times = np.empty_like(wanted)
        owners = np.flatnonzero(np.bincount(classes))
        keys, first, count = keyed(self._key, owners), self._firsts[owners], self.counts[owners]
        start, width = np.zeros_like(first), self.times
        while len(keys):
            at = np.searchsorted(wanted, first)
            needed = np.append(wanted, self.total)[at] < first + count
            alone = np.flatnonzero(needed & (count == 1))
            times[at[alone]] = _lone_time(keys[alone], start[alone], width)
            shared = np.flatnonzero(needed & (count > 1))
            keys, first, count, start = keys[shared], first[shared], count[shared], start[shared]
            width //= 2
            early = _first_half(keys, start, width, count)
            keys, first = keys.repeat(2), _interleave(first, first + early)
            count, start = _interleave(early, count - early), _interleave(start, start + width)
        return times[back]

    def before(self, classes: Ints, times: Ints) -> Ints:
        earlier = np.zeros_like(classes)
        rows, keys, count = np.arange(len(classes)), keyed(self._key, classes), self.counts[classes]
        start, width = np.zeros_like(classes), self.times
        while len(rows):
            alone = np.flatnonzero(count == 1)
            earlier[rows[alone]] += (
                _lone_time(keys[alone], start[alone], width) < times[rows[alone]]
            )
            shared = np.flatnonzero(count > 1)
            rows, keys, count, start = rows[shared], keys[shared], count[shared], start[shared]
            width //= 2
            early = _first_half(keys, start, width, count)
            late = times[rows] >= start + width
            earlier[rows] += early * late
            count, start = np.where(late, count - early, early), start + width * late
        return earlier


def _interleave(a: Ints, b: Ints) -> Ints:
    return np.stack([a, b], axis=1).ravel()


def _lone_time(keys: Hashes, start: Ints, width: int) -> Ints:
    """The time of a turn that is the only one of its class in an interval."""
    return start + keyed(keys, start + width // 2).astype(np.int64) % width


def _first_half(keys: Hashes, start: Ints, half: int, count: Ints) -> Ints:
    """How many of an interval's `count` turns fall in its first half: Binomial(count, 1/2).

    Up to 64 turns, each bit of a hash is one coin toss. For more, the heads of 64 tosses are
    smoothed with uniform noise, and scaled to the right mean and variance.
    """
    coins = keyed(keys, start + half)
    tossed = np.minimum(count, 64).astype(np.uint64)
    heads = np.bitwise_count(coins >> (64 - tossed)).astype(np.int64)
    many = np.flatnonzero(count > 64)
    deviation = heads[many] - 32.5 + (keyed(0, coins[many]) >> 11) / 2.0**53
    scale = np.sqrt(count[many] / 4 / (16 + 1 / 12))
    heads[many] = np.floor(count[many] / 2 + 0.5 + deviation * scale)
    return np.asarray(np.clip(heads, np.maximum(count - half, 0), np.minimum(count, half)))
