"""Adds up what each epoch should repeat and drop, so that the written shards can be checked."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from preshuffle.kernel.hashing import keyed, total
from preshuffle.planning.positions import Placement


class Tally(NamedTuple):
    repeated: int = 0
    dropped: int = 0
    repeated_hash: int = 0
    dropped_hash: int = 0
    sequence_hash: int = 0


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
    return Tally(
        len(repeated),
        len(placement.dropped),
        total(hashes[repeated]),
        total(hashes[placement.dropped]),
        sequence,
    )


def add_up(tallies: Iterable[Tally]) -> Tally:
    return Tally(*(sum(column) % (1 << 64) for column in zip(*tallies, strict=True)))
