"""Finds one of a class's random times by halving the epoch. The C is in binomial.c."""

import numpy as np

from preshuffle import kernel
from preshuffle.kernel.arrays import Hashes, Ints
from preshuffle.kernel.hashing import keyed


def descend(keys: Hashes, counts: Ints, targets: Ints, width: int, by_time: bool) -> Ints:
    """The time of turn `targets[i]` of `counts[i]`; or `by_time`, the turns before that time.

    Times lie below `width`, which is a power of two.
    """
    found = np.zeros_like(targets)
    if kernel.compiled is not None:
        kernel.compiled.descend(keys, counts, np.ascontiguousarray(targets), width, by_time, found)
        return found
    rows, (start, earlier) = np.arange(len(keys)), np.zeros((2, len(keys)), np.int64)
    while len(rows):
        time = _lone_time(keys[rows], start, width)
        found[rows] = earlier + counts * (time < targets[rows]) if by_time else time
        rows, counts, start, earlier = (x[counts > 1] for x in (rows, counts, start, earlier))
        width //= 2
        early = _first_half(keys[rows], start, width, counts)
        late = targets[rows] >= (start + width if by_time else earlier + early)
        counts = np.where(late, counts - early, early)
        start, earlier = start + width * late, earlier + early * late
    return found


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
