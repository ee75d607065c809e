"""Changes who sits where among the whole batches of one window.

Each function takes the window's seats in the order of their positions, with one example in each.
"""

import contextlib
from typing import NamedTuple

import numpy as np

from preshuffle.kernel import arranging
from preshuffle.kernel.arrays import (
    Bools,
    Hashes,
    Ints,
    bounds_of,
    ranks_in_runs,
    stable_order,
    starts_of,
)
from preshuffle.kernel.hashing import derive, keyed
from preshuffle.kernel.permutation import permute
from preshuffle.order import millionths
from preshuffle.order.millionths import Lengths

# Lengths are sorted as if each were up to 2% longer, so that every epoch has other batches.
_SCALE, _JITTER = 1 << 12, 82


class Stuck(Exception):
    """No example of its class can take this seat."""

    def __init__(self, seat: int) -> None:
        self.seat = seat


class Batches(NamedTuple):
    """Batches under a budget of tokens. They are numbered group after group."""

    numbers: Ints  # For each example.
    seats: Ints
    groups: Ints  # For each batch.


def by_length(lengths: Lengths, groups: Ints, sizes: Ints, key: int) -> Ints:
    """The example for each seat, so that batches of these sizes hold similar lengths.

    An example stays within its group, and all the seats of a batch belong to one group.
    """
    firsts = starts_of(sizes)
    batches = _shuffled(groups[firsts], derive(key, "batches"))
    own = sizes[batches]
    seats = (firsts[batches] - starts_of(own)).repeat(own) + np.arange(len(lengths))
    who = np.empty_like(seats)
    who[seats] = _longest_first(lengths, groups, key)
    return who


def by_tokens(lengths: Lengths, groups: Ints, limit: float, key: int) -> Batches:
    """Cuts the examples of each group into batches of similar lengths, in random order."""
    order = _longest_first(lengths, groups, key)
    # An example of length 0 still takes some room, or a batch of them would have no end.
    sizes = millionths.of(lengths[order].clip(min=lengths[lengths > 0].min(initial=1)))
    cut = arranging.cut_batches(sizes, groups[order], millionths.within(limit))
    firsts = starts_of(np.bincount(cut))
    owners = groups[order[firsts]]
    numbers, seats = np.empty((2, len(lengths)), np.int64)
    numbers[order] = _shuffled(owners, derive(key, "batches"))[cut]
    seats[order] = np.arange(len(lengths)) - firsts[cut]
    return Batches(numbers, seats, owners)


def padded_tokens(lengths: Lengths, batches: Ints) -> float:
    """The sum over the batches of their size times their longest."""
    np.maximum.at(longest := np.zeros(batches.max() + 1, lengths.dtype), batches, lengths)
    return millionths.add_lengths(longest[batches])


def apart(values: Hashes, classes: Ints, sizes: Ints, key: int) -> Ints:
    """The example for each seat, so that no batch holds a value twice. Raises `Stuck`.

    Examples move only within their class. Where one fits nowhere, another is repeated.
    """
    return _separate(values, classes, 1, np.zeros_like(classes), sizes, key)


def apart_unseen_first(values: Hashes, classes: Ints, unseen: Bools, sizes: Ints, key: int) -> Ints:
    """Like `apart`, but the unseen examples of a class change places only among themselves."""
    groups = 2 * classes + ~unseen
    choices = np.bincount(groups)[groups]
    with contextlib.suppress(Stuck):
        who = _separate(values, groups, 2, choices, sizes, key)
        if np.bincount(who).max() == 1:
            return who
    # Some example must go, so the unseen ones choose first, and the others take what is left.
    who = _separate(values * unseen[:, None], groups, 2, choices, sizes, key)
    return who[_separate(values[who], groups, 2, choices * ~(unseen & unseen[who]), sizes, key)]


def phases(classes: Ints, unseen: Bools, batches: Ints) -> Ints:
    """Numbers the runs of batches within which no move puts another example before an unseen one.

    A run ends where a class's others begin, and a batch in which they meet is a run by itself.
    """
    count = int(batches[-1]) + 1
    ends, begins = np.zeros(classes.max() + 1, np.int64), np.full(classes.max() + 1, count)
    np.maximum.at(ends, classes[unseen], batches[unseen] + 1)
    np.minimum.at(begins, classes[~unseen], batches[~unseen])
    turning = (ends > 0) & (begins < count)
    cuts = np.union1d(begins[turning], np.maximum(begins, ends)[turning])
    return np.searchsorted(cuts, batches, side="right")


def _separate(
    values: Hashes, groups: Ints, per_class: int, ranks: Ints, sizes: Ints, key: int
) -> Ints:
    """Examples move within their group, and repeat within their class. Low ranks choose first."""
    order = _shuffled(groups, derive(key, "seats"))
    bounds, own = bounds_of(np.bincount(groups, minlength=groups.max() + per_class)), groups[order]
    reach = bounds[own], bounds[own + 1], bounds[own - own % per_class + per_class]
    batches = np.arange(len(sizes)).repeat(sizes)[order]
    visits = _shuffled(ranks[order], derive(key, "visits"))
    moved, stuck = arranging.separate(values[order], batches, *reach, visits)
    if stuck >= 0:
        raise Stuck(int(order[stuck]))
    who = np.empty_like(order)
    who[order] = order[moved]
    return who


def distinct_values(hashes: Hashes, counts: Ints) -> Hashes:
    """A row for each example, with each of its values once, and zeros."""
    owners = np.arange(len(counts)).repeat(counts)
    table = np.zeros((len(counts), max(counts.max(), 1)), np.uint64)
    table[owners, ranks_in_runs(counts)] = hashes
    table.sort(axis=1)
    table[:, 1:][table[:, 1:] == table[:, :-1]] = 0
    return table


def _shuffled(groups: Ints, key: int) -> Ints:
    """The indices, sorted by group and at random within each."""
    order = permute(np.arange(len(groups)), len(groups), key)
    return order[stable_order(groups[order], int(groups.max()) + 1)]


def _longest_first(lengths: Lengths, groups: Ints, key: int) -> Ints:
    order = permute(np.arange(len(lengths)), len(lengths), derive(key, "ties"))
    jitter = (keyed(derive(key, "jitter"), order) % _JITTER).astype(np.int64)
    order = order[np.argsort(-lengths[order] * (_SCALE + jitter), kind="stable")]
    return order[stable_order(groups[order], int(groups.max()) + 1)]
