"""Adds up what each epoch should repeat and drop, so that the written shards can be checked."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from preshuffle.kernel.arrays import Ints, sums_by
from preshuffle.kernel.hashing import keyed, total
from preshuffle.order import millionths
from preshuffle.planning.positions import Placement


class Tally(NamedTuple):
    repeated: int = 0
    dropped: int = 0
    repeated_hash: int = 0
    dropped_hash: int = 0
    sequence_hash: int = 0
    repeated_tokens: int = 0  # In millionths, as are the next two.
    dropped_tokens: int = 0
    # Of those that are written. The rows are classes, and the two `millionths.parts_of` their sums.
    tokens: Ints = np.empty((3, 0), np.int64)


def tally_of(placement: Placement) -> Tally:
    hashes, repeated = (
        np.asarray(placement.block.examples["hash"]),
        placement.rows[placement.repeats],
    )
    sequence = (
        total(keyed(hashes[placement.rows], placement.places))
        if placement.epoch.options.no_shuffle
        else 0
    )
    tally = Tally(
        len(repeated),
        len(placement.dropped),
        total(hashes[repeated]),
        total(hashes[placement.dropped]),
        sequence,
    )
    if "tokens" not in placement.block.examples.column_names:
        return tally
    lengths = np.asarray(placement.block.examples["tokens"])
    return tally._replace(
        repeated_tokens=millionths.total(lengths[repeated]),
        dropped_tokens=millionths.total(lengths[placement.dropped]),
        tokens=_by_class(placement.classes, *millionths.parts_of(lengths[placement.rows])),
    )


def add_up(tallies: Iterable[Tally]) -> Tally:
    sums, tokens = np.zeros(len(Tally._fields) - 1, object), [Tally().tokens]
    for tally in tallies:
        sums += np.array(tally[:-1], object)
        tokens.append(tally.tokens)
    added = Tally._make([*sums, _by_class(*np.hstack(tokens))])
    return added._replace(
        repeated_hash=added.repeated_hash % (1 << 64),
        dropped_hash=added.dropped_hash % (1 << 64),
        sequence_hash=added.sequence_hash % (1 << 64),
    )


def _by_class(classes: Ints, *amounts: Ints) -> Ints:
    found, numbers = np.unique(classes, return_inverse=True)
    return np.stack([found, *(sums_by(numbers, each, len(found)) for each in amounts)])
