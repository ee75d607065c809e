"""Changes who sits where among the whole batches of one window.

Each function takes the window's seats in the order of their positions, with one example in each.
"""

from typing import NamedTuple

import numpy as np

from preshuffle.kernel import arranging
from preshuffle.kernel.arrays import (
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
    order = _shuffled(classes, derive(key, "seats"))
    bounds, own = bounds_of(np.bincount(classes)), classes[order]
    batches = np.arange(len(sizes)).repeat(sizes)[order]
    visits = permute(np.arange(len(order)), len(order), derive(key, "visits"))
    moved, stuck = arranging.separate(values[order], batches, bounds[own], bounds[own + 1], visits)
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
