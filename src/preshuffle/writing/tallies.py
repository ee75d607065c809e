"""Adds up what each epoch should repeat and drop, so that the written shards can be checked."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from preshuffle.kernel.arrays import ints, sums_by
from preshuffle.kernel.hashing import keyed, total
from preshuffle.planning.positions import Placement


class Tally(NamedTuple):
    repeated: int = 0
    dropped: int = 0
    repeated_hash: int = 0
    dropped_hash: int = 0
    sequence_hash: int = 0
    repeated_tokens: int = 0
    dropped_tokens: int = 0
    tokens: Mapping[int, int] = {}  # Those that are written, by class.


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
    lengths = ints(placement.block.examples["tokens"])
    classes, groups = np.unique(placement.classes, return_inverse=True)
    written = sums_by(groups, lengths[placement.rows], len(classes))
    return tally._replace(
        repeated_tokens=int(lengths[repeated].sum()),
        dropped_tokens=int(lengths[placement.dropped].sum()),
        tokens=dict(zip(classes.tolist(), written.tolist(), strict=True)),
    )


def add_up(tallies: Iterable[Tally]) -> Tally:
    sums, tokens = np.zeros(len(Tally._fields) - 1, np.uint64), Counter[int]()
    for tally in tallies:
        sums += np.array(tally[:-1], np.uint64)
        tokens.update(tally.tokens)
    return Tally._make([*sums.tolist(), tokens])
