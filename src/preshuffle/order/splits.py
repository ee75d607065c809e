"""Decides which split each example belongs to."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from preshuffle.kernel.arrays import Hashes, Ints, ranks_in_groups
from preshuffle.kernel.hashing import derive, keyed
from preshuffle.kernel.permutation import permute
from preshuffle.order.rounding import mul_div
from preshuffle.order.weights import whole_numbers


def split_of_groups(groups: Hashes, shares: Sequence[float], seed: int) -> Ints:
    """`--split-by`: the split of each group. Only its hash and the seed decide, no other data."""
    weights = whole_numbers(shares)
    thresholds = mul_div(np.cumsum(weights), 1 << 48, int(weights.sum()))[0]
    draws = (keyed(derive(seed, "split-by"), groups) >> 16).astype(np.int64)
    return np.searchsorted(thresholds, draws, side="right")


class ExactSplits:
    """Splits each class at random. Each split gets the floor or the ceiling of its share.

    That holds within each class, and for all the classes together.
    """

    def __init__(self, sizes: Ints, shares: Sequence[float], seed: int) -> None:
        self._key, self._weights = derive(seed, "split"), whole_numbers(shares)
        self._take(_round_table(sizes, self._weights, derive(seed, "split rounding")))

    def leave_out(self, settled: Ints, rest: int) -> None:
        """From now on it splits only the examples that are not `settled`, by class and split.

        They fill up the splits that are short of their shares, and the others go to `rest`. A class
        that has its share in one way of rounding is not rounded in another.
        """
        sizes, whole = self._sizes[:, None], int(self._weights.sum())
        has_share = settled >= mul_div(sizes, self._weights, whole)[0]
        is_known = settled.any(axis=1, keepdims=True)
        wanted = np.where(has_share & is_known, 0, (self.counts - settled).clip(min=0))
        wanted[:, rest] = 0
        free = sizes - settled.sum(axis=1, keepdims=True)
        counts = np.diff(np.minimum(wanted.cumsum(axis=1), free), axis=1, prepend=0)
        counts[:, rest] = free[:, 0] - counts.sum(axis=1)
        self._take(counts)

    def _take(self, counts: Ints) -> None:
        self.counts, self._sizes, self._ends = counts, counts.sum(axis=1), counts.cumsum(axis=1)

    def of(self, classes: Ints, ordinals: Ints) -> Ints:
        """The index of each example's split."""
        shuffled = permute(ordinals, self._sizes[classes], keyed(self._key, classes))
        return np.asarray((shuffled[:, None] >= self._ends[classes]).sum(axis=1))


def _round_table(sizes: Ints, weights: Ints, key: int) -> Ints:
    """Rounds sizes x shares, a table. Rows keep their sums; cells and columns move by under 1."""
    distinct, group, peers = np.unique(sizes, return_inverse=True, return_counts=True)
    whole = int(weights.sum())
    floors, fractions = mul_div(distinct[:, None], weights, whole)
    # Classes of equal size pool their fractions, so the slow rounding sees one row for each size.
    pooled, rest = mul_div(peers[:, None], fractions, whole)
    pooled += _round_fractions(rest, whole)
    # A pool is dealt to its classes in random order. No class gets two extra for the same split.
    rank = permute(ranks_in_groups(group, len(distinct)), peers[group], keyed(key, group))
    dealt = (np.cumsum(pooled, axis=1)[group] - 1 - rank[:, None]) // peers[group, None] + 1
    return np.asarray(floors[group] + np.diff(dealt, axis=1, prepend=0))


def _round_fractions(numerators: Ints, whole: int) -> Ints:
    """Rounds fractions to 0 or 1. Each row keeps its sum, and each column's moves by under 1."""
    ups = np.zeros_like(numerators)
    excess = [Fraction(0)] * numerators.shape[1]
    for row, values in enumerate(numerators.tolist()):
        excess = [e - Fraction(value, whole) for e, value in zip(excess, values, strict=True)]
        neediest = sorted(np.flatnonzero(values).tolist(), key=excess.__getitem__)
        for column in neediest[: sum(values) // whole]:
            ups[row, column] = 1
            excess[column] += 1
    while path := _levelling_path(ups, numerators, excess):
        for row, giver, taker in path:
            ups[row, giver], ups[row, taker] = 0, 1
            excess[giver] -= 1
            excess[taker] += 1
    return ups


def _levelling_path(
    ups: Ints, numerators: Ints, excess: list[Fraction]
) -> list[tuple[int, int, int]]:
    """Finds how to pass a 1 from a column with too many to a column whose excess is over 1 lower.

    Each move is (row, from column, to column). There are none once the columns are level.
    """
    can_take = (numerators > 0) & (ups == 0)
    for source in range(len(excess)):
        paths: dict[int, list[tuple[int, int, int]]] = {source: []}
        reached = [source]
        for giver in reached:
            if excess[source] - excess[giver] > 1:
                return paths[giver]
            for row, taker in np.argwhere(can_take & (ups[:, [giver]] == 1)).tolist():
                if taker not in paths:
                    paths[taker] = [*paths[giver], (row, giver, taker)]
                    reached.append(taker)
    return []
